"""send and recv.

A message is a header, its bytes, and a receipt. The receiver alone knows how far one has come,
and tells the sender between epochs, so none is lost or delivered twice.
"""

from collections import Counter, defaultdict
from collections.abc import Mapping

import torch

from railguard.collective.backend import gloo, tags
from railguard.collective.backend.jobs import Job
from railguard.collective.backend.lanes import Lanes
from railguard.collective.backend.pipeline import Movement
from railguard.collective.backend.staging import Staging
from railguard.collective.backend.work import Work
from railguard.collective.core.protocol import DONE
from railguard.collective.core.schedule import Kind, Shape
from railguard.collective.errors import CollectiveError

Progress = Mapping[str, int]  # offsets by "SENDER/SERIAL"


class Ledger:
    """Messages whose senders may not have their receipts. Used with the lanes' guard held."""

    def __init__(self, rank: int) -> None:
        self.rank = rank
        self.serials: Counter[int] = Counter()  # by receiver
        self.unconfirmed: defaultdict[int, dict[int, Send]] = defaultdict(dict)  # oldest first
        self.received: defaultdict[int, dict[int, Receive | None]] = defaultdict(dict)

    def progress(self) -> Progress:
        return {
            f"{sender}/{serial}": job.offset if job else DONE
            for sender, jobs in self.received.items()
            for serial, job in jobs.items()
        }

    def resume(self, progress: list[Progress]) -> None:
        """`progress` is each rank's."""
        for receiver, jobs in self.unconfirmed.items():
            for serial, job in jobs.items():
                offset = progress[receiver].get(f"{self.rank}/{serial}")
                job.matched, job.offset = offset is not None, offset or 0


class Send(Job):
    def __init__(
        self, call: str, ledger: Ledger, tensor: torch.Tensor, receiver: int, tag: int
    ) -> None:
        super().__init__(call, Staging(), Work([tensor]))
        self.matched = False
        self.receiver = receiver
        self._bytes = self.staging.input(tensor).view(torch.uint8)
        self._ledger = ledger
        self._tag = tag
        self._serial = 0

    def run(self, lanes: Lanes) -> None:
        ledger, to, size = self._ledger, self.receiver, self._bytes.numel()
        if not self._serial:
            self._serial = ledger.serials[to] = ledger.serials[to] + 1
            ledger.unconfirmed[to][self._serial] = self
        if not (self.matched and self.offset == DONE):
            word = torch.empty(1, dtype=torch.uint8, device="cpu")
            kept = [lanes.receive(lanes.express, to, tags.receipt(self._serial), word)]
            lanes.kept[self, "words"] = kept
            if not self.matched:
                oldest = next(iter(ledger.unconfirmed[to]))
                header = torch.tensor([self._serial, oldest, size], device="cpu")
                kept.append(lanes.send(lanes.express, to, tags.header(self._tag), header))
            shape = Shape(Kind.EXCHANGE, 1, sends={to: size})
            self.move(lanes, Movement(shape, {to: self._bytes}, {}), tags.payload(self._serial))
            lanes.wait(kept[:1])
            del lanes.kept[self, "words"]
        del ledger.unconfirmed[to][self._serial]


class Receive(Job):
    def __init__(
        self, call: str, ledger: Ledger, tensor: torch.Tensor, sender: int | None, tag: int
    ) -> None:
        super().__init__(call, Staging(), Work([tensor]))
        self._bytes = self.staging.output(tensor, partly=True).view(torch.uint8)
        self._ledger = ledger
        self._sender = sender
        self._tag = tag
        self._serial = 0

    def run(self, lanes: Lanes) -> None:
        if not self._serial:
            self._match(lanes)
        sender, size = self.work.source, self._bytes.numel()
        if self.offset < DONE:
            shape = Shape(Kind.EXCHANGE, 1, receives={sender: size})
            self.move(lanes, Movement(shape, {}, {sender: self._bytes}), tags.payload(self._serial))
            word = torch.zeros(1, dtype=torch.uint8, device="cpu")
            lanes.wait([lanes.send(lanes.express, sender, tags.receipt(self._serial), word)])
        if self._serial in self._ledger.received[sender]:
            self._ledger.received[sender][self._serial] = None

    def _match(self, lanes: Lanes) -> None:
        header = torch.empty(3, dtype=torch.int64, device="cpu")
        transfer = lanes.receive(lanes.express, self._sender, tags.header(self._tag), header)
        lanes.wait([transfer])
        sender = self.work.source = gloo.source_rank(transfer)
        self._serial, oldest, size = header.tolist()
        if size > self._bytes.numel():
            raise CollectiveError(
                f"{self.call} has room for {self._bytes.numel()} bytes, and {size} were sent"
            )
        self._bytes = self._bytes[:size]
        known = self._ledger.received[sender]
        for serial in [serial for serial in known if serial < oldest]:
            del known[serial]
        known[self._serial] = self
