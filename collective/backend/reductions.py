"""Reducing tensors in a fixed order, and which operations and dtypes allow it."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from railguard.collective.errors import UnsupportedError

_WIDENED = (torch.float16, torch.bfloat16)
_FLOATS = (*_WIDENED, torch.float32, torch.float64)
_INTEGERS = (torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64)
_BITS = (*_INTEGERS, torch.bool)
_COMPLEX = (torch.complex64, torch.complex128)

_OPERATIONS: dict[str, tuple[Callable[..., torch.Tensor], tuple[torch.dtype, ...]]] = {
    "SUM": (torch.add, _FLOATS + _BITS + _COMPLEX),
    "AVG": (torch.add, _FLOATS + _INTEGERS + _COMPLEX),
    "PRODUCT": (torch.mul, _FLOATS + _BITS),
    "MIN": (torch.minimum, _FLOATS + _BITS),
    "MAX": (torch.maximum, _FLOATS + _BITS),
    "BAND": (torch.bitwise_and, _BITS),
    "BOR": (torch.bitwise_or, _BITS),
    "BXOR": (torch.bitwise_xor, _BITS),
}


@dataclass(frozen=True)
class Reduction:
    combine: Callable[..., torch.Tensor]
    divisor: int = 1

    def fold(self, parts: Sequence[torch.Tensor], last: bool) -> torch.Tensor:
        """Changes none of the parts. `last`: they hold every rank's contribution.

        16-bit floats are reduced in float32, and rounded once.
        """
        total, divides = parts[0], last and self.divisor > 1
        if len(parts) == 1 and not divides:
            return total
        dtype = total.dtype
        if dtype in _WIDENED:
            total = total.float()
        for number, part in enumerate(parts[1:]):
            total = self.combine(total, part, out=total if number else None)
        if divides:
            total = total.div(self.divisor, rounding_mode="trunc" if dtype in _INTEGERS else None)
        return total.to(dtype) if dtype in _WIDENED else total


OVERLAY = Reduction(torch.bitwise_or)  # of bytes that are zero on all ranks but one


@functools.cache
def reduction(name: str, dtype: torch.dtype, ranks: int) -> Reduction:
    """Raises UnsupportedError."""
    if name not in _OPERATIONS:
        raise UnsupportedError(
            f"railguard does not offer ReduceOp.{name}; use one of {', '.join(_OPERATIONS)}"
        )
    combine, dtypes = _OPERATIONS[name]
    if dtype not in dtypes:
        raise UnsupportedError(
            f"railguard cannot reduce {dtype} with ReduceOp.{name}; "
            f"use one of {', '.join(map(str, dtypes))}"
        )
    return Reduction(combine, ranks if name == "AVG" else 1)
