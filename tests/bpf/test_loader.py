import pytest

from railguard.bpf.loader import BpfObject
from railguard.common.errors import UnsupportedHostError


def test_what_the_kernel_refuses_is_explained_in_its_own_words_too():
    with pytest.raises(UnsupportedHostError, match=r"(?s)needs Linux 6\.1.*map 'faults'"):
        BpfObject("injector", {"faults": 0})


def test_a_missing_object_asks_for_a_new_install():
    with pytest.raises(UnsupportedHostError, match="install Railguard again"):
        BpfObject("absent")
