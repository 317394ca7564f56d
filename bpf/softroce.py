"""The agent's side of bpf/c/softroce.h."""

import ctypes

from railguard.bpf.loader import BpfObject


def hide_local_drops(host_programs: BpfObject) -> None:
    host_programs.map(".data.softroce").view(ctypes.c_uint64)[0] = 1
