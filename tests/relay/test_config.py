import re
import subprocess
import sys

import pytest

from railguard.bpf.wire.assignments import RailLabel
from railguard.common.errors import ConfigError
from railguard.common.keys import write_new_key
from railguard.common.units import SECOND
from railguard.fabric.relay.config import read_config
from support.labs import DOCS, faultctl
from support.telemetry import config_of

EXAMPLE = DOCS.parent / "deploy/relay.toml"


def test_the_example_means_what_it_says():
    first, second = read_config(EXAMPLE).switches
    assert (str(first.gnmi.address), first.gnmi.interval_ns) == ("leaf1.example.net:9339", 10**10)
    assert (second.sflow.trusted, second.ifindexes) == (False, {3: "swp1", 4: "swp2"})
    assert second.ports["swp2"] == ("gpu2", RailLabel(interface="ens2f0np0"))


def test_a_switch_overrides_the_shared_settings(tmp_path):
    gnmi = {"address": "[2001:db8::1]:57400", "interval": "5s"}
    [switch] = config_of(tmp_path, switches=[{"name": "leaf", "gnmi": gnmi}]).switches
    assert (switch.gnmi.interval_ns, str(switch.gnmi.ca_file)) == (5 * SECOND, "/ca.pem")
    assert str(switch.gnmi.address) == gnmi["address"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("version = 1", "version = 2", "version: 2 is out of range"),
        ("version = 1", 'name = "gpu1"', "name: gpu1 is a host's"),
        ("version = 1", 'listen = ["::"]', "listen: needs one IPv4 address"),
        ("version = 1", 'metrics.listen = "localhost:1"', "metrics.listen: 'localhost'"),
        ("username =", "usernme =", "gnmi.usernme: unknown key; did you mean username"),
        ("username =", "# username =", "gnmi.username: missing"),
        ("username =", 'paths = ["state"]\nusername =', "gnmi.paths: 'state' is not a path"),
        ("password_file =", 'password = "hunter2" #', "did you mean password_file"),
        ("password_file =", 'password_file = "hunter2" #', "is not an absolute path"),
        ("ca_file =", "# ca_file =", "gnmi.ca_file: missing"),
        ('"10s"', '"10ms"', "gnmi.interval: '10ms' is out of range"),
        (".net:9339", ".net", "switches[0].gnmi.address: is not a host and port"),
        ("gnmi.address", "# gnmi.address", "give the switch gnmi.address, sflow.agent, or both"),
        ("gnmi.address", "gnmi.lldp = false\ngnmi.address", "switches[0].ports: missing"),
        ('"192.0.2.6"', '"192.0.2.2"', "the address 192.0.2.2 is used 2 times"),
        ('"leaf2"', '"leaf1"', "the name leaf1 is used 2 times"),
        ("ifindex = 4", "ifindex = 3", "the ifindex 3 is used 2 times"),
        ('host = "gpu2"', 'host = "gpu9"', "ports[1].host: there is no gpu9"),
        ('rail = "rail1"', 'rail = "rail1", mac = "x"', "exactly one of rail, interface and mac"),
        ('rail = "rail1"', 'mac = "02:00"', "is not a MAC address"),
    ],
)
def test_a_mistake_is_named(tmp_path, old, new, message):
    (tmp_path / "relay.toml").write_text(EXAMPLE.read_text().replace(old, new))
    with pytest.raises(ConfigError, match=re.escape(message)) as caught:
        read_config(tmp_path / "relay.toml")
    assert "hunter2" not in str(caught.value)


def test_check_opens_the_files_that_the_config_names(tmp_path):
    write_new_key(tmp_path / "keys.toml")
    gnmi = {"ca_file": str(tmp_path / "keys.toml")}
    config_of(tmp_path, key_file=str(tmp_path / "keys.toml"), gnmi=gnmi)
    result = faultctl("none", "relay", "--check", "--config", tmp_path / "relay.toml")
    assert result.returncode == 1
    assert result.stderr == f"Error: {tmp_path}/keys.toml holds no certificate in PEM form\n"


@pytest.mark.parametrize(
    ("source", "status", "words"),
    [
        ({"gnmi": {"address": "leaf.invalid:1"}}, 1, "pip install '.[relay]'"),
        ({"sflow": {"agent": "203.0.113.9"}}, 0, "is valid"),
    ],
)
def test_only_gnmi_needs_the_extra(tmp_path, source, status, words):
    write_new_key(tmp_path / "keys.toml")
    switch = {"name": "leaf", "ports": [{"name": "1", "host": "h0", "rail": "a"}], **source}
    config_of(tmp_path, key_file=str(tmp_path / "keys.toml"), switches=[switch])
    script = "import sys; sys.modules['grpc'] = None; import railguard.cli.__main__"
    arguments = "relay", "--check", "--config", tmp_path / "relay.toml"
    result = subprocess.run(
        [sys.executable, "-c", script, *arguments], capture_output=True, text=True
    )
    assert result.returncode == status
    assert words in result.stdout + result.stderr
