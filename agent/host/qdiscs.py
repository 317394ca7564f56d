"""The clsact qdiscs that attaching the programs creates, and which of them are ours to delete."""

import contextlib
from collections.abc import Sequence
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from railguard.agent.heap import makes_cycles
from railguard.agent.host.ledger import boot_id
from railguard.agent.host.nics import Nic, NicRefusedError
from railguard.common.files import damaged, read_versioned, write_versioned

VERSION = 1

_FILE = "qdiscs.json"
_CLSACT, _INGRESS, _EGRESS = 0xFFFFFFF1, 0xFFFFFFF2, 0xFFFFFFF3


@makes_cycles
def claim_missing(nics: Sequence[Nic], state_dir: Path) -> None:
    """Before the programs are attached. Apart from the ledger, which observe mode does not keep."""
    ours = _load(state_dir / _FILE)
    with IPRoute() as netlink:
        missing = {nic.ifindex for nic in nics if not _has_qdisc(netlink, nic)}
    if missing - ours:
        record = {"boot_id": boot_id(), "ifindexes": sorted(ours | missing)}
        write_versioned(state_dir / _FILE, VERSION, record)


def release_unused(nics: Sequence[Nic], state_dir: Path) -> None:
    """One that holds any filter stays. The kernel drops what a NIC has queued when one goes."""
    path = state_dir / _FILE
    ours = _load(path)
    with IPRoute() as netlink:
        for ifindex in ours & {nic.ifindex for nic in nics}:
            if not any(
                list(netlink.get_filters(ifindex, parent=side)) for side in (_INGRESS, _EGRESS)
            ):
                with contextlib.suppress(NetlinkError):  # it was never made, or has gone
                    netlink.tc("del", "clsact", ifindex)
                ours.remove(ifindex)
    if ours:
        write_versioned(path, VERSION, {"boot_id": boot_id(), "ifindexes": sorted(ours)})
    else:
        path.unlink(missing_ok=True)


def forget(state_dir: Path) -> None:
    """What is left now belongs to those who use it."""
    (state_dir / _FILE).unlink(missing_ok=True)


def _has_qdisc(netlink: IPRoute, nic: Nic) -> bool:
    """The older `ingress` qdisc takes the same place, and would run egress filters on ingress."""
    qdiscs = netlink.get_qdiscs(nic.ifindex)
    kinds = [qdisc.get_attr("TCA_KIND") for qdisc in qdiscs if qdisc["parent"] == _CLSACT]
    if "ingress" in kinds:
        raise NicRefusedError(
            nic,
            f"{nic.name} has an ingress qdisc, which has no egress hook; replace it with clsact, "
            "which takes the same filters",
        )
    return bool(kinds)


def _load(path: Path) -> set[int]:
    data = read_versioned(path, VERSION)
    if data is None or data.get("boot_id") != boot_id():
        return set()
    try:
        return set(map(int, data["ifindexes"]))
    except (KeyError, TypeError, ValueError) as error:
        raise damaged(path, error) from error
