import pytest

from support.vm.guests import KERNELS, Guest, guest_lab, on_each


@pytest.fixture(scope="module", params=KERNELS)
def kernel(request):
    return request.param


@pytest.fixture(scope="module")
def rdma_guests(kernel):
    """Two, with Soft-RoCE on every rail. A module's tests share them."""
    with guest_lab(kernel, mtu=4400) as (_, guests):  # room to steer over IPv6 too
        on_each(guests, Guest.configure_rails)
        on_each(guests, Guest.add_soft_roce)
        yield guests


@pytest.fixture
def figure(request):
    """Takes a line for the end of the report: see tests/conftest.py."""
    return lambda text: request.node.user_properties.append(("guest", text))
