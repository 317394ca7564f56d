"""The certificates and the password for one switch. No error repeats what a file holds."""

import re
import ssl
from dataclasses import dataclass, field
from pathlib import Path
from typing import NoReturn

from railguard.common.errors import ConfigError
from railguard.common.files import read_bounded, unreadable
from railguard.fabric.relay.config import GnmiConfig

MAX_BYTES = 1 << 20


@dataclass(frozen=True)
class Credentials:
    authorities: bytes
    certificate: bytes | None
    key: bytes | None = field(repr=False)
    password: str | None = field(repr=False)


def read_credentials(config: GnmiConfig) -> Credentials:
    """Raises ConfigError. gRPC would only say that a connection failed, so the files are tried."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    authorities = _read(config.ca_file)
    try:
        context.load_verify_locations(config.ca_file)
    except OSError:
        raise ConfigError(f"{config.ca_file} holds no certificate in PEM form") from None
    certificate = key = None
    if config.identity:
        certificate, key = _read(config.identity[0]), _read(config.identity[1], secret=True)
        _check_identity(context, *config.identity)
    password = _password(config.login[1]) if config.login else None
    return Credentials(authorities, certificate, key, password)


def _check_identity(context: ssl.SSLContext, certificate: Path, key: Path) -> None:
    def refuse() -> NoReturn:
        raise ConfigError(f"{key} has a passphrase; remove it with `openssl pkey`")

    try:
        context.load_cert_chain(certificate, key, refuse)
    except OSError:
        raise ConfigError(
            f"{certificate} and {key} are not a certificate and its key, in PEM form"
        ) from None


def _password(path: Path) -> str:
    password = _read(path, secret=True).decode("utf-8-sig", "replace").rstrip("\r\n")
    if not re.fullmatch(r"[ -~]{1,1024}", password):  # all that gRPC's metadata can carry
        raise ConfigError(f"{path} must hold one line of 1 to 1,024 printable ASCII characters")
    return password


def _read(path: Path, secret: bool = False) -> bytes:
    try:
        if not path.is_file():
            path.stat()
            raise ConfigError(f"{path} is not a file")
        if secret and path.stat().st_mode & 0o077:
            raise ConfigError(f"{path} is open to other users; run `chmod 600 {path}`")
    except OSError as error:
        raise ConfigError(unreadable(path, error)) from error
    return read_bounded(path, MAX_BYTES, ConfigError)
