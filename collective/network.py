"""The planner's model of the network, as arrays: how long a plan takes, and what none can beat.

Between two hosts go, each way, as many tensors as their shares add up to. Links are full duplex
and the only bottleneck. Hosts of one kind get one share and one set of weights, so a *link* here
is one rail of one kind. Times are seconds for a tensor of one Mbit.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# The product of two weights must not round to zero.
LEAST_WEIGHT = 1e-100
_BLOCK_PAIRS = 1 << 16


@dataclass(frozen=True)
class Division:
    """A plan in numbers."""

    shares: Floats  # by kind, for each host of it
    weights: Floats  # by link
    usage: Floats  # by link: for how long it is busy

    @property
    def time(self) -> float:
        return float(self.usage.max())


def least_time(counts: Floats, capacities: Floats) -> float:
    """Any all-reduce sends 2(n-1) tensors in all, and at least one from every host."""
    return float(max(2 * (counts.sum() - 1) / (counts @ capacities), 1 / capacities.min()))


class Network:
    """Two or more hosts.

    `straight` and `crossing` give each kind's link in each lane; where it has none, they hold the
    number of links. The links of one kind are numbered together, and the kinds in order.
    """

    def __init__(
        self, counts: Floats, kind_of: Indices, speeds: Floats, straight: Indices, crossing: Indices
    ) -> None:
        self.counts, self.kind_of, self.speeds = counts, kind_of, speeds
        self.straight, self.crossing = straight, crossing
        self.hosts = int(counts.sum())
        self._firsts = np.searchsorted(kind_of, np.arange(len(counts)))
        self.capacities = self.by_kind(np.add, speeds)
        self.least_time = least_time(counts, self.capacities)

    def by_kind(self, combine: np.ufunc, by_link: Floats) -> Floats:
        return combine.reduceat(by_link, self._firsts)

    def divide(self, shares: Floats, weights: Floats) -> Division:
        """Scale both to add up to 1, and load the links as `Plan.split` does."""
        # Going by way of the largest leaves equal values exactly even.
        shares = shares / shares.max()
        shares /= self.counts @ shares
        weights = weights / self.by_kind(np.maximum, weights)[self.kind_of]
        weights = np.maximum(weights, LEAST_WEIGHT)
        weights /= self.by_kind(np.add, weights)[self.kind_of]
        return Division(shares, weights, self._loads(shares, weights) / self.speeds)

    def _loads(self, shares: Floats, weights: Floats) -> Floats:
        padded = np.append(weights, 0.0)
        ends = [(links, padded[links]) for links in (self.straight, self.crossing) if links.size]
        loads = np.zeros_like(padded)
        kinds = np.arange(len(shares))
        step = max(1, _BLOCK_PAIRS // len(kinds))
        for first in range(0, len(kinds), step):
            rows = slice(first, first + step)
            traffic = (shares[rows, None] + shares) * self.counts
            traffic[kinds[rows] - first, kinds[rows]] -= 2 * shares[rows]  # none to itself
            for links, weight in ends:
                totals = weight[rows] @ weight.T
                apart = totals == 0
                totals[apart] = np.inf
                carried = weight[rows] * ((traffic / totals) @ weight)
                loads += np.bincount(links[rows].ravel(), carried.ravel(), len(loads))
                traffic *= apart
        return loads[:-1]
