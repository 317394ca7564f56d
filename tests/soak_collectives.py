"""`make soak`: 1,000 collectives under seeded random faults, half of them with no steering."""

import pytest

from support.soak import soak

RUNS = [(4, 1), (4, 1), (3, 2), (5, 1), (2, 2)]  # hosts, and ranks on each


@pytest.mark.parametrize("mode", ["protect", "observe"])
@pytest.mark.parametrize("seed", range(len(RUNS)))
def test_100_collectives_equal_stock_gloos(seed, mode):
    outcome = soak(100 + 2 * seed + (mode == "observe"), 100, mode, *RUNS[seed], largest=1 << 22)
    print(f"\nseed {seed}, {mode}: {outcome}")
    assert outcome.wrong == []
    assert outcome.interrupted > 0
