"""Splice's gNMI server over TLS, with one port that corrupts 1%: `foreign_gnmi.py CERT KEY`.

It prints its port, and runs until its input closes. It has its own build of gNMI's protobufs,
which cannot share a process with pygnmi's.
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import count
from pathlib import Path

import grpc
from splice.gnmi_pb2_grpc import add_gNMIServicer_to_server
from splice.gnmi_server import CacheView, GNMIServicer

PORT = "/openconfig-interfaces:interfaces/interface[name=Et1%2F1]/state"
NEIGHBOUR = (
    "/openconfig-lldp:lldp/interfaces/interface[name=Et1%2F1]/neighbors/neighbor[id=7]/state"
)


class Corrupting(CacheView):
    def __init__(self):
        self._polls = count()

    def match_prefix(self, prefix):
        poll = next(self._polls)
        values = {
            f"{PORT}/oper-status": "UP",
            f"{PORT}/counters/in-pkts": poll * 100_000,
            f"{PORT}/counters/in-fcs-errors": str(poll * 1000),
            f"{NEIGHBOUR}/system-name": "h1.example.net",
            f"{NEIGHBOUR}/port-id": "eth2",
        }
        records = {path: {"path": path, "value": value} for path, value in values.items()}
        return CacheView(records, {}).match_prefix(prefix)


if __name__ == "__main__":
    certificate, key = (Path(name).read_bytes() for name in sys.argv[1:])
    server = grpc.server(ThreadPoolExecutor(2))
    add_gNMIServicer_to_server(GNMIServicer(Corrupting()), server)
    port = server.add_secure_port("127.0.0.1:0", grpc.ssl_server_credentials([(key, certificate)]))
    server.start()
    print(port, flush=True)
    sys.stdin.read()
    server.stop(0)
