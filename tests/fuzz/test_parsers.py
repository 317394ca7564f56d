from collections import Counter

import pytest

from support.mutation import showing, sometimes_mutate
from support.parsers import PARSERS


@pytest.mark.parametrize("name", PARSERS)
def test_a_parser_takes_or_refuses_any_input_rightly(name, rng, rounds):
    make, check = PARSERS[name]
    taken = Counter()
    for _ in rounds(200):
        valid = make(rng)
        for _ in range(10):
            with showing(data := sometimes_mutate(rng, valid, 0.9)):
                taken[check(data)] += 1
    assert min(taken[True], taken[False]) > taken.total() / 20
