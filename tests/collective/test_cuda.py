"""CUDA tensors, with two ranks on this machine's loopback and one GPU."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="this host has no CUDA GPU")


@pytest.mark.parametrize("mode", ["staged", "nccl"])
@pytest.mark.parametrize("check", ["collectives", "streams", "training"])
def test_cuda_tensors(mode, check, tmp_path):
    environment = os.environ | {
        "RAILGUARD_CUDA": mode,
        "PYTHONPATH": os.pathsep.join([str(Path(__file__).parents[1]), *sys.path]),
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "NCCL_IB_DISABLE": "1",
    }
    ranks = [
        subprocess.Popen(
            [sys.executable, "-m", "support.cuda", check, str(rank), tmp_path / "store"],
            # NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
            env=environment | {"NCCL_HOSTID": f"host{rank}"},
        )
        for rank in range(2)
    ]
    try:
        assert [rank.wait(120) for rank in ranks] == [0, 0]
    finally:
        for rank in ranks:
            rank.kill()
