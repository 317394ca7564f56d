"""A recording on disk: JSON lines in a row of gzip members, so `zcat` reads it.

Each member is written whole and has a checksum of its own. A file that a crash cut short is
good up to its last whole member, and damage is told from that.
"""

import json
import stat
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from railguard.common.errors import RailguardError

FORMAT = "railguard-recording"
VERSION = 1
MAX_MIB = 4096
MAX_MEMBER_BYTES = 128 << 20  # unpacked; the first holds every remembered peer

_GZIP = 16 + zlib.MAX_WBITS
_CHUNK_BYTES = 16 << 10
_OPENING = f'{{"format":"{FORMAT}",'.encode()


def line(record: object) -> str:
    return json.dumps(record, separators=(",", ":")) + "\n"


def member(lines: Sequence[str]) -> bytes:
    return zlib.compress("".join(lines).encode(), wbits=_GZIP)


def is_recording(path: Path) -> bool:
    with path.open("rb") as file:
        try:
            opening = zlib.decompressobj(_GZIP).decompress(file.read(_CHUNK_BYTES), len(_OPENING))
        except zlib.error:
            return False
    return opening == _OPENING


def read(path: Path) -> Iterator[Any]:
    """The header, then each record. Raises RailguardError when it meets something unusable."""
    try:
        found = path.stat()
        if not stat.S_ISREG(found.st_mode) or not is_recording(path):
            raise RailguardError(
                f"{path} is not a recording; railguardd writes one to its recording.path"
            )
        if found.st_size > MAX_MIB << 20:
            raise RailguardError(f"{path} is larger than a recording can be ({MAX_MIB} MiB)")
        with path.open("rb") as file:
            records = (json.loads(each) for text in _members(file) for each in text.splitlines())
            yield _checked(path, next(records, None))
            yield from records
    except OSError as error:
        raise RailguardError(f"cannot read {path}: {error.strerror}; check the path") from error
    except (zlib.error, ValueError, RecursionError) as error:
        raise RailguardError(f"{path} is damaged ({error}); copy it again") from error


def _checked(path: Path, header: Any) -> Any:
    if header is None:
        raise RailguardError(f"{path} ends inside its header, so there is nothing to replay")
    if header.get("version") != VERSION:
        raise RailguardError(
            f"{path} has format version {header.get('version')!r} and this release reads "
            f"{VERSION}; replay it with the release that wrote it"
        )
    return header


def _members(file: BinaryIO) -> Iterator[bytearray]:
    unpacker, text, data = zlib.decompressobj(_GZIP), bytearray(), b""
    while data := data or file.read(_CHUNK_BYTES):
        text += unpacker.decompress(data)  # deflate grows a chunk to 17 MB at most
        if len(text) > MAX_MEMBER_BYTES:
            raise ValueError(f"a part of it unpacks to over {MAX_MEMBER_BYTES >> 20} MiB")
        data = unpacker.unused_data
        if unpacker.eof:
            yield text
            unpacker, text = zlib.decompressobj(_GZIP), bytearray()
