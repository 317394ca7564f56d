"""A caller's tensors as flat ones on the CPU. CUDA tensors pass through pinned memory."""

import torch

from railguard.collective.errors import UnsupportedError


class Staging:
    """For one operation. `input` and `output` run on the caller's thread and CUDA stream."""

    def __init__(self) -> None:
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []  # each output, and its stand-in
        self._events: dict[torch.device, torch.cuda.Event] = {}

    def input(self, tensor: torch.Tensor, private: bool = False) -> torch.Tensor:
        """`private`: the caller's may change while this one is still needed."""
        if _is_plain(tensor) and not private:
            return _flat(tensor.data)
        return self._stand_in(tensor, filled=True)

    def output(self, tensor: torch.Tensor, partly: bool = False) -> torch.Tensor:
        """`partly`: some of it may be left as it is."""
        if _is_plain(tensor):
            return _flat(tensor.data)
        flat = self._stand_in(tensor, filled=partly)
        self._copies.append((tensor.data, flat))
        return flat

    def _stand_in(self, tensor: torch.Tensor, filled: bool) -> torch.Tensor:
        cuda = tensor.is_cuda
        copy = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu", pin_memory=cuda)
        if filled:
            copy.copy_(tensor.data, non_blocking=cuda)
        if cuda:  # an output waits too, for the kernels that still read what it will overwrite
            stream = torch.cuda.current_stream(tensor.device)
            self._events[tensor.device] = stream.record_event(torch.cuda.Event(blocking=True))
        return _flat(copy)

    def wait(self) -> None:
        """Until the inputs have arrived."""
        for event in self._events.values():
            event.synchronize()

    def deliver(self) -> None:
        """Blocks until the outputs are in place, for every stream."""
        for tensor, flat in self._copies:
            stream = torch.cuda.Stream(tensor.device) if tensor.is_cuda else None
            if stream:
                with torch.cuda.stream(stream):
                    tensor.copy_(flat.view(tensor.shape), non_blocking=True)
                stream.synchronize()
            else:
                tensor.copy_(flat.view(tensor.shape))


def _flat(tensor: torch.Tensor) -> torch.Tensor:
    """One element counts as contiguous whatever its stride, which a view as bytes refuses."""
    return tensor.as_strided((tensor.numel(),), (1,))


def _is_plain(tensor: torch.Tensor) -> bool:
    """Raises UnsupportedError if it cannot even be copied."""
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        what = tensor.layout if tensor.layout != torch.strided else f"this kind of {tensor.dtype}"
        raise UnsupportedError(f"railguard takes only dense tensors, not {what}")
    if not tensor.is_cpu and not tensor.is_cuda:
        raise UnsupportedError(f"railguard takes tensors on cpu or cuda, not {tensor.device.type}")
    return tensor.is_cpu and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
