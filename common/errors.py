"""Errors that a user can act on. The commands print these without a traceback."""


class RailguardError(Exception):
    """Something failed; the message says what, and the next step."""


class UsageError(RailguardError):
    """The request itself is wrong: an unknown name, or a value out of range."""


class ConfigError(RailguardError):
    """A config or key file cannot be used."""


class UnsupportedHostError(RailguardError):
    """The kernel, a library or our privileges fall short."""
