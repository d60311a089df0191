"""Runs the examples that plan for a budget, as a user would."""

import json
import re
import sys
import unittest
from pathlib import Path
from typing import Any

from programs import TestInFolder, output_of, run

FIT, LLAMA_TRAIN, HYENA = sys.argv[1:4]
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


class Programs(TestInFolder):
    def setUp(self) -> None:
        super().setUp()
        self.config = self.folder / "config.json"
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

    def test_a_folder_that_cannot_be_made_is_refused_before_the_training(self) -> None:
        for flag in ("--checkpoint", "--profile"):
            result = run(LLAMA_TRAIN, "tiny", "--steps", 1, "--seq", 16, flag, self.config / "run")
            self.assertEqual(result.returncode, 1)
            self.assertIn("config.json/run: cannot be the output folder", result.stderr)
            self.assertNotIn("step 1/1", result.stdout)

    def test_hyena_plans_for_its_budget(self) -> None:
        command = [HYENA, "--plan", "--width", 16, "--layers", 4, "--length", 256]
        free = float(re.findall(r"^peak (\S+) MiB", output_of(*command), re.MULTILINE)[0])
        self.assertIn("Brought down from", output_of(*command, "--budget", int(0.9 * free * 2**20)))
        self.assertEqual(run(*command, "--budget", "1KiB").returncode, 1)

    def test_training_in_the_smallest_budget_gives_the_same_falling_losses(self) -> None:
        def losses(*flags: object) -> list[float]:
            return [float(loss) for loss in re.findall(r"  loss (\S+)", output_of(*command, *flags))]

        command = [LLAMA_TRAIN, "tiny", "--steps", 3, "--batch", 2, "--seq", 48, "--dtype", "f32"]
        refused = run(*command, "--budget", "1KiB")
        self.assertEqual(refused.returncode, 1)
        free, tight = losses(), losses("--budget", re.findall(r"give --budget (\d+)", refused.stderr)[0])
        self.assertTrue(free[0] > free[1] > free[2], free)
        for expected, got in zip(free, tight, strict=True):
            self.assertAlmostEqual(expected, got, delta=1e-4)

    def test_offloaded_moments_keep_the_link_busy(self) -> None:
        flags = ["--train", "--seq", 8192, "--budget", "22GiB", "--host-budget", "48GiB", "--json"]
        plan = json.loads(output_of(FIT, "8b", *flags))
        # No moment can be stored during the forward pass, which is a third of the arithmetic.
        forward = (plan["expected_seconds"] - plan["added_seconds"]) / 3
        self.assertLess(plan["expected_seconds"], 1.1 * (forward + plan["stored"] / 46e9))

    def test_training_in_half_of_its_state_with_the_host_budget_that_fit_names(self) -> None:
        sizes = ["--batch", 2, "--seq", 16, "--dtype", "f32"]
        budget = ["--budget", json.loads(output_of(FIT, "tiny", "--train", *sizes, "--json"))["state"] // 2]
        (host,) = re.findall(r"--host-budget (\d+)", run(FIT, "tiny", "--train", *sizes, *budget).stdout)
        # llama_train has its tokens in one input, so its plan differs a little.
        budget += ["--host-budget", int(host) * 9 // 8]
        free, tight = (output_of(LLAMA_TRAIN, "tiny", "--steps", 3, *sizes, *flags) for flags in ([], budget))
        self.assertIn("The host holds", tight)
        losses = [[float(loss) for loss in re.findall(r"  loss (\S+)", text)] for text in (free, tight)]
        self.assertEqual(len(losses[0]), 3)
        for expected, got in zip(*losses, strict=True):
            self.assertAlmostEqual(expected, got, delta=1e-4)


if __name__ == "__main__":
    unittest.main(argv=sys.argv[:1])
