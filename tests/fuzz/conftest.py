"""The same inputs on every run, or with RAILGUARD_FUZZ=long a hundred times as many new ones.

RAILGUARD_FUZZ_SEED gives the seed of either. A test that fails prints it.
"""

import os
import random

import pytest

LONG = os.environ.get("RAILGUARD_FUZZ") == "long"
SEED = int(os.environ.get("RAILGUARD_FUZZ_SEED") or (random.getrandbits(32) if LONG else 0))


def pytest_report_header():
    return f"RAILGUARD_FUZZ_SEED={SEED}"


@pytest.fixture
def rng(request):
    print(pytest_report_header())
    return random.Random(f"{SEED} {request.node.name}")


@pytest.fixture
def rounds():
    return lambda quick: range(quick * 100 if LONG else quick)
