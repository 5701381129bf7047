"""graphkit's pytest plugin: the fixtures `gk_provider` and `gk_snapshot`.

pytest loads it for every project in the environment, so it lives outside the package and imports
graphkit only when a test uses a fixture.
"""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from graphkit import Model

_PROVIDERS = ("numpy", "opencl")
_LONGEST_NAME = 100


def pytest_addoption(parser: pytest.Parser) -> None:
    """Add graphkit's options."""
    group = parser.getgroup("graphkit")
    group.addoption(
        "--gk-provider",
        action="append",
        choices=(*_PROVIDERS, "reference"),
        help="a provider for the gk_provider fixture, in place of numpy and opencl; repeatable",
    )
    group.addoption(
        "--gk-update-snapshots",
        action="store_true",
        help="write the files that the gk_snapshot fixture compares with",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    """Repeat a test that uses `gk_provider`, unless it lists the providers itself."""
    if "gk_provider" not in metafunc.fixturenames:
        return
    marks = metafunc.definition.iter_markers("parametrize")
    if not any("gk_provider" in str(mark.args[:1] or mark.kwargs) for mark in marks):
        providers = metafunc.config.getoption("gk_provider") or _PROVIDERS
        metafunc.parametrize("gk_provider", list(dict.fromkeys(providers)), indirect=True)


@pytest.fixture
def gk_provider(request: pytest.FixtureRequest) -> str:
    """Runs a test once on each provider, whose name it gives.

    Without an OpenCL device that run is skipped, or fails if CI is set or it was asked for.
    """
    import graphkit

    if request.param == "opencl" and not any(device.works for device in graphkit.devices()):
        in_ci = os.environ.get("CI", "").lower() not in ("", "0", "false")
        if in_ci or request.config.getoption("gk_provider"):
            pytest.fail("No OpenCL device works. To do without, pass --gk-provider=numpy.")
        pytest.skip("no OpenCL device works")
    return str(request.param)


@pytest.fixture
def gk_snapshot(request: pytest.FixtureRequest) -> Callable[..., None]:
    """`gk_snapshot(model)` compares a model's text with `snapshots/<module>/<test>.txt`.

    It takes `stable=True`, as `assert_matches_snapshot` does.
    """
    from graphkit.testing import assert_matches_snapshot

    folder = request.path.parent / "snapshots" / request.path.stem
    stem = _file_name(request.node.nodeid.partition("::")[2])
    calls = 0

    def check(actual: Model | str, *, stable: bool = False) -> None:
        __tracebackhide__ = True
        nonlocal calls
        calls += 1
        path = folder / (f"{stem}.txt" if calls == 1 else f"{stem}.{calls}.txt")
        update = request.config.getoption("gk_update_snapshots")
        assert_matches_snapshot(actual, path, update, stable=stable)

    return check


def _file_name(test: str) -> str:
    """A name that any file system takes, and that no other test shares."""
    readable = test.replace("::", ".")
    safe = re.sub(r"[^\w.\[\]-]", "_", readable, flags=re.ASCII)[:_LONGEST_NAME]
    return safe if safe == readable else f"{safe}-{hashlib.sha256(test.encode()).hexdigest()[:8]}"
