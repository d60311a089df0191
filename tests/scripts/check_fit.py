"""Runs examples/fit and examples/llama_train as a user would."""

import json
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from typing import Any

FIT, LLAMA_TRAIN = sys.argv[1:3]
LLAMA = {
    "model_type": "llama",
    "vocab_size": 512,
    "hidden_size": 128,
    "intermediate_size": 384,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "torch_dtype": "bfloat16",
}
LLAMA_WEIGHTS = 2 * 512 * 128 + 2 * (128 * (256 + 128 + 3 * 384) + 2 * 128) + 128
GPT2_WEIGHTS = 124_439_808


def run(*words: object) -> subprocess.CompletedProcess[str]:
    return subprocess.run([str(word) for word in words], capture_output=True, text=True, check=False)


class Programs(unittest.TestCase):
    def setUp(self) -> None:
        scratch = tempfile.TemporaryDirectory()
        self.addCleanup(scratch.cleanup)
        self.config = Path(scratch.name, "config.json")
        self.config.write_text(json.dumps(LLAMA))

    def fit(self, *flags: object) -> Any:
        result = run(FIT, self.config, "--json", *(flags if "--seq" in flags else ("--seq", 64, *flags)))
        answer = json.loads(result.stdout)
        self.assertEqual(result.returncode, 0 if answer["fits"] else 1)
        self.assertLessEqual(answer["state"], answer["lower_bound"])
        self.assertLessEqual(answer["lower_bound"], answer["peak"])
        return answer

    def test_state_is_the_weights_and_in_training_two_moments(self) -> None:
        self.assertAlmostEqual(self.fit()["state"], 2 * LLAMA_WEIGHTS, delta=1024)
        self.assertAlmostEqual(self.fit("--train")["state"], 6 * LLAMA_WEIGHTS, delta=1024)
        self.assertAlmostEqual(self.fit("--dtype", "f32")["state"], 4 * LLAMA_WEIGHTS, delta=1024)
        self.config.write_text('{"model_type": "gpt2"}')
        self.assertAlmostEqual(self.fit("--train")["state"], 12 * GPT2_WEIGHTS, delta=1024)

    def test_ranks_share_the_state_of_a_model_that_no_card_holds(self) -> None:
        self.config = Path("30b")
        weights = 2 * (2 * 32_000 * 6656 + 60 * 6656 * (4 * 6656 + 3 * 17_920))
        flags = ["--train", "--dtype", "bf16", "--seq", 2048, "--budget", "80GB"]
        for ranks in (8, 512):
            answer = self.fit(*flags, "--world", ranks)
            self.assertTrue(answer["fits"])
            # The norms' weights are whole on every rank.
            self.assertAlmostEqual(answer["state"], 3 * weights / ranks, delta=5 << 20)
            self.assertAlmostEqual(answer["sent"] / (weights * (ranks - 1) / ranks), 3, delta=0.02)
        self.assertEqual(run(FIT, "30b", "--world", 8).returncode, 2)

    def test_a_refusal_gives_a_budget_that_works(self) -> None:
        refused = self.fit("--train", "--budget", "1MiB")
        self.assertFalse(refused["fits"])
        self.assertTrue(self.fit("--train", "--budget", refused["peak"])["fits"])
        text = run(FIT, self.config, "--train", "--budget", "1MiB", "--seq", 64).stdout
        self.assertIn(f"{refused['peak']} bytes", text)

    def test_the_largest_size_fits_and_the_next_does_not(self) -> None:
        for size, step in (("batch", 1), ("seq", 64)):
            flags = ["--budget", "2MiB"]
            largest = self.fit(*flags, "--largest", size)["largest"]
            self.assertTrue(self.fit(*flags, f"--{size}", largest)["fits"])
            self.assertFalse(self.fit(*flags, f"--{size}", largest + step)["fits"])
        self.assertEqual(self.fit("--budget", "1KiB", "--largest", "batch")["largest"], 0)

    def test_a_picture_is_written_even_if_it_does_not_fit(self) -> None:
        picture = self.config.with_name("plan.html")
        peak = self.fit("--budget", "1KiB", "--html", picture)["peak"]
        self.assertIn(f'"peak":{peak},', picture.read_text())

    def test_a_card_sets_the_budget(self) -> None:
        self.assertEqual(self.fit("--card", "rtx 4090")["budget"], 22.5 * 2**30)

    def test_bad_input_has_a_status_of_two(self) -> None:
        def refused(cause: str, *words: object) -> None:
            result = run(FIT, *words)
            self.assertEqual((result.returncode, result.stdout), (2, ""), words)
            self.assertIn(cause, result.stderr)

        refused("no such file", self.config.with_name("missing.json"))
        refused("--budget", self.config, "--budget", "lots")
        refused("--batch", self.config, "--batch", 0)
        refused("overflows", self.config, "--batch", 2**62)
        refused("H100", self.config, "--card", "H1000")
        refused("not both", self.config, "--card", "H100", "--budget", "1GiB")
        refused("needs --budget", self.config, "--largest", "batch")
        for text, cause in (
            ("{", "not JSON"),
            ('{"model_type": "bert"}', "bert"),
            ('{"model_type": "gpt2"}', "1024"),
        ):
            self.config.write_text(text)
            refused(cause, self.config, "--seq", 1025)

    def test_a_profile_is_printed_and_saved(self) -> None:
        folder = self.config.with_name("profile")
        result = run(LLAMA_TRAIN, "tiny", "--steps", 1, "--seq", 16, "--profile", folder)
        self.assertRegex(result.stdout, r"% .* attention \(llama.cpp:\d+\)")
        self.assertEqual({file.name for file in folder.iterdir()}, {"plan.html", "trace.json"})

    def test_training_in_the_smallest_budget_gives_the_same_falling_losses(self) -> None:
        def losses(*flags: object) -> list[float]:
            result = run(*command, *flags)
            self.assertEqual(result.returncode, 0, result.stderr)
            return [float(loss) for loss in re.findall(r"  loss (\S+)", result.stdout)]

        command = [LLAMA_TRAIN, "tiny", "--steps", 3, "--batch", 2, "--seq", 48, "--dtype", "f32"]
        refused = run(*command, "--budget", "1KiB")
        self.assertEqual(refused.returncode, 1)
        free, tight = losses(), losses("--budget", re.findall(r"give --budget (\d+)", refused.stderr)[0])
        self.assertTrue(free[0] > free[1] > free[2], free)
        for expected, got in zip(free, tight, strict=True):
            self.assertAlmostEqual(expected, got, delta=1e-4)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
