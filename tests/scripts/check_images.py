"""Runs classify beside timm on files as users save them, and train_resnet on a folder of them."""

import json
import re
import shutil
import sys
import unittest
from pathlib import Path
from typing import Any

from programs import TestInFolder, output_of, run
from skipping import skip_unless_imported

with skip_unless_imported():
    import numpy as np
    import timm
    import torch
    from PIL import Image, ImageOps
    from safetensors.torch import load_file, save_file

CLASSIFY, TRAIN = sys.argv[1:3]
SIDE = 32
ORIENTATION = 0x112


def picture(width: int, height: int, seed: int = 0, tint: tuple[int, int, int] = (128, 128, 128)) -> Any:
    """Blotches about a colour, which differ under any flip or turn."""
    blotches = np.random.default_rng(seed).normal(tint, 40, (5, 7, 3)).clip(0, 255).astype(np.uint8)
    return Image.fromarray(blotches).resize((width, height), Image.Resampling.BICUBIC)


def timm_logits(folder: Path, images: list[Any]) -> Any:
    model = timm.create_model(f"local-dir:{folder}", pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    with torch.no_grad():
        return model(torch.stack([transform(image) for image in images])).numpy()


class WithModel(TestInFolder):
    def write_model(self, architecture: str = "resnet18", classes: int = 7, **preprocessing: object) -> Path:
        torch.manual_seed(0)
        model = timm.create_model(architecture, num_classes=classes)
        for name, tensor in model.state_dict().items():
            if tensor.ndim == 1:
                tensor.uniform_(*((0.4, 0.8) if name.endswith(("weight", "var")) else (-0.2, 0.2)))
        folder = self.folder / architecture
        folder.mkdir(exist_ok=True)
        save_file(model.state_dict(), folder / "model.safetensors")
        settings = model.pretrained_cfg | {
            "input_size": [3, SIDE, SIDE],
            "crop_pct": 0.875,
            "num_classes": classes,
        }
        config = {
            "architecture": architecture,
            "num_classes": classes,
            "pretrained_cfg": settings | preprocessing,
        }
        (folder / "config.json").write_text(json.dumps(config))
        return folder

    def save(self, image: Any, name: str, **options: object) -> Path:
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        image.save(path, **options)
        return path

    def logits(self, model: Path, paths: list[Path]) -> Any:
        output_of(CLASSIFY, model, *paths, "--logits", self.folder / "logits.npy")
        return np.load(self.folder / "logits.npy")


class Classify(WithModel):
    def test_gives_timms_logits_for_each_kind_of_block(self) -> None:
        # An edge of 36 is not resized, so both see the same pixels.
        images = [picture(36, 47), picture(61, 36, 1)]
        paths = [self.save(image, f"{i}.png") for i, image in enumerate(images)]
        for architecture in ("resnet18", "resnet50", "resnext50_32x4d"):
            with self.subTest(architecture):
                model = self.write_model(architecture)
                np.testing.assert_allclose(self.logits(model, paths), timm_logits(model, images), 0, 1e-4)

    def test_reads_files_as_pillow_shows_them(self) -> None:
        image, paths = picture(51, 36), []
        for mode in ("RGB", "L", "CMYK"):
            paths.append(self.save(image.convert(mode), f"{mode}.jpg"))
        for mode in ("L", "P", "1", "LA"):
            paths.append(self.save(image.convert(mode), f"{mode}.png"))
        for orientation in range(2, 9):
            exif = Image.Exif()
            exif[ORIENTATION] = orientation
            paths.append(self.save(image, f"turned {orientation}.JPEG", exif=exif))
        faded = image.convert("RGBA")
        faded.putalpha(picture(51, 36, 1).convert("L"))
        paths += [
            self.save(faded, "faded.png"),
            self.save(image, "progressive, é.jpg", progressive=True),
            self.save(image, "really a png.jpg", format="PNG"),
            self.save(image, "with a trailer.jpg"),
        ]
        paths[-1].write_bytes(paths[-1].read_bytes() + b"a phone's own data")
        shown = []
        for path in paths:
            with Image.open(path) as opened:
                shown.append(ImageOps.exif_transpose(opened).convert("RGB"))
        grey = image.convert("L")
        paths.append(self.save(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), "16 bits.png"))
        shown.append(grey.convert("RGB"))
        model = self.write_model()
        for path, got, expected in zip(
            paths, self.logits(model, paths), timm_logits(model, shown), strict=True
        ):
            np.testing.assert_allclose(got, expected, 0, 1e-4, err_msg=path.name)

    def test_names_the_top_classes(self) -> None:
        model, path = self.write_model(classes=1000), self.save(picture(36, 36), "one.png")
        expected = timm_logits(model, [picture(36, 36)])[0].argsort()[::-1][:5]
        names = timm.data.ImageNetInfo()
        self.assertEqual(
            re.findall(r"% +(\d+)  (.*)", output_of(CLASSIFY, model, path)),
            [(str(i), names.index_to_description(i).split(",")[0]) for i in expected],
        )

    def test_names_and_skips_what_is_no_image(self) -> None:
        good = self.save(picture(200, 200), "good.jpg")
        png = self.save(picture(200, 200), "good.png").read_bytes()
        jpeg = good.read_bytes()
        size_at = jpeg.index(b"\xff\xc0") + 5
        causes = {
            "empty.jpg": (b"", "is empty"),
            "page.jpg": (b"<html>", "neither a JPEG nor a PNG"),
            "half.jpg": (jpeg[: len(jpeg) // 2], "Premature end"),
            "header.jpg": (jpeg[:30], "JPEG"),
            "half.png": (png[: len(png) // 2], "PNG that cannot be decoded"),
            "huge.jpg": (jpeg[:size_at] + b"\xf0\x00\xf0\x00" + jpeg[size_at + 4 :], "the limit is"),
        }
        for name, (contents, _) in causes.items():
            (self.folder / name).write_bytes(contents)
        causes["missing.jpg"] = (b"", "No such file")
        result = run(CLASSIFY, self.write_model(), *(self.folder / name for name in causes), good)
        self.assertEqual((result.returncode, result.stdout.splitlines()[0]), (1, str(good)))
        for name, (_, cause) in causes.items():
            self.assertRegex(result.stderr, f"skipped .*/{name}: .*{cause}")

    def test_does_not_write_logits_over_an_image(self) -> None:
        paths = [self.save(picture(36, 36), name) for name in ("a.png", "b.png")]
        self.assertIn("must end with .npy", run(CLASSIFY, self.write_model(), "--logits", *paths).stderr)
        self.assertEqual(paths[0].read_bytes(), paths[1].read_bytes())

    def test_refuses_a_config_that_it_cannot_honour(self) -> None:
        model, path = self.write_model(), self.save(picture(36, 36), "one.png")
        config = json.loads((model / "config.json").read_text())
        changes = {"architecture": "resnet50d", "global_pool": "max", "model_args": {}, "label_names": ["a"]}
        inner = {"crop_mode": "squash", "input_size": [1, 32, 32], "std": [1, 0, 1], "crop_pct": 2}
        for key, value in (changes | inner).items():
            change = {key: value} if key in changes else {"pretrained_cfg": {key: value}}
            (model / "config.json").write_text(json.dumps(config | change))
            result = run(CLASSIFY, model, path)
            self.assertEqual((result.returncode, result.stdout), (1, ""))
            self.assertIn(f"{key} is", result.stderr)


class Train(WithModel):
    def setUp(self) -> None:
        super().setUp()
        self.data = self.folder / "data"
        for split, count in (("train", 6), ("val", 3)):
            for name, tint in (("red", (200, 60, 60)), ("blue", (60, 60, 200))):
                for i in range(count):
                    self.save(picture(40 + i, 50, i + count, tint), f"data/{split}/{name}/{i}.jpg")

    def command(self, out: str, *flags: object) -> list[object]:
        small = ["--size=16", "--dtype=f32", "--deterministic"]
        small += [] if "--from" in flags else ["--architecture=resnet18"]
        small += [] if "--batch" in flags else ["--batch=4"]
        return [TRAIN, self.data, "--out", self.folder / out, *small, *flags]

    def weights(self, out: str) -> dict[str, bytes]:
        return {k: v.numpy().tobytes() for k, v in load_file(self.folder / out / "model.safetensors").items()}

    def test_learns_a_model_that_classify_and_timm_load(self) -> None:
        (self.data / "train/red/notes.txt").write_text("no image")
        (self.data / "val/red/Thumbs.db").write_text("no image")
        (self.data / "train/red/.DS_Store").write_text("hidden")
        (self.data / "train/.ipynb_checkpoints").mkdir()
        (self.data / "train/red/again").symlink_to(".")
        result = run(*self.command("run", "--epochs=4", "--rate=0.003"))
        self.assertEqual(result.returncode, 0, result.stderr)
        self.assertIn("13 files of 2 classes", result.stdout)
        self.assertEqual(re.findall(r"skipped .*/(.*?):", result.stderr), ["notes.txt", "Thumbs.db"])
        self.assertEqual(re.findall("accuracy (.*)", result.stdout)[-1], "100.00% of 6 images")
        image = picture(18, 18, 99, (200, 60, 60))
        path = self.save(image, "new.png")
        self.assertRegex(output_of(CLASSIFY, self.folder / "run", path, "--top=1"), "1  red\n$")
        np.testing.assert_allclose(
            self.logits(self.folder / "run", [path]), timm_logits(self.folder / "run", [image]), 0, 1e-4
        )

    def test_gives_the_same_bits_when_resumed_with_other_threads(self) -> None:
        output_of(*self.command("whole", "--epochs=2", "--threads=1"))
        output_of(*self.command("parts", "--epochs=2", "--threads=3", "--stop-after=1"))
        self.assertNotEqual(self.weights("parts"), self.weights("whole"))
        self.assertIn("give --resume", run(*self.command("parts", "--epochs=2")).stderr)
        refusal = run(*self.command("parts", "--epochs=2", "--resume", "--batch", 6)).stderr
        self.assertIn("had --batch 4, and this one has 6", refusal)
        output_of(*self.command("parts", "--epochs=2", "--threads=2", "--resume"))
        for split in ("train", "val"):
            (self.data / split / "blue").rename(self.data / split / "sky")
        self.assertIn('had classes ["blue","red"]', run(*self.command("parts", "--resume")).stderr)
        self.assertEqual(self.weights("parts"), self.weights("whole"))

    def test_fine_tunes_all_but_the_head(self) -> None:
        base = self.write_model()
        output_of(*self.command("tuned", "--epochs=1", "--rate=1e-7", "--from", base))
        before, after = (load_file(path / "model.safetensors") for path in (base, self.folder / "tuned"))
        torch.testing.assert_close(after["layer2.0.conv1.weight"], before["layer2.0.conv1.weight"])
        self.assertEqual((after["fc.weight"].shape[0], int(after["bn1.num_batches_tracked"])), (2, 3))
        shutil.copy(self.write_model("resnet34") / "model.safetensors", base)
        self.assertIn("differ in 'layer1.2", run(*self.command("other", "--from", base)).stderr)

    def test_names_what_is_wrong_with_a_folder(self) -> None:
        self.save(picture(40, 40), "data/val/green/0.jpg")
        self.assertIn("its class 'green' is not among", run(*self.command("a")).stderr)
        (self.data / "train").rename(self.data / "Training_set")
        (self.data / "Training_set/white").mkdir()
        self.assertIn("Training_set: its class 'white' has no files", run(*self.command("a")).stderr)
        (self.data / "Training_set/white/0.webp").write_text("no image")
        self.assertIn("the class 'white' has no image", run(*self.command("b", "--validation=none")).stderr)
        self.data /= "Training_set"
        self.assertIn("would become a class", run(*self.command("data/Training_set/run")).stderr)
        self.assertFalse((self.data / "run").exists())
        self.data /= "red"
        self.assertIn("two classes or more", run(*self.command("c")).stderr)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
