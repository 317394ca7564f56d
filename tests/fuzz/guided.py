"""Coverage-guided fuzzing of the Python parsers. It needs `pip install atheris`.

    python tests/fuzz/guided.py -max_total_time=600

The options are libFuzzer's. The corpus and any input that fails are kept in build/fuzz.
"""

import random
import sys
from pathlib import Path

import atheris

TESTS = Path(__file__).resolve().parents[1]
FOLDER = TESTS.parent / "build/fuzz"

sys.path.insert(0, str(TESTS))
with atheris.instrument_imports(include=["railguard"]):
    from support.parsers import PARSERS

MAKERS, CHECKS = zip(*PARSERS.values(), strict=True)


def check(data):
    """The first byte chooses the parser."""
    if data:
        CHECKS[data[0] % len(CHECKS)](data[1:])


def main():
    corpus, rng = FOLDER / "corpus", random.Random(0)
    corpus.mkdir(parents=True, exist_ok=True)
    for index, make in enumerate(MAKERS):
        for number in range(20):
            (corpus / f"valid-{index}-{number}").write_bytes(bytes([index]) + make(rng))
    program, *options = sys.argv
    defaults = ["-max_total_time=60", "-max_len=2100", "-timeout=10", f"-artifact_prefix={FOLDER}/"]
    atheris.Setup([program, *defaults, *options, str(corpus)], check)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
