"""When a rail behind a plain switch is tested while it carries traffic.

Loss between two hosts does not say where it happened, and a full queue loses packets too. Test
frames that the gateway routes back cross only our link, in the control class. So partners and
lost probes only raise a suspicion, and the verdict rests on the test.
"""

from collections.abc import Sequence
from typing import NamedTuple

from railguard.agent.core.allowance import Allowance
from railguard.bpf.structs import RX, TX
from railguard.common.units import SECOND, format_share
from railguard.common.verdict import Direction

LONGEST_NS = 10 * SECOND
TELLING_LOSSES = 7  # a partner is clean if it would have lost this many; by chance, 1 in 1,100
BURST, EVERY_NS = 3, 20 * SECOND  # so that lasting congestion costs little


class Suspicion(NamedTuple):
    direction: Direction = Direction.UNKNOWN
    evidence: tuple[str, ...] = ()


def compare(recent: Sequence[Sequence[tuple[int, int]]], least_loss: float) -> Suspicion | None:
    """Takes each partner's packets and losses, by direction. One that loses nothing clears us."""
    active = [[(packets, lost) for packets, lost in flows if packets > 0] for flows in recent]
    shares = [
        [lost / sent for sent, lost in flows if lost >= sent * least_loss] for flows in active
    ]
    least = min((*shares[TX], *shares[RX]), default=0)
    accused, cleared = [], []
    for flows, lossy in zip(active, shares, strict=True):
        clean = [packets for packets, lost in flows if not lost]
        too_soon = clean and sum(lost for _, lost in flows) < 2 * TELLING_LOSSES
        cleared.append(max(clean, default=0) * least >= TELLING_LOSSES)
        accused.append(bool(lossy) and not (cleared[-1] or too_soon))
    if not any(accused):
        return None
    evidence = tuple(
        f"{name} loses {format_share(min(shares[way]))} or more with {len(shares[way])} of "
        f"{len(active[way])} peers"
        for way, name in enumerate(("tx", "rx"))
        if accused[way]
    )
    known = all(accused[way] or cleared[way] for way in (TX, RX))
    return Suspicion(Direction.of(*accused) if known else Direction.UNKNOWN, evidence)


class SelfTest:
    def __init__(self) -> None:
        self.suspicion = Suspicion()
        self.count = 0
        self.until_ns = 0
        self._allowance = Allowance(BURST, EVERY_NS)
        self._unanswered: tuple[int, int] = (0, 0)

    def begin(self, now_ns: int, suspicion: Suspicion) -> bool:
        """False if one is running, or too many have."""
        if now_ns < self.until_ns:
            self.suspicion = suspicion if suspicion.evidence else self.suspicion
            return False
        if not self._allowance.allows(now_ns):
            return False
        self._allowance.spend(now_ns)
        self.suspicion, self.until_ns = suspicion, now_ns + LONGEST_NS
        self.count += 1
        return True

    def has_lost_probes(self, unanswered: int) -> bool:
        """Takes the sentry's running count, which also holds any that are on their way."""
        lost, last = self._unanswered
        self._unanswered = min(last, unanswered), unanswered
        return self._unanswered[0] > lost

    def forgive(self) -> None:
        self._allowance.refill()
