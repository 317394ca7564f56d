"""Gloo's tags. Messages with one tag, between two ranks on one lane, match in the order posted.

A tag depends on what the caller asked for. Ranks that disagree on that match nothing and stall,
where Gloo would abort the process or leave part of a tensor unwritten.
"""

import zlib

BITS = 29
_COLLECTIVE, _HEADER, _RECEIPT, _PAYLOAD = (kind << BITS for kind in range(4))
_MASK = (1 << BITS) - 1
_SCATTER = 0x9E3779B1  # odd, so distinct small numbers stay distinct


def collective(call: str) -> int:
    return _COLLECTIVE | zlib.crc32(call.encode()) & _MASK


def header(user_tag: int) -> int:
    return _HEADER | user_tag


def receipt(serial: int) -> int:
    return _RECEIPT | serial & _MASK


def payload(serial: int) -> int:
    return _PAYLOAD | serial & _MASK


def of_stage(tag: int, stage: int, length: int) -> int:
    """`length` is the whole tensor's, on which only the two ends of an exchange must agree."""
    return tag ^ (length * 8 + stage) * _SCATTER & _MASK
