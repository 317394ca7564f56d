"""The key file that every host and switch of a cluster shares."""

import secrets
from pathlib import Path

import tomli_w

from railguard.common.errors import ConfigError
from railguard.common.files import write_atomically
from railguard.common.tomlfile import read_table

VERSION = 1
SECRET_BYTES = 32


def _parse_secret(text: str) -> bytes:
    try:
        secret = bytes.fromhex(text)
    except ValueError:
        secret = b""
    if len(secret) < SECRET_BYTES:
        raise ValueError("needs 64 or more hex digits; make them with `openssl rand -hex 32`")
    return secret


def read_keys(path: Path) -> dict[int, bytes]:
    """Secrets by key id, in the file's order: the first signs, and all verify."""
    table = read_table(path).allow("version", "keys")
    if path.stat().st_mode & 0o077:
        raise ConfigError(f"{path} is open to other users; run `chmod 600 {path}`")
    table.integer("version", VERSION, VERSION, VERSION)
    keys: dict[int, bytes] = {}
    for entry in table.tables("keys"):
        key_id = entry.allow("id", "secret").integer("id", 0, 255)
        if key_id in keys:
            raise entry.error("id", f"{key_id} is used twice; give each key its own")
        keys[key_id] = entry.parsed("secret", _parse_secret)
    if not keys:
        raise table.error("keys", "missing; add a [[keys]] table with an id and a secret")
    return keys


def write_new_key(path: Path) -> None:
    key = {"id": 1, "secret": secrets.token_hex(SECRET_BYTES)}
    write_atomically(path, tomli_w.dumps({"version": VERSION, "keys": [key]}))
