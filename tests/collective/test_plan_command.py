"""faultctl plan, on described clusters and on what agents say."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from railguard.cli.main import main
from railguard.collective.described import from_status
from railguard.common.verdict import State

ROOT = Path(__file__).parents[2]
HEAD = 'version = 1\n[[hosts]]\nname = "a"\n'
ONE_RAIL = 'rails = [{ rate = "100mbit" }]\n'


@pytest.fixture
def run(monkeypatch):
    monkeypatch.setattr("signal.signal", lambda *_: None)  # the handlers are pytest's own
    return lambda line, *more: CliRunner().invoke(main, ["plan", *line.split(), *map(str, more)])


@pytest.fixture
def written(tmp_path):
    def write(text):
        (tmp_path / "cluster.toml").write_text(text)
        return tmp_path / "cluster.toml"

    return write


def lines(result):
    assert result.exit_code == 0, result.output
    return [" ".join(line.split()) for line in result.stdout.splitlines()]


def test_a_lost_nic_is_shown_beside_a_ring_and_the_bound(run):
    shown = lines(run("--hosts 8 --rate 400gbit --ranks-per-host 8 --fault h0/rail0=down"))
    assert shown[1] == "h0 8 0% down 100.0% 400 Gbit/s"
    assert "small messages: rail1" in shown
    assert shown[-4:] == [
        "this plan 700 Gbit/s 87.5%",
        "ring 400 Gbit/s 50.0%",
        "bound 700 Gbit/s 87.5%",
        "fault-free 800 Gbit/s 100.0%",
    ]


def test_equal_hosts_of_a_large_cluster_share_a_row(run):
    shown = lines(run("--hosts 1024 --rails 8 --rate 100mbit --fault h7/rail3=50mbit"))
    assert shown[1].startswith("h0..h6, h8..h1023 (1,023 hosts) 1 0.0977% each")
    assert shown[2].startswith("h7 1 ")
    assert "suspect 50 Mbit/s" in shown[2]
    assert shown[3] == ""


def test_crossing_lanes_and_guessed_speeds_are_told(run):
    shown = lines(run("--hosts 3 --fault h0/rail0=down --fault h1/rail1=degraded"))
    assert "lane crossing:0: rail1 on h0; rail0 on h1" in shown
    assert "small messages: rail1 on h0; rail0 on h1, h2" in shown
    assert shown[-1] == "note: no rail's speed is known; 100 Gbit/s is assumed"


def test_one_host_has_no_figures(run):
    assert lines(run("--hosts 1 --rate 1gbit"))[-1] == "one host: nothing crosses the network"


def test_a_file_is_read_and_further_faults_go_on_top(run, written):
    path = written(
        'version = 1\nfaults = ["gpu-09/fast=100gbit"]\n'
        '[[hosts]]\nname = "gpu-08"\ncount = 3\nranks = 4\n'
        'rails = [{ name = "fast", rate = "400gbit" }, { state = "degraded" }]\n'
    )
    data = json.loads(run("--json --fault gpu-10/fast=down", path).stdout)
    assert [(each["name"], each["ranks"], list(each["weights"])) for each in data["hosts"]] == [
        ("gpu-08", 4, ["fast"]),
        ("gpu-09", 4, ["fast"]),
        ("gpu-10", 4, ["rail1"]),
    ]
    assert data["cluster"][1]["rails"] == [
        {"name": "fast", "state": "suspect", "speed_mbit": 100_000},
        {"name": "rail1", "state": "degraded", "speed_mbit": None},
    ]
    assert data["ring_mbit"] == 100_000


def test_the_manual_shows_what_the_commands_print(run, monkeypatch):
    monkeypatch.chdir(ROOT)
    examples = (ROOT / "docs/planner.md").read_text().split("```console\n$ faultctl plan")[1:]
    assert examples
    for example in examples:
        command, *shown = example.partition("```")[0].splitlines()
        assert lines(run(command)) == [" ".join(line.split()) for line in shown]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--hosts 0", "0 hosts; use 1 to 16,384"),
        ("--hosts 1000000000", "1,000,000,000 hosts"),
        ("--hosts 2 --rails 17", "17 rails; use 1 to 16"),
        ("--hosts 2 --rails 0", "0 rails"),
        ("--hosts 2 --ranks-per-host 0", "0 ranks"),
        ("--hosts 2 --rate 400", "'400' is not a rate"),
        ("--rate 400gbit", "give --hosts too"),
        ("--hosts 2 some.toml", "a file and --hosts each name a cluster"),
        ("--hosts 2 --fault h0/rail0", "write h0/rail0=down"),
        ("--hosts 2 --fault h2/rail0=down", "no host 'h2'; the hosts run from h0 to h1"),
        ("--hosts 2 --fault h0/rail2=down", "no rail 'rail2'; use rail0, rail1"),
        ("--hosts 2 --fault h0/rail0=dead", "'dead' is not a state"),
        ("--hosts 2 --fault h0/rail0=0gbit", "from 1mbit to 100000gbit"),
    ],
)
def test_wrong_usage_is_explained(run, line, message):
    result = run(line)
    assert result.exit_code == 2
    assert message in result.stderr


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "version: missing"),
        ("version = 2\nnodes = 3", "reads only version 1"),
        ("version = 1", "hosts: there are none"),
        ("version = ", "not valid TOML"),
        (HEAD, "hosts[0].rails: 0 are listed"),
        (HEAD + ONE_RAIL + "rank = 2", "hosts[0].rank: unknown key; did you mean ranks?"),
        (HEAD + ONE_RAIL + "count = 16385", "count: 16385 is out of range"),
        (HEAD + ONE_RAIL + '[[hosts]]\nname = "b"\ncount = 16384\n' + ONE_RAIL, "more than 16,384"),
        (HEAD + ONE_RAIL + '[[hosts]]\nname = "a"\n' + ONE_RAIL, "there is already a host a"),
        (HEAD + 'rails = [{}, { name = "rail0" }]', "rails[1].name: this host already has"),
        (HEAD + 'rails = [{ state = "up" }]', "rails[0].state: 'up' is not one of"),
        (HEAD + "rails = [{ rate = 400 }]", "rails[0].rate: expected a quoted string"),
        ('faults = ["b/rail0=down"]\n' + HEAD + ONE_RAIL, "there is no host 'b'"),
        (HEAD + 'rails = [{ state = "down" }]', "no rail is left on a"),
    ],
)
def test_a_bad_file_is_explained(run, written, text, message):
    result = run("", written(text))
    assert result.exit_code == 1
    assert message in result.stderr


def test_without_an_agent_the_other_sources_are_suggested(run, tmp_path):
    result = run("--socket", tmp_path / "none.sock")
    assert result.exit_code == 1
    assert "describe a cluster with --hosts" in result.stderr


def test_a_host_is_believed_before_its_peers_and_a_peer_that_hears_it_before_others():
    def rails(state):
        return [{"name": "rail0", "state": state, "speed_mbit": 100}]

    def peer(name, state, heard=True):
        return {"name": name, "heard": heard, "rails": rails(state)}

    hosts = from_status(
        [
            {"host": "h10", "rails": rails("suspect"), "peers": [peer("h3", "degraded")]},
            {
                "host": "h2",
                "rails": rails("healthy"),
                "peers": [peer("h10", "healthy"), peer("h3", "unknown", heard=False)],
            },
        ]
    )
    assert [(each.name, each.rails[0].state) for each in hosts] == [
        ("h2", State.HEALTHY),
        ("h3", State.DEGRADED),
        ("h10", State.SUSPECT),
    ]


def test_only_this_command_loads_the_planner_and_it_never_loads_torch():
    script = (
        "import sys; from railguard.cli.main import main\n"
        "assert 'railguard.collective' not in sys.modules\n"
        "main(['plan', '--hosts', '2'], standalone_mode=False)\n"
        "assert 'railguard.collective.planner' in sys.modules\n"
        "assert not {'torch', 'scipy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, stdout=subprocess.DEVNULL)
