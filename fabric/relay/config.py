"""The relay's config file. docs/relay.md is its reference."""

import re
import socket
from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv6Address, ip_address
from pathlib import Path
from typing import NamedTuple

from railguard.bpf.structs import MAX_PEERS, MAX_RAILS
from railguard.bpf.wire.assignments import MAX_ASSIGNMENTS, RailLabel, checked
from railguard.bpf.wire.bitmap import MAX_PORTS
from railguard.bpf.wire.codec import parse_name
from railguard.common.tomlfile import Table, one_of, read_table
from railguard.common.units import MILLISECOND, SECOND, parse_duration_ns, parse_share
from railguard.fabric import sflow
from railguard.fabric.openconfig import INTERFACE_PATHS
from railguard.fabric.readings import port_name
from railguard.fabric.relay.judge import Thresholds
from railguard.fabric.relay.wiring import Rail, parse_mac

VERSION = 1
MAX_SWITCHES = 512
METRICS_PORT = 14794

Address = IPv4Address | IPv6Address

_SHARED_GNMI = (
    *("ca_file", "cert_file", "cert_key_file", "username", "password_file"),
    *("interval", "encoding", "lldp", "paths", "target"),
)
_SHARED_SFLOW = "interval", "trusted"
_HOST_NAME = r"[A-Za-z0-9][A-Za-z0-9._-]{0,252}"
_PATH = re.compile(r"(/[\w:-]+(\[[\w-]+=[^\[\]=]+\])*)+", re.ASCII)


class Endpoint(NamedTuple):
    host: str
    port: int

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


@dataclass(frozen=True)
class GnmiConfig:
    address: Endpoint
    server_name: str | None
    ca_file: Path
    identity: tuple[Path, Path] | None  # our certificate and its key
    login: tuple[str, Path] | None  # a user, and the file with its password
    interval_ns: int
    encoding: str
    lldp: bool
    paths: tuple[str, ...]
    target: str

    @property
    def lldp_interval_ns(self) -> int:
        return max(self.interval_ns, 30 * SECOND)


@dataclass(frozen=True)
class SflowConfig:
    agent: Address
    source: Address
    interval_ns: int
    trusted: bool


@dataclass(frozen=True)
class SwitchConfig:
    name: str
    gnmi: GnmiConfig | None
    sflow: SflowConfig | None
    ports: dict[str, Rail]
    ifindexes: dict[int, str]


@dataclass(frozen=True)
class Config:
    name: str
    key_file: Path
    state_dir: Path
    listen: tuple[Address, ...]
    sflow: Endpoint
    metrics: Endpoint | None
    thresholds: Thresholds
    hosts: dict[str, tuple[Address, ...]]
    switches: tuple[SwitchConfig, ...]


def read_config(path: Path) -> Config:
    """Raises ConfigError. Opens no other file."""
    top = read_table(path).allow(
        *("version", "name", "key_file", "state_dir", "listen"),
        *("metrics", "detection", "gnmi", "sflow", "hosts", "switches"),
    )
    top.integer("version", VERSION, VERSION, VERSION)
    top.table("gnmi").allow(*_SHARED_GNMI)
    collector = top.table("sflow").allow("listen", *_SHARED_SFLOW)
    hosts = _hosts(top)
    name = top.parsed("name", parse_name, f"{socket.gethostname().partition('.')[0][:57]}-relay")
    if name in hosts:
        raise top.error("name", f"{name} is a host's; give the relay a name of its own")
    metrics = top.table("metrics").allow("listen")
    serving = metrics.get("listen", str, "") != "off"
    usual = Endpoint("127.0.0.1", METRICS_PORT)
    return Config(
        name=name,
        key_file=top.parsed("key_file", _absolute, Path("/etc/railguard/keys.toml")),
        state_dir=top.parsed("state_dir", _absolute, Path("/var/lib/railguard-relay")),
        listen=_listen(top, {each.version for host in hosts.values() for each in host}),
        sflow=collector.parsed("listen", _local, Endpoint("0.0.0.0", sflow.PORT)),
        metrics=metrics.parsed("listen", _local, usual) if serving else None,
        thresholds=_thresholds(top.table("detection").allow(*Thresholds._fields)),
        hosts=hosts,
        switches=_switches(top, hosts),
    )


def _thresholds(table: Table) -> Thresholds:
    usual = Thresholds()._asdict()
    chosen = Thresholds(*(table.parsed(key, parse_share, usual[key]) for key in usual))
    if not 2 * chosen.suspect_loss <= chosen.degraded_loss <= 0.1:
        raise table.error("degraded_loss", "must be from twice suspect_loss up to 10%")
    return chosen


def _listen(top: Table, versions: set[int]) -> tuple[Address, ...]:
    anywhere = [each(0) for each in (IPv4Address, IPv6Address) if each(0).version in versions]
    addresses = top.parsed_list("listen", ip_address) or anywhere
    if sorted(address.version for address in addresses) != sorted(versions):
        families = " and ".join(f"one IPv{version}" for version in sorted(versions))
        raise top.error("listen", f"needs {families} address, as the hosts have")
    return tuple(addresses)


def _hosts(top: Table) -> dict[str, tuple[Address, ...]]:
    hosts = []
    for table in _some(top, "hosts", MAX_PEERS):
        addresses = table.allow("name", "addresses").parsed_list("addresses", _unicast)
        if not 1 <= len(addresses) <= MAX_RAILS:
            raise table.error("addresses", f"needs the addresses of 1 to {MAX_RAILS} of its rails")
        hosts.append((table.parsed("name", parse_name), tuple(addresses)))
    _once(top, "hosts", (f"the name {name.lower()}" for name, _ in hosts))
    _once(top, "hosts", (f"the address {each}" for _, addresses in hosts for each in addresses))
    return dict(hosts)


def _switches(top: Table, hosts: Collection[str]) -> tuple[SwitchConfig, ...]:
    switches = [_switch(top, table, hosts) for table in _some(top, "switches", MAX_SWITCHES)]
    rails = [rail for switch in switches for rail in switch.ports.values()]
    _once(top, "switches", (f"the name {each.name}" for each in switches))
    _once(top, "switches", (f"sFlow agent {each.sflow.agent}" for each in switches if each.sflow))
    _once(top, "switches", (f"the rail {rail}" for rail in rails))
    for host, count in Counter(rail.host for rail in rails).items():
        if count > MAX_ASSIGNMENTS:
            raise top.error("switches", f"{host} has {count} ports; the limit is {MAX_ASSIGNMENTS}")
    return tuple(switches)


def _switch(top: Table, table: Table, hosts: Collection[str]) -> SwitchConfig:
    table.allow("name", "gnmi", "sflow", "ports")
    name = table.parsed("name", parse_name)
    gnmi = _gnmi(table.table("gnmi"), top.table("gnmi")) if "gnmi" in table else None
    samples = _sflow(table.table("sflow"), top.table("sflow")) if "sflow" in table else None
    if not gnmi and not samples:
        raise table.error("gnmi", "missing; give the switch gnmi.address, sflow.agent, or both")
    entries = table.tables("ports")
    if len(entries) > MAX_PORTS:
        raise table.error("ports", f"found {len(entries)}; the limit is {MAX_PORTS}")
    if not entries and not (gnmi and gnmi.lldp):
        raise table.error("ports", "missing; without gNMI's LLDP, list the ports that have hosts")
    ports = [(entry.parsed("name", port_name), _rail(entry, hosts)) for entry in entries]
    ifindexes = [
        (entry.integer("ifindex", 1, (1 << 32) - 1), port)
        for entry, (port, _) in zip(entries, ports, strict=True)
        if "ifindex" in entry
    ]
    _once(table, "ports", (f"the name {port}" for port, _ in ports))
    _once(table, "ports", (f"the ifindex {ifindex}" for ifindex, _ in ifindexes))
    return SwitchConfig(name, gnmi, samples, dict(ports), dict(ifindexes))


def _rail(entry: Table, hosts: Collection[str]) -> Rail:
    labels = {
        "rail": lambda text: RailLabel(name=parse_name(text)),
        "interface": lambda text: checked(RailLabel(interface=text)),
        "mac": lambda text: RailLabel(mac=parse_mac(text)),
    }
    entry.allow("name", "ifindex", "host", *labels)
    if (host := entry.parsed("host", parse_name)) not in hosts:
        raise entry.error("host", f"there is no {host} in [[hosts]]; add it there")
    given = [key for key in labels if key in entry]
    if len(given) != 1:
        raise entry.error("rail", "name the host's end by exactly one of rail, interface and mac")
    return Rail(host, entry.parsed(given[0], labels[given[0]]))


def _gnmi(own: Table, shared: Table) -> GnmiConfig:
    own.allow("address", "server_name", *_SHARED_GNMI)

    def table(key: str) -> Table:
        return own if key in own else shared

    def file(key: str) -> Path:
        return table(key).parsed(key, _absolute)

    def has(*keys: str) -> bool:
        return any(key in own or key in shared for key in keys)

    identity = login = None
    if has("cert_file", "cert_key_file"):
        identity = file("cert_file"), file("cert_key_file")
    if has("username", "password_file"):
        login = table("username").parsed("username", _plain), file("password_file")
    encodings = one_of(("proto", "json_ietf", "json"))
    return GnmiConfig(
        address=own.parsed("address", _remote),
        server_name=own.parsed("server_name", _plain) if "server_name" in own else None,
        ca_file=file("ca_file"),
        identity=identity,
        login=login,
        interval_ns=table("interval").parsed("interval", _interval, 10 * SECOND),
        encoding=table("encoding").parsed("encoding", encodings, "proto"),
        lldp=table("lldp").get("lldp", bool, True),
        paths=tuple(table("paths").parsed_list("paths", _gnmi_path)) or INTERFACE_PATHS,
        target=table("target").parsed("target", _plain, ""),
    )


def _sflow(own: Table, shared: Table) -> SflowConfig:
    agent = own.allow("agent", "source", *_SHARED_SFLOW).parsed("agent", _unicast)
    return SflowConfig(
        agent,
        own.parsed("source", _unicast, agent),
        own.parsed("interval", _interval, shared.parsed("interval", _interval, 30 * SECOND)),
        own.get("trusted", bool, shared.get("trusted", bool, False)),
    )


def _some(top: Table, key: str, limit: int) -> list[Table]:
    tables = top.tables(key)
    if not 1 <= len(tables) <= limit:
        raise top.error(key, f"found {len(tables)}; write 1 to {limit} [[{key}]] tables")
    return tables


def _once(table: Table, key: str, things: Iterable[str]) -> None:
    for thing, count in Counter(things).most_common(1):
        if count > 1:
            raise table.error(key, f"{thing} is used {count} times; use it once")


def _interval(text: str) -> int:
    if not 100 * MILLISECOND <= (interval_ns := parse_duration_ns(text)) <= 300 * SECOND:
        raise ValueError(f"{text!r} is out of range; use 100ms to 5m")
    return interval_ns


def _absolute(text: str) -> Path:
    """The text is not repeated, since it may be the secret itself."""
    if "\0" in text or not Path(text).is_absolute():
        raise ValueError("is not an absolute path")
    return Path(text)


def _plain(text: str) -> str:
    if not re.fullmatch(r"[ -~]{1,255}", text):
        raise ValueError("needs 1 to 255 printable ASCII characters")
    return text


def _gnmi_path(text: str) -> str:
    if not _PATH.fullmatch(text):
        raise ValueError(f"{text!r} is not a path, like {INTERFACE_PATHS[0]}")
    return text


def _unicast(text: str) -> Address:
    address = ip_address(text)
    if address.is_multicast or address.is_unspecified or "%" in text:
        raise ValueError(f"{text!r} is not a unicast address")
    return address


def _remote(text: str) -> Endpoint:
    match = re.fullmatch(rf"(?:\[([0-9A-Fa-f:.]+)\]|({_HOST_NAME})):([0-9]{{1,5}})", text)
    if not match or not 0 < int(match[3]) < 65536:
        raise ValueError("is not a host and port, like leaf1:9339 or [2001:db8::1]:9339")
    return Endpoint(match[2] or str(IPv6Address(match[1])), int(match[3]))


def _local(text: str) -> Endpoint:
    host, port = _remote(text)
    return Endpoint(str(ip_address(host)), port)
