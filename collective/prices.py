"""The best plan where it matters which rails match: the linear program, solved by its dual.

Give each link a price. Two hosts use their cheapest lane, and to own the tensor costs a host the
sum of those over all others. The dual asks for the least total worth of the links at which owning
costs every host at least 1; its multipliers are the shares. With a soft minimum in place of the
cheapest lane, a pair's traffic goes by exp(-price) at one end times exp(-price) at the other. That
is the form of a plan, so a plan can come as close as we like to the program's optimum.

Newton's method solves this with logarithmic barriers, which also leave as much slack as they can on
the links that are not the bottleneck. Barriers shrink from stage to stage, and so does the softness
while the weights still fit in floating point.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from railguard.collective.network import LEAST_WEIGHT, Division, Floats, Network

_BARRIERS = (0.3, 0.06, 0.012, 0.0024, 0.0005)
_MOST_EXPONENT = -0.85 * np.log(LEAST_WEIGHT)
_MOST_STEPS = 50
_MOST_HALVINGS = 40
_CENTRED = 1e-6
_RIDGE = 1e-13  # keeps a step solvable when speeds differ a millionfold


def step_cost(network: Network) -> int:
    """About how many multiplications one of Newton's steps takes."""
    kinds, links = len(network.counts), len(network.speeds)
    return (kinds * (kinds + 1) // 2 + links) * links**2


def refinements(
    network: Network, first_weights: Floats, time: float
) -> Iterator[tuple[Division, float]]:
    """Plans to choose from, each with a time that no plan can beat. `time` is that of any plan."""
    market = _Market(network, first_weights, time)
    even = np.full(len(network.speeds), 1 / (network.hosts - 1))
    start = market.settle(even, _BARRIERS[0], _MOST_EXPONENT)
    for most_exponent in (_MOST_EXPONENT, np.inf):
        point = start
        for barrier in _BARRIERS[1:]:
            before, point = point, market.settle(point.prices, barrier, most_exponent)
            # At the optimum a host has no margin or no share; see which of the two is vanishing.
            idle = point.margins > 0.6 * before.margins
            yield market.division(point, idle), market.least_time(point.prices) * time
        # Among many hosts, one dear link can keep the minimum too soft for all the others.
        # Then go again, and let the smallest weights be cut off.
        if point.softness * network.hosts < _BARRIERS[1]:
            return


@dataclass(frozen=True)
class _Point:
    prices: Floats  # by link
    barrier: float
    softness: float  # lanes whose prices differ by much more than this are not both used
    parts: Floats  # by pair and lane: how the pair's traffic is split
    margins: Floats  # by kind: how far the cost of owning is above 1
    value: float


class _Market:
    def __init__(self, network: Network, first_weights: Floats, time: float) -> None:
        self._network, self._first_weights = network, first_weights
        counts, links = network.counts, len(network.speeds)
        one, other = np.triu_indices(len(counts))
        real = (one != other) | (counts[one] > 1)
        one, other = one[real], other[real]
        pairs = np.arange(len(one))
        # How many pairs of each sort a host of each kind is in.
        self._partners = np.zeros((len(counts), len(pairs)))
        self._partners[one, pairs] = counts[other]
        self._partners[other, pairs] = counts[one] - (one == other)

        lanes = np.hstack([network.straight, network.crossing])
        near, far = lanes[one], lanes[other]
        open_ = (near < links) & (far < links)
        straight = network.straight.shape[1]
        open_[open_[:, :straight].any(axis=1), straight:] = False
        self._near, self._far = near * open_, far * open_
        self._pair = pairs[:, None]
        odds = first_weights[self._near] * first_weights[self._far] * open_
        self._odds = odds / odds.sum(axis=1, keepdims=True)
        self._open = open_

        copies = counts[network.kind_of]
        self._supply = copies * network.speeds * time
        self._link_barrier = copies / copies.sum()
        self._kind_barrier = counts / counts.sum()

    def settle(self, prices: Floats, barrier: float, most_exponent: float) -> _Point:
        hosts = self._network.hosts
        softness = max(barrier / (hosts - 1), self._above_cheapest(prices).max() / most_exponent)
        point = self._at(prices, barrier, softness)
        # A harder minimum is a lower one, so prices may have to rise to cover every margin.
        while (least := point.margins.min()) < barrier / 8 / hosts:
            point = self._at(point.prices * (1 + barrier / 4 - least), barrier, softness)
        for _ in range(_MOST_STEPS):
            slope, curvature = self._derivatives(point)
            scale = curvature.diagonal() ** -0.5
            scaled = curvature * scale * scale[:, None] + _RIDGE * np.eye(len(scale))
            step = -scale * np.linalg.solve(scaled, slope * scale)
            gain = float(-slope @ step)
            if gain < _CENTRED * barrier or not (better := self._along(point, step, gain)):
                break
            point = better
        return point

    def division(self, point: _Point, idle: NDArray[np.bool_]) -> Division:
        shares = 1 / point.margins
        shares[idle & (shares < shares.max())] = 0
        exponents = self._above_cheapest(point.prices) / point.softness
        return self._network.divide(shares, self._first_weights * np.exp(-exponents))

    def least_time(self, prices: Floats) -> float:
        owning = self._partners @ self._lane_prices(prices).min(axis=1)
        return float(owning.min() / (self._supply @ prices))

    def _above_cheapest(self, prices: Floats) -> Floats:
        return prices - self._network.by_kind(np.minimum, prices)[self._network.kind_of]

    def _lane_prices(self, prices: Floats) -> Floats:
        return np.where(self._open, prices[self._near] + prices[self._far], np.inf)

    def _at(self, prices: Floats, barrier: float, softness: float) -> _Point:
        by_lane = self._lane_prices(prices)
        least = by_lane.min(axis=1)
        parts = self._odds * np.exp((least[:, None] - by_lane) / softness)
        totals = parts.sum(axis=1)
        margins = self._partners @ (least - softness * np.log(totals)) - 1
        value = np.inf
        if margins.min() > 0:
            barriers = self._kind_barrier @ np.log(margins) + self._link_barrier @ np.log(prices)
            value = self._supply @ prices - barrier * barriers
        return _Point(prices, barrier, softness, parts / totals[:, None], margins, float(value))

    def _derivatives(self, point: _Point) -> tuple[Floats, Floats]:
        links, near, far = len(point.prices), self._near, self._far
        owned = point.barrier * self._kind_barrier / point.margins
        slack = point.barrier * self._link_barrier / point.prices
        by_pair = np.zeros((len(near), links))  # the part of a pair's traffic on each link
        for end in (near, far):
            places = (self._pair * links + end).ravel()
            by_pair += np.bincount(places, point.parts.ravel(), by_pair.size).reshape(-1, links)
        by_kind = self._partners @ by_pair

        stiffness = (owned @ self._partners / point.softness)[:, None]
        between = np.bincount(
            (near * links + far).ravel(), (stiffness * point.parts).ravel(), links * links
        ).reshape(links, links)
        between = between + between.T
        curvature = between + np.diag(between.sum(axis=1)) - by_pair.T @ (stiffness * by_pair)
        # That is a variance, which only rounding can make negative.
        np.fill_diagonal(curvature, curvature.diagonal().clip(0) + slack / point.prices)
        curvature += by_kind.T @ ((owned / point.margins)[:, None] * by_kind)
        return self._supply - owned @ by_kind - slack, curvature

    def _along(self, point: _Point, step: Floats, gain: float) -> _Point | None:
        """A point that is well below this one; None if rounding hides it."""
        length = 1 / max(1.0, float((-step / point.prices).max()) / 0.9)
        for _ in range(_MOST_HALVINGS):
            trial = self._at(point.prices + length * step, point.barrier, point.softness)
            if trial.value <= point.value - 0.1 * length * gain:
                return trial
            length /= 2
        return None
