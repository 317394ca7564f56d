"""The gNMI client over TLS on loopback, against the lab's server and some that misbehave."""

import asyncio
import contextlib
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
from pygnmi.client import gNMIclient, telemetryParser
from pygnmi.spec.v080 import gnmi_pb2

from railguard.common.errors import ConfigError
from railguard.common.files import write_atomically
from railguard.fabric.openconfig import OpenConfig
from railguard.fabric.readings import Link, Neighbour
from railguard.fabric.relay import store, subscriber
from railguard.fabric.relay.core import Relay
from railguard.fabric.relay.credentials import read_credentials
from railguard.fabric.relay.subscriber import Subscriber
from railguard.switchsim.certificates import Authority
from railguard.switchsim.switch import gnmi
from support.telemetry import MAC, config_of, interface, port

PASSWORD = "correct horse"


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.setattr(subscriber, "FIRST_WAIT_S", 0.01)
    ours, theirs = Authority(tmp_path / "ca.pem"), Authority(tmp_path / "other-ca.pem")
    for name, authority in (("leaf", ours), ("relay", ours), ("stranger", theirs)):
        authority.issue(name, tmp_path / f"{name}.pem", tmp_path / f"{name}.key")
    ours.issue("leaf", tmp_path / "expired.pem", tmp_path / "expired.key", days=-1)
    write_atomically(tmp_path / "password", f"{PASSWORD}\r\n")
    write_atomically(tmp_path / "wrong", "battery staple")
    return tmp_path


def lab_target():
    return gnmi.Target(lambda: [port("Et1/1", frames=900, errors=4)], "user", PASSWORD)


@contextlib.contextmanager
def serving(files, target=None, identity="leaf", number=0):
    pair = files / f"{identity}.pem", files / f"{identity}.key"
    server, number = gnmi.serve(
        target or lab_target(), f"127.0.0.1:{number}", *pair, files / "ca.pem"
    )
    try:
        yield number
    finally:
        server.stop(0).wait()


def settings(files, number, **changes):
    keys = {"ca_file": "ca.pem", "cert_file": "relay.pem", "cert_key_file": "relay.key"}
    keys |= {"password_file": "password", "server_name": "leaf", "username": "user"}
    keys |= {"address": f"127.0.0.1:{number}", "interval": "100ms", **changes}
    keys = {
        key: str(files / each) if "_file" in key else each for key, each in keys.items() if each
    }
    return config_of(files, switches=[{"name": "leaf", "gnmi": keys}]).switches[0].gnmi


def follow(config, *steps):
    """Each step is called with the client and what it has delivered, until it returns true."""

    async def run():
        delivered = []
        client = Subscriber("leaf", config, delivered.append)
        async with asyncio.timeout(30), asyncio.TaskGroup() as group:
            task = group.create_task(client.run_forever())
            for step in steps:
                while not step(client, delivered):
                    await asyncio.sleep(0.005)
            task.cancel()
        return client, delivered

    return asyncio.run(run())


@pytest.mark.parametrize("encoding", ["proto", "json_ietf", "json"])
def test_a_subscription_brings_ports_and_neighbours(files, encoding):
    with serving(files) as number:
        client, delivered = follow(
            settings(files, number, encoding=encoding), lambda _, got: got[6:]
        )
    model = OpenConfig()
    state, counters, *_ = (model.take(0, each).readings.get("Et1/1") for each in delivered)
    assert (state.link, counters.packets, counters.crc_errors) == (Link.UP, 900, 4)
    assert model.neighbours(0) == {"Et1/1": [Neighbour("h0", MAC, "eth2")]}
    assert client.failures == 0


@pytest.mark.parametrize(
    ("identity", "changes", "words"),
    [
        ("leaf", {"password_file": "wrong"}, "it refused the login"),
        ("leaf", {"ca_file": "other-ca.pem"}, "ca_file did not sign it"),
        ("expired", {}, "its certificate has expired"),
        ("leaf", {"server_name": "spine"}, "its certificate is for another name"),
        ("leaf", {"server_name": None}, "its certificate is for another name"),
        ("leaf", {"cert_file": None, "cert_key_file": None}, "check cert_file"),
        ("leaf", {"cert_file": "stranger.pem", "cert_key_file": "stranger.key"}, "check cert_file"),
    ],
)
def test_wrong_credentials_are_named_once(files, caplog, identity, changes, words):
    with serving(files, identity=identity) as number:
        _, delivered = follow(
            settings(files, number, **changes),
            lambda client, _: client.failures > 2 and words in client.problem,
        )
    assert caplog.text.count(words) == 1
    assert not delivered
    assert PASSWORD not in caplog.text
    assert "staple" not in caplog.text


def test_it_returns_after_a_restart_and_takes_up_a_new_password(files):
    with contextlib.ExitStack() as servers:
        number = servers.enter_context(serving(files))
        changed = gnmi.Target(lambda: [port("new")], "user", "battery staple")
        client, _ = follow(
            settings(files, number),
            lambda _, got: got and not servers.close(),
            lambda client, _: client.problem == "it cannot be reached",
            lambda *_: servers.enter_context(serving(files, changed, number=number)),
            lambda client, _: "login" in client.problem,
            lambda *_: (files / "wrong").replace(files / "password"),
            lambda _, got: "new" in OpenConfig().take(0, got[-1]).readings,
        )
    assert client.problem is None


class Odd(gnmi.Target):
    def __init__(self, behave):
        self.Subscribe = lambda requests, context: next(requests) and behave(context)


def test_a_message_that_does_not_parse_is_skipped_and_silence_ends_the_stream(files, monkeypatch):
    good = gnmi_pb2.SubscribeResponse(update=interface("a")).SerializeToString()
    ended = threading.Event()

    def behave(context):
        context.add_callback(ended.set)
        yield from (b"\x0a\xff", good)
        ended.wait(30)

    monkeypatch.setattr(subscriber, "LEAST_PATIENCE_S", 1)
    monkeypatch.setattr(gnmi.gnmi_pb2_grpc, "add_gNMIServicer_to_server", _unserialized)
    with serving(files, Odd(behave)) as number:
        client, delivered = follow(
            settings(files, number), lambda client, got: got and client.problem
        )
    assert delivered == [None, interface("a")]
    assert client.problem == "it has sent no update for 1s"


def _unserialized(target, server):
    methods = {"Subscribe": grpc.stream_stream_rpc_method_handler(target.Subscribe)}
    server.add_generic_rpc_handlers([grpc.method_handlers_generic_handler("gnmi.gNMI", methods)])


def test_a_switchs_words_reach_the_log_without_the_password_or_control_characters(files, caplog):
    def behave(context):
        context.abort(grpc.StatusCode.INVALID_ARGUMENT, f"no such path\n\x1b for {PASSWORD}")

    with serving(files, Odd(behave)) as number:
        follow(settings(files, number), lambda client, _: client.problem)
    assert caplog.messages[0].endswith(r"(INVALID_ARGUMENT: 'no such path\n\x1b for ...')")


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"ca_file": "absent"}, "cannot read .*absent: No such file"),
        ({"ca_file": "."}, "is not a file"),
        ({"cert_key_file": "leaf.key"}, "are not a certificate and its key"),
        ({"password_file": "relay.key"}, "must hold one line"),
        ({"password_file": "relay.toml"}, "is open to other users"),
    ],
)
def test_a_file_that_cannot_serve_is_named(files, changes, words):
    with pytest.raises(ConfigError, match=words):
        read_credentials(settings(files, 1, **changes))


def test_secrets_are_left_out_of_a_traceback(files):
    text = repr(read_credentials(settings(files, 1)))
    assert PASSWORD not in text
    assert "PRIVATE" not in text


def test_pygnmis_own_client_reads_the_labs_server(files):
    paths = {"path_root": "ca.pem", "path_cert": "relay.pem", "path_key": "relay.key"}
    paths = {key: str(files / name) for key, name in paths.items()}
    wanted = {"mode": "once", "subscription": [{"path": "/interfaces/interface/state/counters"}]}
    with (
        serving(files) as number,
        gNMIclient(
            ("127.0.0.1", number), "user", PASSWORD, override="leaf", gnmi_timeout=30, **paths
        ) as client,
    ):
        told, synchronised = map(telemetryParser, client.subscribe(wanted))
    assert told["update"]["prefix"] == "interfaces/interface[name=Et1/1]/state/counters"
    values = {each["path"]: each["val"] for each in told["update"]["update"]}
    assert (values["in-pkts"], values["in-fcs-errors"]) == (900, 4)
    assert synchronised == {"sync_response": True}


def test_a_corrupting_port_is_found_through_a_server_that_is_not_ours(files):
    script = Path(__file__).parents[1] / "support/foreign_gnmi.py"
    command = [sys.executable, "-P", script, files / "leaf.pem", files / "leaf.key"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        # It takes no wildcard for a key.
        config = settings(files, int(server.stdout.readline()), paths=["/interfaces", "/lldp"])
        _, delivered = follow(config, lambda _, got: got[2:])
    relay = Relay(config_of(files), *store.load(files / "relay.json", ["leaf"]))
    for each in delivered:
        relay.on_notification(0, "leaf", each)
    relay.on_due(0)
    assert list(relay.survey.faults) == [("leaf", "Et1/1", "h1/eth2", "gnmi", "degraded")]


def test_a_switch_without_tls_is_never_sent_the_password(files):
    server = grpc.server(ThreadPoolExecutor(1))
    calls = []
    _unserialized(Odd(calls.append), server)
    number = server.add_insecure_port("127.0.0.1:0")
    server.start()
    try:
        client, _ = follow(settings(files, number), lambda client, _: client.problem)
    finally:
        server.stop(0).wait()
    assert (client.problem, calls) == ("it does not speak TLS on this port", [])
