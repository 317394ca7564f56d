"""Choosing shares and weights: by each host's total speed, then evening out its rails.

Where every host's rails can be evened out, that reaches the bound. Where they cannot, and there are
few enough kinds of host, the linear program is solved. Budgets count operations, never time, so
that the same cluster always gets the same plan.
"""

import numpy as np

from railguard.collective import prices
from railguard.collective.network import Division, Floats, Network

TOLERANCE = 0.002
_MOST_ROUNDS = 40
_PAIR_BUDGET = 1 << 25  # pairs of kinds, over all rounds
_STEP_BUDGET = 1 << 26  # multiplications in a step of the linear program


def balance(network: Network) -> Division:
    first_weights = _first_weights(network)
    best, least_time = _even_out(network, first_weights), network.least_time
    if best.time <= least_time * (1 + TOLERANCE) or prices.step_cost(network) > _STEP_BUDGET:
        return best
    for division, proven in prices.refinements(network, first_weights, best.time):
        # Earlier plans leave more slack, so a later one must be clearly faster.
        if division.time < best.time * (1 - TOLERANCE / 2):
            best = division
        least_time = max(least_time, proven)
        if best.time <= least_time * (1 + TOLERANCE):
            break
    return best


def _fill_shares(network: Network) -> Floats:
    """Keep equally busy all hosts that own anything: one with share w sends 1 + (n-2)w tensors."""
    counts, capacities = network.counts, network.capacities
    if network.hosts == 2:
        return np.ones_like(counts)
    order = np.argsort(-capacities, kind="stable")
    # If only the fastest so many kinds own anything, they are busy for this long.
    times = (network.hosts - 2 + counts[order].cumsum()) / (counts * capacities)[order].cumsum()
    spare = times.min() * capacities - 1
    return np.where(spare > 1e-12, spare, 0.0)


def _first_weights(network: Network) -> Floats:
    """Weights multiply, so a rail that is twice as fast on all hosts needs only √2 as much."""
    speeds = np.append(network.speeds, 0.0)[network.straight]
    usual = np.append(network.speeds, 0.0)
    usual[network.straight] = (network.counts @ speeds) / (network.counts @ (speeds > 0))
    weights: Floats = network.speeds / np.sqrt(usual[:-1])
    return weights


def _even_out(network: Network, weights: Floats) -> Division:
    """Sinkhorn's scaling. It goes on past the bottleneck, so that other links gain slack too."""
    best = latest = network.divide(_fill_shares(network), weights)
    for _ in range(min(_MOST_ROUNDS, _PAIR_BUDGET // len(network.counts) ** 2)):
        even = network.by_kind(np.add, latest.usage * network.speeds) / network.capacities
        excess = latest.usage / even[network.kind_of]
        if excess.max() <= 1 + TOLERANCE:
            break
        # Both ends of a lane move, so each goes half of the way.
        latest = network.divide(latest.shares, latest.weights / np.sqrt(excess.clip(0.01)))
        if latest.time <= max(best.time, network.least_time * (1 + TOLERANCE)):
            best = latest
    return best
