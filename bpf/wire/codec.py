"""The field types that messages are made of."""

import re
import struct
from typing import Any

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")


class MalformedError(ValueError):
    """Bytes from the network that follow no format of ours."""


def parse_name(text: str) -> str:
    """Names reach terminals, labels and paths, so they are kept to harmless characters."""
    if not NAME.fullmatch(text):
        raise MalformedError(
            f"{text!r} is not a name; use up to 63 letters, digits, dots, dashes and underscores"
        )
    return text


def varint(value: int) -> bytes:
    """Unsigned LEB128."""
    out = bytearray()
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)
    return bytes(out)


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


class Reader:
    """Takes fields from the front of a message. Raises MalformedError, and nothing else."""

    def __init__(self, data: bytes) -> None:
        self._data = data
        self._offset = 0

    def __bool__(self) -> bool:
        return self._offset < len(self._data)

    def take(self, count: int) -> bytes:
        end = self._offset + count
        if end > len(self._data):
            raise MalformedError("the message ends inside a field")
        field = self._data[self._offset : end]
        self._offset = end
        return field

    def rest(self) -> bytes:
        return self.take(len(self._data) - self._offset)

    def unpack(self, layout: struct.Struct) -> tuple[Any, ...]:
        return layout.unpack(self.take(layout.size))

    def varint(self) -> int:
        value = 0
        for shift in range(0, 35, 7):
            byte = self.take(1)[0]
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise MalformedError("a number is longer than five bytes")

    def sized(self) -> bytes:
        return self.take(self.varint())

    def name(self) -> str:
        return parse_name(self.sized().decode("latin-1"))
