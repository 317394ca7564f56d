import json
from pathlib import Path

import pytest

from railguard.agent import store
from railguard.agent.host.ledger import Ledger
from railguard.agent.host.routes import Route
from railguard.agent.journal import Journal
from railguard.common.errors import RailguardError

STATE_VERSION_1 = {
    "version": 1,
    "epoch": 2**62,
    "rails": {
        "rail0": {
            "state": "down",
            "direction": "tx",
            "cause": "silence",
            "evidence": ["7 probes unanswered"],
            "strikes": 3,
            "relapses": 1,
            "changed_unix_ns": 1_700_000_000 * 10**9,
            "port": [4, 2],
        }
    },
    "peers": {"h1": "011413020401030000000700030272300504c0000202"},
}


def test_a_version_1_state_file_opens(tmp_path):
    (tmp_path / "state.json").write_text(json.dumps(STATE_VERSION_1))
    epoch, memory = store.load(tmp_path / "state.json")
    history = memory.histories["rail0"]
    assert (epoch, history.verdict.gist, history.strikes) == (
        2**62 + 1,
        ("down", "tx", "silence"),
        3,
    )
    assert (memory.ports, memory.peers["h1"].rails[0].name) == ({"rail0": (4, 2)}, "r0")


@pytest.mark.parametrize(
    "text",
    [
        "",
        "{",
        "[]",
        '{"version": 2}',
        '{"version": 1}',
        json.dumps(STATE_VERSION_1 | {"peers": {"h1": "01"}}),
    ],
)
def test_a_state_file_that_cannot_be_used_is_refused_and_kept(tmp_path, text):
    path = tmp_path / "state.json"
    path.write_text(text)
    with pytest.raises(RailguardError, match="aside to start afresh"):
        store.load(path)
    assert path.read_text() == text


def test_a_version_1_ledger_and_journal_open(tmp_path):
    route = {
        "interface": "eth0",
        "family": 0,
        "table": 254,
        "destination": "0.0.0.0/0",
        "priority": 0,
        "gateway": "192.0.2.1",
        "protocol": 4,
        "source": None,
        "onlink": False,
        "metrics": [["mtu", 1400]],
    }
    changes = {
        "neighbours": {"eth0 192.0.2.1": "020000000001"},
        "theirs": [],
        "sysctls": {"/proc/sys/net/ipv6/conf/eth0/keep_addr_on_down": "0"},
        "mtus": {"eth0": 1500},
    }
    boot_id = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    (tmp_path / "ledger.json").write_text(
        json.dumps({"version": 1, "boot_id": boot_id, "routes": [route], **changes})
    )
    assert Ledger.load(tmp_path / "ledger.json") == Ledger(
        [Route(**route | {"metrics": (("mtu", 1400),)})], **changes
    )

    (tmp_path / "journal.jsonl").write_text('{"version": 1}\n{"seq": 7, "event": "start"}\n')
    assert Journal(tmp_path / "journal.jsonl", 10).after(0) == [{"seq": 7, "event": "start"}]


def test_the_ledger_lasts_until_a_reboot(tmp_path):
    path = tmp_path / "ledger.json"
    ledger = Ledger(
        [Route("eth0", 0, 254, "0.0.0.0/0", 0, "192.0.2.1", 4, metrics=(("mtu", 1400),))],
        mtus={"eth0": 1500},
    )
    ledger.save(path)
    assert Ledger.load(path) == ledger
    path.write_text(json.dumps(json.loads(path.read_text()) | {"boot_id": "an earlier one"}))
    assert Ledger.load(path) == Ledger()


def test_the_journal_is_bounded_and_survives_a_crash_in_mid_line(tmp_path):
    path = tmp_path / "journal.jsonl"
    journal = Journal(path, limit=10)
    for number in range(95):
        journal.append({"number": number})
        assert len(path.read_text().splitlines()) <= 21
    with path.open("a") as file:
        file.write('{"seq": 96, "num')
    Journal(path, limit=10).append({"number": "after"})
    events = Journal(path, limit=10).after(0)
    assert [event["seq"] for event in events] == list(range(87, 97))
    assert journal.after(93) == [{"seq": 94, "number": 93}, {"seq": 95, "number": 94}]


def test_a_disk_that_fails_costs_no_event(tmp_path, caplog):
    path = tmp_path / "gone/journal.jsonl"
    journal = Journal(path, limit=10)
    journal.append({})
    journal.append({})
    assert len(caplog.records) == 1
    path.parent.mkdir()
    journal.append({})
    assert len(Journal(path, limit=10).after(0)) == 3
