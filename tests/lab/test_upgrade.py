"""A host's life: an earlier release, an upgrade and removal. See also test_daemon.py."""

import platform
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import restarts

from railguard.bpf.loader import OBJECTS
from railguard.common.errors import RailguardError
from railguard.switchsim import snapshot
from support.labs import on_host

ENTRY = "int rg_transmit(struct __sk_buff *skb)\n{\n"


def earlier_release(folder):
    """A copy of this one whose marking program has one more line."""
    for package in ("agent", "bpf", "cli", "common"):
        shutil.copytree(OBJECTS.parents[1] / package, folder / "railguard" / package)
    source = folder / "railguard/bpf/c/host.bpf.c"
    before, entry, after = source.read_text().partition(ENTRY)
    assert entry
    source.write_text(f"{before}{entry}if (skb->mark == 1234567) return TC_ACT_UNSPEC;\n{after}")
    flags = [
        "-O2",
        "-g",
        "-target",
        "bpf",
        "-mcpu=v3",
        f"-I/usr/include/{platform.machine()}-linux-gnu",
    ]
    subprocess.run(
        ["clang", *flags, "-c", source, "-o", source.parents[1] / "objects/host.bpf.o"], check=True
    )
    return folder


def test_upgrades_lose_nothing_and_removal_leaves_only_what_others_use(tmp_path):
    with restarts.bare_lab() as lab:
        before = snapshot.settings(lab, "h0")
        restarts.start_agents(lab, earlier_release(tmp_path))
        restarts.set_state(lab, failed_over=False)
        trials = [restarts.replace_agent(lab, "kill -9", "h0", 2000)]
        restarts.set_state(lab, failed_over=True)
        trials.append(restarts.replace_agent(lab, "upgrade", "h1", 2000))
        for trial, strikes in zip(trials, (1, 2), strict=True):
            assert (trial.lost_as_sender, trial.lost_as_receiver, trial.new_verdicts) == (0, 0, [])
            assert (trial.new_code, trial.kept_path, trial.strikes) == (True, True, (strikes,) * 2)

        changed = "\n".join(snapshot.settings(lab, "h0") - before)
        for sign in (
            "proto 82",
            "PERMANENT",
            "keep_addr_on_down: 1",
            "clsact",
            "xdp",
            "rg_deliver",
        ):
            assert sign in changed
        on_host(lab, "h1", "sh", "-c", "tc filter add dev rail1 ingress prio 9 u32 match u32 0 0")
        with ThreadPoolExecutor() as pool:
            list(pool.map(lambda host: restarts.remove(lab, host), restarts.HOSTS))
        assert snapshot.settings(lab, "h0") ^ before == set()
        [left] = [
            line
            for line in on_host(lab, "h1", "tc", "qdisc").stdout.splitlines()
            if "clsact" in line
        ]
        assert "dev rail1" in left


def test_a_revision_that_git_lacks_is_named(tmp_path):
    with pytest.raises(RailguardError, match="use --installed"):
        restarts.install("no-such-revision", tmp_path)
