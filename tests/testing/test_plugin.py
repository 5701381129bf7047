"""Runs pytest on small projects, with the plugin loaded as its entry point would."""

import subprocess
import sys
import tomllib

import pytest

from tests.support import ROOT, require_opencl

PROVIDERS = """
import numpy as np
from graphkit.testing import single_op

def test_relu(gk_provider):
    session = single_op("Relu", "float[2]").into_session(providers=[gk_provider])
    assert session.run([np.float32([-1, 2])])["y0"].tolist() == [0, 2]
    assert set(session.placement.values()) == {gk_provider}
"""
SNAPSHOTS = """
import pytest
from graphkit.testing import single_op

@pytest.mark.parametrize("text", ["a/b", "a:b"])
def test_two(gk_snapshot, text):
    gk_snapshot(single_op("Relu", "float[2]"))
    gk_snapshot(text)
"""


@pytest.fixture
def arguments(tmp_path, monkeypatch):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    plugin = project["entry-points"]["pytest11"]["graphkit"]
    return ["-v", "-p", plugin, f"--rootdir={tmp_path}", str(tmp_path)]


@pytest.fixture
def run_pytest(arguments, tmp_path, capsys):
    def run(source, *options):
        (tmp_path / "test_inner.py").write_text(source)
        quiet = ["--import-mode=importlib", "--capture=no", "-p", "no:cacheprovider"]
        pytest.main([*arguments, *quiet, *options])
        del sys.modules["test_inner"]
        return capsys.readouterr().out

    return run


def test_the_plugin_imports_nothing_heavy(arguments, tmp_path):
    source = "import sys\ndef test_it(): assert not {'graphkit', 'numpy'} & set(sys.modules)"
    (tmp_path / "test_inner.py").write_text(source)
    subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=ROOT, check=True)


def test_a_test_runs_on_each_provider(run_pytest):
    require_opencl()
    report = run_pytest(PROVIDERS)
    assert "test_relu[numpy] PASSED" in report
    assert "test_relu[opencl] PASSED" in report


@pytest.mark.parametrize(
    ("ci", "outcome"), [("", "1 passed, 1 skipped"), ("true", "1 passed, 1 error")]
)
def test_without_a_device_opencl_is_skipped_except_in_ci(run_pytest, monkeypatch, ci, outcome):
    monkeypatch.setattr("graphkit.devices", list)
    monkeypatch.setenv("CI", ci)
    assert outcome in run_pytest(PROVIDERS)


def test_providers_can_be_chosen(run_pytest):
    report = run_pytest(PROVIDERS, "--gk-provider=reference")
    assert "test_relu[reference] PASSED" in report
    assert "1 passed" in report


def test_snapshots_are_written_on_request_and_then_compared(run_pytest, tmp_path):
    assert "2 passed" in run_pytest(SNAPSHOTS, "--gk-update-snapshots")
    files = sorted((tmp_path / "snapshots" / "test_inner").iterdir())
    assert len(files) == 4
    files[0].write_text("stale\n")
    report = run_pytest(SNAPSHOTS)
    assert "1 failed, 1 passed" in report
    assert "-stale" in report
