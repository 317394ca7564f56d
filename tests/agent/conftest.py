import os
import subprocess

import pytest
from pyroute2 import netns

from railguard.switchsim import namespaces
from support.labs import unique_name


@pytest.fixture
def ip():
    """Runs lines of iproute2 in a new namespace, in which the test runs too."""

    def run(*lines):
        batch = os.fsencode("\n".join(lines))
        return subprocess.check_output(["ip", "-json", "-batch", "-"], input=batch)

    name = unique_name("tables")
    namespaces.create(name)
    try:
        with namespaces.inside(name):
            yield run
    finally:
        netns.remove(name)
