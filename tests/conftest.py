import pytest
from hypothesis import settings

# The same examples on every run, and no deadline: the machines are noisy.
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, max_examples=200
)
settings.load_profile("seeded")


@pytest.fixture
def lab(shared_lab):
    """The module's lab, with every rail healthy."""
    shared_lab.clear()
    shared_lab.wait_until_ready()
    return shared_lab
