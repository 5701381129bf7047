import pytest

from tests.support import require_opencl


@pytest.fixture(autouse=True, scope="session")
def _untuned(tmp_path_factory):
    """Keeps a developer's own tuning from reaching the tests."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRAPHKIT_CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(params=["numpy", "opencl"])
def provider(request):
    """Runs a test once for each built-in provider, by name."""
    if request.param == "opencl":
        require_opencl()
    return request.param
