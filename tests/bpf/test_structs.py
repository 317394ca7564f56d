"""Python's view of the shared structures, against what the compiler laid out."""

import ctypes
import json
import re
import subprocess

import pytest

from railguard.bpf import structs
from railguard.bpf.loader import OBJECTS


@pytest.fixture(scope="module")
def btf():
    types = {}
    for path in OBJECTS.glob("*.bpf.o"):
        dump = subprocess.run(
            ["bpftool", "-j", "btf", "dump", "file", path], capture_output=True, check=True
        )
        types |= {each["name"]: each for each in json.loads(dump.stdout)["types"]}
    return types


STRUCTURES = [
    each
    for each in vars(structs).values()
    if isinstance(each, type) and issubclass(each, ctypes.Structure)
]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_fields_lie_where_the_compiler_put_them(btf, structure):
    compiled = btf["rg" + re.sub("([A-Z])", r"_\1", structure.__name__).lower()]
    assert ctypes.sizeof(structure) == compiled["size"]
    assert {name: getattr(structure, name).offset * 8 for name, _ in structure._fields_} == {
        member["name"]: member["bits_offset"] for member in compiled["members"]
    }


@pytest.mark.parametrize(
    ("enum", "prefix"),
    [
        (structs.Reason, "RG_REASON_"),
        (structs.Signal, "RG_SIGNAL_"),
        (structs.Asker, "RG_ASKER_"),
        (structs.Alarm, "RG_ALARM_"),
        (structs.Kind, "RG_KIND_"),
        (structs.PortFlag, "RG_PORT_"),
    ],
)
def test_enums_have_the_values_that_the_compiler_gives(tmp_path, enum, prefix):
    checks = "".join(f'_Static_assert({prefix}{each.name} == {each.value}, "");\n' for each in enum)
    count = (
        "" if enum is structs.PortFlag else f'_Static_assert({prefix[:-1]}S == {len(enum)}, "");'
    )
    layouts = "".join(f'#include "{each}_layout.h"\n' for each in ("host", "switch"))
    (tmp_path / "check.c").write_text(layouts + checks + count)
    command = ["cc", "-fsyntax-only", "-I", OBJECTS.parent / "c", tmp_path / "check.c"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
