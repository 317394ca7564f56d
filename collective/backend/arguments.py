"""Making sense of what torch passes to a process group."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from railguard.collective.errors import UnsupportedError


def unwrapped(value: Any) -> Any:
    """With no tensor that only stands for another, as torch's dispatcher would have seen to."""
    if type(value) is list:
        return list(map(unwrapped, value))
    if type(value) is Tensor or not isinstance(value, Tensor):
        return value
    if hasattr(value, "trigger_wait"):  # the result of a functional collective
        return unwrapped(value.trigger_wait())
    if type(value).__torch_dispatch__ is not torch.nn.Parameter.__torch_dispatch__:
        raise UnsupportedError(f"railguard takes plain tensors, not a {type(value).__name__}")
    return value


def first_tensor(value: Any) -> Tensor | None:
    if isinstance(value, list):
        return next((found for each in value if (found := first_tensor(each)) is not None), None)
    return value if isinstance(value, Tensor) else None


def only(tensors: Sequence[Any], name: str) -> Any:
    if isinstance(tensors, Tensor):
        raise UnsupportedError(f"railguard's {name} takes lists; call torch.distributed.{name}")
    if len(tensors) != 1:
        raise UnsupportedError(f"railguard's {name} takes one tensor a rank, not {len(tensors)}")
    return tensors[0]


def op_name(opts: Any) -> str:
    """Called directly, a group's methods also take a bare operation, or nothing."""
    op = getattr(opts, "reduceOp", opts)
    return "SUM" if op is None else str(getattr(op, "op", op).name)


def by_rank(tensor: Tensor, ranks: int, name: str, sizes: Sequence[int] = ()) -> list[Tensor]:
    """Views of a tensor that holds a part for each rank."""
    if sizes:
        if len(sizes) != ranks or sum(sizes) != len(tensor):
            raise ValueError(f"{name} cannot split {len(tensor)} rows into {list(sizes)}")
        return list(tensor.data.split_with_sizes(sizes))
    if tensor.numel() % ranks:
        raise ValueError(f"{name} cannot share {tensor.numel()} among {ranks} ranks")
    if tensor.dim() and len(tensor) % ranks == 0:
        return list(tensor.data.tensor_split(ranks))
    if not tensor.is_contiguous():
        raise UnsupportedError(f"{name} needs a contiguous tensor, or rows to share evenly")
    return list(tensor.data.view(-1).tensor_split(ranks))
