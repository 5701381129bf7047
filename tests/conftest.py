import pytest

from tests.support import require_opencl


@pytest.fixture(params=["numpy", "opencl"])
def provider(request):
    """Runs a test once for each built-in provider, by name."""
    if request.param == "opencl":
        require_opencl()
    return request.param
