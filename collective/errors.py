"""Errors of a process group. torch's own are RuntimeErrors, and jobs catch those."""

from railguard.common.errors import RailguardError


class CollectiveError(RailguardError, RuntimeError):
    """The group cannot go on; the message names the rank or host at fault."""


class UnsupportedError(RailguardError, NotImplementedError):
    """The backend does not offer this. Nothing was sent, and the group is still good."""
