import numpy as np
import pytest

from tests.opencl.support import require_float64, use_kernels
from tests.support import require_opencl


@pytest.fixture(autouse=True)
def _working_device(request):
    require_opencl()
    parameters = request.node.callspec.params if hasattr(request.node, "callspec") else {}
    if parameters.get("dtype") in ("float64", np.float64):
        require_float64()


@pytest.fixture(params=["cpu", "gpu"])
def family(request, monkeypatch):
    """Runs a test with each family of kernels that suits the device."""
    use_kernels(monkeypatch, request.param)
    return request.param
