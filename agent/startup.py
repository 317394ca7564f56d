"""What both running and removing the agent begin with. It changes nothing on the network."""

import fcntl
import os
from collections.abc import Callable, Mapping
from dataclasses import replace

from railguard.agent import store
from railguard.agent.config import Config
from railguard.agent.core.engine import Core
from railguard.agent.host import roster
from railguard.agent.host.links import wait_for_links
from railguard.agent.host.nics import Found, find_nics
from railguard.agent.host.places import numa_node_of
from railguard.agent.host.plumbing import Plumbing
from railguard.agent.messenger import Messenger
from railguard.bpf.wire.channel import Channel
from railguard.common.errors import ConfigError, RailguardError
from railguard.common.keys import KeyFile
from railguard.common.system import require_root


class Startup:
    def __init__(
        self,
        config: Config,
        make_core: Callable[..., Core] = Core,
        refused: Mapping[int, str] | None = None,
    ) -> None:
        require_root("railguardd")
        self.key_file = KeyFile(config.key_file)
        _lock(config)
        self.roster_path = config.state_dir / "nics.json"
        last, links = roster.load(self.roster_path, config.rails), wait_for_links(refused)
        self.found = find_nics(config.rails, links, last)
        if not self.found.nics:
            raise ConfigError(next(iter(self.found.problems.values())))
        self.config = config = _fitted(config, self.found)
        self.nics = [self.found.nics[rail.settings.name] for rail in config.rails]
        others = {link.ifindex: link.name for link in links}
        for nic in self.nics:
            others.pop(nic.ifindex, None)
        self.former_nics = [
            replace(nic, name=others[nic.ifindex]) for nic in last.values() if nic.ifindex in others
        ]
        self.state_path = config.state_dir / "state.json"
        self.epoch, memory = store.load(self.state_path)
        self.memory = memory
        names = [rail.settings.name for rail in config.rails]
        configured = [rail.interface for rail in config.rails]
        self.plumbing = Plumbing(self.nics, configured, config.state_dir / "ledger.json")
        channel = Channel(config.name, self.key_file.keys, self.epoch, os.urandom)
        self.messenger = Messenger(self.nics, channel, self.key_file, names)
        rails = [
            (rail.settings, nic.addresses)
            for rail, nic in zip(config.rails, self.nics, strict=True)
        ]
        # What a peer last said of itself is newer than the config's list, unless that was edited.
        peers = {**memory.peers} | {
            name: listed
            for name, listed in config.peers.items()
            if name not in memory.peers or not listed.addresses <= memory.peers[name].addresses
        }
        self.core = make_core(config.settings, rails, config.discover, replace(memory, peers=peers))


def _fitted(config: Config, found: Found) -> Config:
    """With the rails that this host has or once had, and where they sit."""
    rails = (
        replace(rail, settings=replace(rail.settings, numa_node=node))
        for rail in config.rails
        if (nic := found.nics.get(rail.settings.name))
        for node in [numa_node_of(config.counters.sysfs, nic)]
    )
    return replace(config, rails=tuple(rails))


def _lock(config: Config) -> None:
    """Held until the process ends."""
    try:
        config.state_dir.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(config.state_dir, os.O_RDONLY), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise RailguardError(
            f"another railguardd is using {config.state_dir}; stop it first"
        ) from None
    except OSError as error:
        raise RailguardError(
            f"cannot use {config.state_dir}: {error.strerror}; correct state_dir"
        ) from error
