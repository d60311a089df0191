"""Compares the examples' tokenizer with Hugging Face's: the ids of texts, and the text of ids."""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import unicodedata
from pathlib import Path

from skipping import skip_unless_imported

with skip_unless_imported():
    from huggingface_hub import hf_hub_download
    from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, processors, trainers
    from tokenizers import pre_tokenizers as steps

LLAMA3_PATTERN = (
    r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
)

PIECES = [
    *("The tide turns", "don't", "WE'LL", "it'\u017f", "naïve café", "Ångström", "e\u0301", "Straße"),
    *("潮が引いた。", "你好世界", "밀물", "прилив", "المد", "ज्वार", "น้ำขึ้น"),
    *("🙂", "👩‍👩‍👧", "🇳🇿", "✔️", "\U0010ffff", "\ufeff", "\ufffd", "\0", "\x04", "\x1c", "\x7f"),
    *("for (int i = 0; i < n; ++i) {", "x->y[3] += 1e-5;", "def f(*a):\n\treturn", '"\\n"', "</p>"),
    *("1234567", "3.14", "٣٤٥", "²½Ⅷ", "..."),
    *(" ", "  ", " " * 17, "\t", "\n", "\n\n", "\r\n", " \n ", "\x85", "\xa0", "\u180e", "\u2028", "\u3000"),
    *("<|endoftext|>", "<|im_start|>", "<|end|>", "<|end", "<tool>", "<tool>s", "tide<"),
]


def sample_texts(rng: random.Random) -> list[str]:
    mixed = ["".join(rng.choices(PIECES, k=rng.randint(2, 12))) for _ in range(2000)]
    # Two regex libraries agree only on the characters of a Unicode version that both know.
    known = [
        chr(c) for c in range(0x110000) if unicodedata.ucd_3_2_0.category(chr(c)) not in ("Cn", "Cs", "Co")
    ]
    known += map(chr, range(0x1F300, 0x1F650))
    sweep = ["".join(f"a{c}1{c} {c}" for c in known[i : i + 100]) for i in range(0, len(known), 100)]
    long_runs = [run * 50_000 + "x" for run in (" ", "a", "\n", "9", "潮")]
    return ["", *PIECES, *mixed, *sweep, *long_runs]


def train(splitter: steps.PreTokenizer, texts: list[str], ignore_merges: bool = False) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = splitter
    tokenizer.decoder = decoders.ByteLevel()
    alphabet = steps.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=3000, initial_alphabet=alphabet, show_progress=False)
    tokenizer.train_from_iterator(texts, trainer)
    tokenizer.add_special_tokens(["<|begin|>", "<|end|>"])
    tokenizer.add_tokens([AddedToken("<tool>"), AddedToken("<tool>s"), AddedToken("tide<")])
    return tokenizer


def made_here(texts: list[str]) -> dict[str, Tokenizer]:
    to_bytes = steps.ByteLevel(add_prefix_space=False, use_regex=False)
    words = steps.Split(Regex(LLAMA3_PATTERN), "isolated")
    llama3 = train(steps.Sequence([words, to_bytes]), texts, ignore_merges=True)
    specials = [(name, llama3.token_to_id(name)) for name in ("<|begin|>", "<|end|>")]
    template = processors.TemplateProcessing("<|begin|> $A <|end|>", special_tokens=specials)
    llama3.post_processor = processors.Sequence([processors.ByteLevel(), template])
    others = [
        steps.Split(".", "removed"),
        steps.Split(Regex(r"[^\t]+"), "removed", invert=True),
        steps.Digits(),
    ]
    return {
        "Llama 3's settings": llama3,
        "the other steps": train(steps.Sequence([*others, steps.ByteLevel(add_prefix_space=True)]), texts),
    }


def count_differences(program: Path, name: str, path: Path, texts: list[str], rng: random.Random) -> int:
    theirs = Tokenizer.from_file(str(path))
    # Random ids end in the middle of characters, and some are past the vocabulary.
    size = theirs.get_vocab_size()
    noise = [[rng.randrange(rng.choice((300, size + 9))) for _ in range(12)] for _ in range(500)]
    requests = [*texts, *noise]
    expected = [*(encoding.ids for encoding in theirs.encode_batch(texts)), *noise]

    lines = "".join(json.dumps(request) + "\n" for request in requests).encode()
    output = subprocess.run([program.resolve(), path], input=lines, stdout=subprocess.PIPE, check=True).stdout
    wrong = [
        request
        for request, ids, line in zip(requests, expected, output.splitlines(), strict=True)
        if json.loads(line) != {"ids": ids, "text": theirs.decode(ids)}
    ]
    print(f"{name}: {len(wrong)} of {len(requests)} differ, in {sum(map(len, expected)):,} tokens")
    for request in wrong[:3]:
        print(f"  {request!a:.200}")
    return len(wrong)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path, help="the build's tests/tokenize")
    parser.add_argument("models", nargs="*", help="names on the Hugging Face hub, to compare as well")
    arguments = parser.parse_args()

    rng = random.Random(0)
    texts = sample_texts(rng)
    with tempfile.TemporaryDirectory() as scratch:
        paths = {name: Path(hf_hub_download(name, "tokenizer.json")) for name in arguments.models}
        for name, tokenizer in made_here(texts[:2000]).items():
            paths[name] = Path(scratch, f"{len(paths)}.json")
            tokenizer.save(str(paths[name]))
        wrong = [count_differences(arguments.program, name, path, texts, rng) for name, path in paths.items()]
    return int(any(wrong))


if __name__ == "__main__":
    sys.exit(main())
