import os

import pytest

from graphkit.providers.opencl import devices


@pytest.fixture(autouse=True)
def device():
    """A working device. Without one the test is skipped, except in CI, where it fails."""
    working = [info for info in devices() if info.works]
    if not working:
        refuse = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
        refuse("No OpenCL device works.")
    return working[0]


@pytest.fixture(params=["cpu", "gpu"])
def family(request, monkeypatch):
    """Runs a test with each family of kernels, whatever the device."""
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", request.param)
    return request.param
