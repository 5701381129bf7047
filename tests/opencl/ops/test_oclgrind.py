import subprocess
import sys

import pytest

from tests.support import ROOT, require_program


@pytest.mark.parametrize("kernels", ["avx512", "gpu"])
def test_every_kernel_is_free_of_races_and_stray_accesses(kernels, monkeypatch, tmp_path):
    require_program("oclgrind")
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", kernels)
    log = tmp_path / "faults.txt"
    command = ["oclgrind", "--data-races", "--log", log]
    command += [sys.executable, "-m", "tests.opencl.ops.every_kernel"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stdout.strip()) == (0, "Oclgrind"), done.stderr
    assert log.read_text() == ""
