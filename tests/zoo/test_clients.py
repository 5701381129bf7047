"""Programs that we did not write run unchanged after `graphkit.ort.install()`."""

import subprocess
import sys

import numpy as np
import pytest

from tests.support import ROOT, assert_close


@pytest.mark.parametrize("name", ["magika", "fastembed", "silero_vad", "piper_tts"])
def test_a_client_gives_onnx_runtimes_results(name, tmp_path):
    def results(runtime):
        path = tmp_path / f"{runtime}.npz"
        command = [sys.executable, "-m", "tests.zoo.clients", name, runtime, path]
        subprocess.run(command, cwd=ROOT, check=True)
        return dict(np.load(path))

    assert_close(results("graphkit"), results("onnxruntime"), 2e-4)
