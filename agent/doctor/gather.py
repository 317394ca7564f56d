"""Reading a host into facts. Nothing on it changes; each rail sends a few frames."""

import contextlib
import os
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from ipaddress import ip_address, ip_network
from pathlib import Path

from pyroute2 import IPRoute, NetlinkError

from railguard.agent.client import AgentClient
from railguard.agent.config import Config, RailConfig, read_config
from railguard.agent.core import announcer
from railguard.agent.core.actions import Address
from railguard.agent.doctor import read_files, read_switch
from railguard.agent.doctor.facts import Departure, Facts, Files, Host, Overheard, Rail
from railguard.agent.doctor.read_hooks import read_hooks
from railguard.agent.doctor.read_kernel import read_kernel
from railguard.agent.doctor.read_peers import overhear
from railguard.agent.host import sysctls
from railguard.agent.host.infiniband import RdmaPort, read_text
from railguard.agent.host.inventory import Inventory, rdma_of, read_inventory
from railguard.agent.host.listings import read_routes
from railguard.agent.host.nics import Nic, find_nics
from railguard.agent.host.routes import PROTOCOL, Route
from railguard.bpf.wire.announcement import Announcement
from railguard.common.errors import ConfigError, RailguardError
from railguard.common.keys import read_keys
from railguard.common.rpc import Message
from railguard.common.system import require_root
from railguard.common.units import SECOND

LONGEST_LISTEN_S = 15.0
SAMPLED_PEERS = 8
HANDSHAKE_S = 0.3

_SYSCTLS = "rp_filter", "arp_ignore", "arp_announce", "arp_filter"
_BOND_OPTIONS = "miimon", "arp_interval", "primary", "primary_reselect", "fail_over_mac"
_ANYWHERE = {4: ip_address("192.0.2.1"), 6: ip_address("2001:db8:ffff::1")}  # only looked up


def gather(path: Path, listen_s: float | None = None) -> Facts:
    require_root("faultctl doctor")
    kernel = read_kernel()
    try:
        config = read_config(path)
    except ConfigError as error:
        return Facts(path, kernel, None, str(error), os.path.lexists(path))
    try:
        return Facts(path, kernel, read_host(config, listen_s))
    except PermissionError as error:
        raise RailguardError(
            f"cannot look at this host: {error}; run it as root, with the capability NET_RAW"
        ) from error
    except (NetlinkError, OSError) as error:
        raise RailguardError(
            f"cannot look at this host: {error}; if its interfaces were changing, run it again"
        ) from error


def read_host(config: Config, listen_s: float | None = None) -> Host:
    """By default it listens for as long as peers take between announcements."""
    state, inventory = read_files.State(config), read_inventory(config.counters.sysfs)
    peers = {**config.peers, **state.peers}
    links = [each.link for each in inventory.values() if each.link]
    found = find_nics(config.rails, links, state.nics)
    nics = {name: nic for name, nic in found.nics.items() if nic.ifindex in inventory}
    routes = read_routes(list(nics.values())).through_rails
    with IPRoute() as netlink:
        rails = [
            _read_rail(netlink, config, rail, nics[rail.settings.name], inventory, routes, peers)
            for rail in config.rails
            if rail.settings.name in nics
        ]
    keys, key_error = {}, None
    try:
        keys = read_keys(config.key_file)
    except ConfigError as error:
        key_error = str(error)
    if listen_s is None:
        hosts = max(len(peers), len(config.discover))
        period_ns = max(announcer.PERIOD_NS, hosts * announcer.PERIOD_PER_PEER_NS)
        listen_s = min(1.5 * period_ns / SECOND, LONGEST_LISTEN_S)
    names = {nic.name for nic in nics.values()}
    with ThreadPoolExecutor(len(rails) + 1) as threads:
        listening = threads.submit(overhear, names, keys, listen_s) if keys and listen_s else None
        status, _ = _ask_agent(config)
        rails = list(threads.map(lambda rail: _with_switch(rail, status), rails))
    overheard = listening.result() if listening else ()
    status, agent_error = _ask_agent(config, overheard)
    ports = () if status else read_files.taken_ports(config, list(nics.values()))
    broken = tuple(hook for hook in config.hooks if not shutil.which(hook.command[0]))
    files = Files(key_error, read_files.mode_of(config.key_file), state.error, ports, broken)
    return Host(
        config,
        files,
        inventory,
        tuple(rails),
        found.problems,
        _read_sysctls(inventory),
        status,
        agent_error,
        peers,
        overheard,
        _ask_for_paths(config) if status and status.get("srv6") else None,
    )


def _ask_for_paths(config: Config) -> Message | None:
    with contextlib.suppress(RailguardError):  # it has just stopped
        return AgentClient(config.socket).paths()
    return None


def _ask_agent(
    config: Config, overheard: Sequence[Overheard] = ()
) -> tuple[Message | None, str | None]:
    """A peer that was overheard a moment ago is given time to prove itself to the agent."""
    agent = AgentClient(config.socket)
    try:
        status = agent.status()
        heard = {peer["name"] for peer in status["peers"] if peer["heard"]}
        if any(each.announcement and each.sender not in heard for each in overheard):
            time.sleep(HANDSHAKE_S)
            status = agent.status()
    except RailguardError as error:
        return None, str(error)
    return status, None


def _read_rail(
    netlink: IPRoute,
    config: Config,
    rail: RailConfig,
    nic: Nic,
    inventory: Inventory,
    routes: Sequence[Route],
    peers: Mapping[str, Announcement],
) -> Rail:
    interface, sysfs = inventory[nic.ifindex], config.counters.sysfs
    own = tuple(each for each in routes if each.interface == nic.name and each.protocol != PROTOCOL)
    departures = tuple(
        _departure(netlink, source, destination, inventory)
        for source in nic.addresses
        for destination in _destinations(rail.settings.name, source, own, peers)
    )
    rdma, without_gid, bonding = rdma_of(interface, inventory), [], {}
    if rdma and interface.is_up:
        port = RdmaPort(sysfs / f"class/infiniband/{rdma.device}/ports/{rdma.port}")
        without_gid = [each for each in nic.addresses if port.find_gid(each) is None]
    if nic.bond:
        folder = sysfs / "class/net" / nic.bond.name / "bonding"
        bonding = {
            name: text.split()[0] for name in _BOND_OPTIONS if (text := read_text(folder / name))
        }
    hooks = read_hooks(netlink, nic.ifindex)
    return Rail(
        rail, nic, interface, hooks, own, departures, {}, False, rdma, tuple(without_gid), bonding
    )


def _destinations(
    rail: str, source: Address, routes: Sequence[Route], peers: Mapping[str, Announcement]
) -> list[Address]:
    """Where the rail's traffic goes: to its namesakes on peers, or else along its routes."""
    found = [
        address
        for peer in peers.values()
        for notice in peer.rails
        for address in notice.addresses
        if notice.name == rail and address.version == source.version
    ]
    if not found:
        networks = (ip_network(route.destination) for route in routes)
        found = [
            each[-min(2, each.num_addresses)] if each.prefixlen else _ANYWHERE[each.version]
            for each in networks
            if each.version == source.version
        ]
    return [each for each in dict.fromkeys(found) if each != source][:SAMPLED_PEERS]


def _departure(
    netlink: IPRoute, source: Address, destination: Address, inventory: Inventory
) -> Departure:
    with contextlib.suppress(NetlinkError):
        bits = source.max_prefixlen
        for route in netlink.route(
            "get", dst=f"{destination}/{bits}", src=str(source), src_len=bits
        ):
            # Loopback is not in the inventory.
            if (way := inventory.get(route.get_attr("RTA_OIF"))) is not None:
                return Departure(source, destination, way.name)
    return Departure(source, destination, None)


def _with_switch(rail: Rail, status: Message | None) -> Rail:
    if not rail.interface.has_carrier:
        return rail
    told = {each["name"]: each["switch_kind"] for each in status["rails"]} if status else {}
    if kind := told.get(rail.name):
        is_smart = kind == "smart"
    else:
        is_smart = read_switch.is_smart(rail.nic, rail.hooks.ours)
    gateways = {own: ip_address(to) for own in rail.nic.addresses if (to := rail.gateway(own))}
    return replace(rail, is_smart=is_smart, loops=read_switch.try_loops(rail.nic, gateways))


def _read_sysctls(inventory: Inventory) -> dict[tuple[str, str], int]:
    """As they take effect: the kernel uses the larger of an interface's and that of `all`."""

    def values(interface: str, name: str) -> Iterator[int]:
        for each in (interface, "all"):
            yield int(sysctls.read(f"/proc/sys/net/ipv4/conf/{each}/{name}") or 0)

    addressed = [each.name for each in inventory.values() if each.subnets]
    return {(each, name): max(values(each, name)) for each in addressed for name in _SYSCTLS}
