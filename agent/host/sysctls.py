"""The per-interface kernel settings that steering depends on."""

import contextlib
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from railguard.agent.host.nics import Nic

_STRICT, _LOOSE = "1", "2"


def read(path: str) -> str:
    """Empty if its interface has gone."""
    try:
        return Path(path).read_text().strip()
    except FileNotFoundError:
        return ""


def write(values: Mapping[str, str]) -> None:
    for path, value in values.items():
        with contextlib.suppress(FileNotFoundError):
            Path(path).write_text(value)


def wanted(
    nics: Sequence[Nic], routeless: Collection[str], originals: Mapping[str, str]
) -> dict[str, str]:
    """Values by path. `routeless` names the interfaces whose routes have yet to be put back."""
    values = {
        f"/proc/sys/net/ipv6/conf/{nic.name}/keep_addr_on_down": "1"
        for nic in nics
        if any(address.version == 6 for address in nic.addresses)
    }
    # Once such an interface is up, unwrapped packets arrive on it again while the way back
    # is still a standby route. Strict reverse-path filtering would drop them.
    for name in routeless:
        path, everywhere = (f"/proc/sys/net/ipv4/conf/{each}/rp_filter" for each in (name, "all"))
        if max(originals.get(path) or read(path), read(everywhere)) == _STRICT:
            values[path] = _LOOSE
    return values
