import json
import signal
import tomllib

import tomli_w

from railguard.agent.recording.replay import Replay
from railguard.switchsim.faults import Fault, Kind
from railguard.switchsim.traffic import Stream, StreamSpec
from support.labs import faultctl, make_lab, wait_for, wait_for_rail

DECISIONS = "verdict", "failover", "failback", "detour", "hold"
STAMPS = "seq", "time", "monotonic_ns"


def decisions(events):
    return [
        {key: value for key, value in event.items() if key not in STAMPS}
        for event in events
        if event["event"] in DECISIONS
    ]


def test_a_replay_equals_the_journal_even_after_kill_9(tmp_path):
    path = tmp_path / "evidence.gz"
    with make_lab(agents=False) as lab:
        name, config = lab.layout.name, lab.layout.file("h0", "agent.toml")
        settings = tomllib.loads(config.read_text()) | {"recording": {"path": str(path)}}
        config.write_text(tomli_w.dumps(settings))
        for host in lab.topology.host_names:
            lab.start_agent(host)
        lab.wait_until_ready()

        with Stream(lab, StreamSpec(rate=5000, duration_ns=60 * 10**9)):
            lab.inject(Fault("h0/rail0", Kind.LOSS, "5%"))
            wait_for_rail(lab, "h0/rail0", state="degraded")
        lab.inject(Fault("h1/rail1", Kind.BLACKHOLE))
        wait_for_rail(lab, "h1/rail1", state="down")
        lab.inject(Fault("h0/rail0", Kind.BLACKHOLE))
        wait_for_rail(lab, "h0/rail0", state="down")
        journal = wait_for(
            lambda: (
                (events := decisions(lab.agent("h0").events())) == decisions(Replay(path))
                and events
            ),
            "the replay to equal the journal",
        )
        lab.stop("h0", signal.SIGKILL)
    result = faultctl(name, "replay", path, "--json")
    assert result.returncode == 0, result.stderr
    assert decisions(map(json.loads, result.stdout.splitlines()))[: len(journal)] == journal
    seen = {(event.get("rail"), event.get("state")) for event in journal}
    assert {("rail0", "degraded"), ("rail0", "down"), ("h1/rail1", "down")} <= seen
