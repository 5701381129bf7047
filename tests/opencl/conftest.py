import pytest

from tests.support import require_opencl


@pytest.fixture(autouse=True)
def _working_device():
    require_opencl()


@pytest.fixture(params=["cpu", "gpu"])
def family(request, monkeypatch):
    """Runs a test with each family of kernels, whatever the device."""
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", request.param)
    return request.param
