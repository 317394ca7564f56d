"""Importing the package, in fresh interpreters."""

import os
import subprocess
import sys

import pytest

JOB = """
dist.init_process_group("railguard", store=dist.HashStore(), rank=0, world_size=1)
tensor = torch.ones(100_000)
dist.all_reduce(tensor, dist.ReduceOp.AVG)
print(dist.get_backend(), tensor.sum().item(), type(dist.__loader__).__name__)
"""


def python(script):
    environment = os.environ | {"RAILGUARD_SOCKET": "/nowhere", "RAILGUARD_CONFIG": "/nowhere"}
    environment["GLOO_SOCKET_IFNAME"] = "lo"
    command = [sys.executable, "-P", "-c", script]
    return subprocess.check_output(command, text=True, env=environment, timeout=120).strip()


@pytest.mark.parametrize("order", [1, -1])
def test_the_backend_is_there_whichever_is_imported_first(order):
    imports = ["import railguard.collective", "import torch, torch.distributed as dist"][::order]
    assert python("\n".join(imports) + JOB) == "railguard 100000.0 SourceFileLoader"


def test_planning_needs_no_torch():
    script = """
import sys
from railguard.collective import Host, Rail, make_plan
plan = make_plan([Host(name, (Rail("rail0", speed_mbit=100),)) for name in "ab"])
print(plan.predicted_mbit, "torch" in sys.modules)
"""
    assert python(script) == "100.0 False"
