import os
import runpy
import subprocess
import sys

import pytest

import graphkit as gk
from benchmarks.workloads import tokens
from tests.support import ROOT, assert_close, placed_on, run_onnxruntime

DEMO = ROOT / "examples" / "sentence_embeddings.py"


@pytest.fixture
def demo(monkeypatch):
    monkeypatch.syspath_prepend(DEMO.parent)
    return runpy.run_path(str(DEMO))


def test_the_demo_finds_the_paraphrases(demo, capsys, tmp_path):
    demo["main"](tmp_path / "embedder.onnx")
    lines = capsys.readouterr().out.splitlines()
    assert [line.split(":")[0] for line in lines[:3]] == ["Device", "Time", "Cosine similarities"]
    rows = [[float(word) for word in line.split()[:4]] for line in lines[3:]]
    assert [row.index(sorted(row)[-2]) for row in rows] == [1, 0, 3, 2]
    saved = gk.load(tmp_path / "embedder.onnx").check(portable=True)
    assert run_onnxruntime(saved, tokens(2, 9))["embedding"].shape == (2, 384)


def test_the_edit_matches_onnxruntime_at_any_size(demo, provider):
    model = demo["add_pooling"](gk.load(demo["minilm"]()))
    session, programs = model.into_session(providers=[provider]), set()
    for batch, length in ((2, 17), (1, 128), (3, 5), (1, 1), (4, 70)):
        feeds = tokens(batch, length)
        assert_close(session.run(feeds), run_onnxruntime(model, feeds))
        assert placed_on(session) == {provider}
        if provider == "opencl":
            programs.add(session._providers.opencl()._device.programs_built)
    assert len(programs) <= 1


def test_offline_the_demo_runs_a_small_network(tmp_path):
    environment = os.environ | {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = subprocess.run([sys.executable, DEMO], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert "offline" in done.stdout
    assert "Predicted classes" in done.stdout
