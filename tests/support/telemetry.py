"""Switch telemetry for tests: made up, and from the folder of samples."""

import json
import os
from ipaddress import ip_address
from pathlib import Path

import pytest
import tomli_w
from pygnmi.create_gnmi_path import gnmi_path_generator
from pygnmi.spec.v080 import gnmi_pb2

from railguard.fabric.relay.config import read_config
from railguard.switchsim.switch import sflow
from railguard.switchsim.switch.counters import Port

SAMPLES = Path(os.environ.get("RAILGUARD_SAMPLES") or Path(__file__).parents[3] / "shared/samples")
AGENT = ip_address("203.0.113.9")
MAC = "02:00:5e:10:00:01"


def needs_samples(folder):
    absent = not (SAMPLES / folder).is_dir()
    return pytest.mark.skipif(absent, reason=f"no {folder} samples; set RAILGUARD_SAMPLES")


def port(name="swp1", ifindex=3, up=True, frames=0, errors=0, neighbour=("h0", MAC, "eth2")):
    return Port(name, ifindex, True, up, 1, frames, 0, 0, 0, errors, neighbour)


def datagram(poll, *ports, agent=AGENT):
    [data] = sflow.datagrams(agent, poll, 0, ports)
    return data


def typed(value):
    if isinstance(value, dict | list):
        return {"json_ietf_val": json.dumps(value).encode()}
    kinds = {int: "uint_val", str: "string_val", bytes: "json_val", float: "double_val"}
    return {kinds[type(value)]: value}


def notification(prefix, values=(), deleted=()):
    updates = [
        {"path": gnmi_path_generator(path), "val": typed(value)}
        for path, value in dict(values).items()
    ]
    return gnmi_pb2.Notification(
        prefix=gnmi_path_generator(prefix), update=updates, delete=map(gnmi_path_generator, deleted)
    )


def interface(name, packets=0, errors=0, status="UP", ifindex=3):
    values = {"counters/in-pkts": packets, "counters/in-fcs-errors": errors}
    values |= {"oper-status": status, "ifindex": ifindex}
    return notification(f"/interfaces/interface[name={name}]/state", values)


def neighbour(name, system, port_id, description="", key="1"):
    values = {"system-name": system, "port-id": port_id, "port-description": description}
    where = f"/lldp/interfaces/interface[name={name}]/neighbors/neighbor[id={key}]/state"
    return notification(where, values)


def config_of(folder, **keys):
    hosts = [{"name": f"h{each}", "addresses": [f"192.0.2.{each + 1}"]} for each in range(3)]
    usual = {
        "version": 1,
        "gnmi": {"ca_file": "/ca.pem", "interval": "1s"},
        "hosts": hosts,
        "switches": [{"name": "leaf", "gnmi": {"address": "leaf.invalid:9339"}}],
    }
    (folder / "relay.toml").write_text(tomli_w.dumps(usual | keys))
    return read_config(folder / "relay.toml")
