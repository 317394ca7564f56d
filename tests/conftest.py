from pathlib import Path

import pytest
from hypothesis import settings

# The same examples on every run, and no deadline: the machines are noisy.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")

GUEST_TESTS = Path(__file__).parent / "vm"
# On the oldest kernel, whose verifier refuses the most.
SHORT_GUEST_TEST = "test_a_queue_pair_survives_a_fault_and_the_failback[6.1-carrier]"


def pytest_addoption(parser):
    parser.addoption("--vm", action="store_true", help="run all of tests/vm, not one short case")


def pytest_collection_modifyitems(config, items):
    if config.getoption("--vm"):
        return
    long = [
        item for item in items if GUEST_TESTS in item.path.parents and item.name != SHORT_GUEST_TEST
    ]
    config.hook.pytest_deselected(items=long)
    items[:] = [item for item in items if item not in long]


def pytest_terminal_summary(terminalreporter):
    reports = terminalreporter.stats.get("passed", [])
    figures = [text for each in reports for name, text in each.user_properties if name == "guest"]
    if figures:
        terminalreporter.section("measured in emulated virtual machines, with Soft-RoCE")
        terminalreporter.line("\n".join(figures))


@pytest.fixture
def lab(shared_lab):
    """The module's lab, with every rail healthy."""
    shared_lab.clear()
    shared_lab.wait_until_ready()
    return shared_lab
