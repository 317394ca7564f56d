"""The input of an operation that works in place, kept so that any round can be done again."""

import torch

SPARE_BYTES = 256 << 20  # the largest buffer that is kept for the next operation


class Spare:
    """A group's one buffer for this. Fresh memory costs a page fault for every 4 KiB."""

    def __init__(self) -> None:
        self._buffer = torch.empty(0, dtype=torch.uint8, device="cpu")

    def like(self, tensor: torch.Tensor) -> torch.Tensor:
        """It is good until the next call, and collectives run one at a time."""
        if tensor.nbytes > SPARE_BYTES:
            return torch.empty_like(tensor)
        if tensor.nbytes > len(self._buffer):
            self._buffer = self._buffer.new_empty(tensor.nbytes)
        return self._buffer[: tensor.nbytes].view(tensor.dtype)


class Original:
    """Copied a round at a time, just ahead of the results, so the copying hides behind the wire."""

    def __init__(self, tensor: torch.Tensor, spare: Spare) -> None:
        self._tensor = tensor
        self._spare = spare
        self._copy: torch.Tensor | None = None
        self._saved = 0

    def save(self, stop: int) -> torch.Tensor:
        """The copy, good up to `stop`."""
        if self._copy is None:
            self._copy = self._spare.like(self._tensor)
        if stop > self._saved:
            self._copy[self._saved : stop] = self._tensor[self._saved : stop]
            self._saved = stop
        return self._copy
