import contextlib
import os
from pathlib import Path

import pytest

from railguard.switchsim.layout import ROOT
from railguard.switchsim.namespaces import NETNS_DIR
from support.labs import make_lab


def leftovers():
    """Test labs have this process's id in their names, and so do their processes' arguments."""
    mark = f"-{os.getpid()}"
    found = [path for folder in (NETNS_DIR, ROOT) for path in folder.glob(f"*{mark}*")]
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with contextlib.suppress(OSError):
            if mark in (text := path.read_text()) and "railguard" in text:
                found.append(text)
    return found


@pytest.fixture(scope="module", autouse=True)
def nothing_is_left_behind():
    yield
    assert leftovers() == []


@pytest.fixture(scope="module")
def shared_lab():
    with make_lab(hosts=3) as lab:
        yield lab
