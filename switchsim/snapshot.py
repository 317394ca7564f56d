"""Everything that is set in a lab host's network stack, in a form that can be compared."""

import contextlib
import re
import subprocess
from pathlib import Path

from railguard.switchsim import namespaces
from railguard.switchsim.lab import Lab

_WHOLE_HOST = (
    "ip -details -oneline link",  # with any XDP program
    "ip -oneline address",
    "ip -4 -details route show table all",
    "ip -6 -details route show table all",
    "ip -4 rule",
    "ip -6 rule",
    "ip neighbour show nud permanent",
    "tc qdisc",
)
_EACH_RAIL = ("tc filter show dev {} ingress", "tc filter show dev {} egress", "ethtool -k {}")
_NO_SETTING = re.compile(r" refcnt \d+| direct_packets_stat \d+")


def settings(lab: Lab, host: str) -> set[str]:
    """One line for each, after the command that shows it. Needs iproute2 and ethtool."""
    rails = [link.lower.ifname for link in lab.topology.links_above(host)]
    found = set()
    with namespaces.inside(lab.layout.netns(host)):
        for command in (
            *_WHOLE_HOST,
            *(each.format(rail) for each in _EACH_RAIL for rail in rails),
        ):
            shown = subprocess.check_output(command.split(), text=True)
            found |= {f"{command}: {line}" for line in _NO_SETTING.sub("", shown).splitlines()}
        for path in Path("/proc/sys/net").rglob("*"):
            with contextlib.suppress(OSError):  # a folder, or write-only
                if path.stat().st_mode & 0o200:  # the rest are counters
                    found.add(f"{path}: {path.read_text(errors='replace').strip()}")
    return found
