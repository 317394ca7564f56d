"""The text that `ethtool -S` prints for one NIC."""

import codecs
import re
from pathlib import Path

from railguard.common.errors import RailguardError
from railguard.common.files import read_bounded

MAX_BYTES = 4 << 20

_HEADING = "NIC statistics:"
# A name may hold a colon itself, as in `[0]: rx_discards`.
_NAME = re.compile(r"(\[\d+\]: ?)?[\w.\[\]-]+", re.ASCII)


def parse_statistics(text: str) -> dict[str, int | None]:
    """A value that is no plain number is None. Other lines, such as a prompt, are skipped.

    Raises ValueError if the text holds more than one listing.
    """
    statistics: dict[str, int | None] = {}
    lines = [line.strip() for line in text.splitlines()]
    headings = lines.count(_HEADING)
    if headings > 1:
        raise ValueError("it lists statistics more than once; save each listing by itself")
    for number, line in enumerate(lines, 1):
        name, _, value = (part.strip() for part in line.rpartition(":"))
        if not _NAME.fullmatch(name):
            continue
        count = int(value) if re.fullmatch(r"[0-9]{1,20}", value) else None
        # Some drivers print a name twice, and within one listing its first value stands.
        if statistics.setdefault(name, count) != count and not headings:
            raise ValueError(
                f"line {number} gives {name} a second value; save each listing by itself"
            )
    return statistics


def read_statistics(path: Path) -> dict[str, int | None]:
    data = read_bounded(path, MAX_BYTES, RailguardError)
    utf16 = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        return parse_statistics(data.decode("utf-16" if utf16 else "utf-8-sig", "replace"))
    except ValueError as error:
        raise RailguardError(f"{path}: {error}") from error
