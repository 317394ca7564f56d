"""The sequential test that tells a lossy link from one that merely lost a packet.

It is Page's CUSUM of the log-likelihood ratio of two loss rates. On a link that loses packets
independently at the tolerable rate, each lost packet starts a run to the alarm with a chance
of at most `false_alarm` (Ville's inequality). The caps below only lower the score, so the
bound holds with them.
"""

import math


class LossTest:
    def __init__(self, tolerable: float, bad: float, false_alarm: float, events: int) -> None:
        self.alarm = False
        self.clean_packets = 0  # delivered since the last loss
        self.packets = self.lost = 0  # since the score left zero: the evidence
        self._loss_weight = math.log(bad / tolerable)
        self._packet_weight = math.log((1 - tolerable) / (1 - bad))
        self._threshold = math.log(1 / false_alarm) + self._loss_weight
        self._needed_events = events
        self._score = 0.0
        self._events = 0

    @property
    def share(self) -> float:
        return self.lost / max(self.packets, 1)

    def observe(self, packets: int, lost: int) -> None:
        """Takes one colour. However much it lost, it is one event: a burst raises no alarm."""
        self.clean_packets = 0 if lost > 0 else self.clean_packets + packets
        if lost <= 0 and not self._score:
            return
        gain = lost * self._loss_weight - (packets - lost) * self._packet_weight
        self._score = min(self._score + min(gain, self._threshold), 2 * self._threshold)
        self._events += (lost > 0) - (lost < 0)  # stragglers take back the event that they made
        self.packets += packets
        self.lost += lost
        if self._score >= self._threshold and self._events >= self._needed_events:
            self.alarm = True
        elif self._score <= 0:
            self._score, self._events = 0.0, 0
            if not self.alarm:
                self.packets = self.lost = 0

    def acquit(self) -> None:
        self.alarm = False
        self._score = 0.0
        self._events = self.packets = self.lost = 0

    def restart(self) -> None:
        self.acquit()
        self.clean_packets = 0
