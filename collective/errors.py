"""Errors of a process group. torch's own are RuntimeErrors, and jobs catch those."""

from collections.abc import Iterable

from railguard.common.errors import RailguardError

MOST_NAMED = 8


class CollectiveError(RailguardError, RuntimeError):
    """The group cannot go on; the message names the rank or host at fault."""


class UnsupportedError(RailguardError, NotImplementedError):
    """The backend does not offer this. Nothing was sent, and the group is still good."""


def listing(names: Iterable[str]) -> str:
    """A few of what may be thousands."""
    every = list(names)
    more = len(every) - MOST_NAMED
    return ", ".join(every[:MOST_NAMED]) + (f" and {more:,} more" if more > 0 else "")


def no_rail_left(hosts: Iterable[str]) -> str:
    return f"no rail is left on {listing(hosts)}"
