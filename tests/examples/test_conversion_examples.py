import runpy

import numpy as np
import onnx
import pytest

import graphkit as gk
from benchmarks.workloads import workload
from tests.support import ROOT, assert_close, run_onnxruntime


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs an example, and gives the path of the valid model that it saved, and its result."""
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name, *arguments):
        path = tmp_path / "result.onnx"
        result = runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](path, *arguments)
        onnx.checker.check_model(path, full_check=True)
        return path, result

    return run


@pytest.mark.parametrize("name", ["resnet50", "shufflenet"])
def test_dynamic_batch(run_example, name):
    (path, _), (original, feeds) = run_example("dynamic_batch", name), workload(name)
    ((source, image),) = feeds.items()
    ((output, logits),) = run_onnxruntime(
        path, {source: np.vstack([-image, 2 * image, image])}
    ).items()
    assert logits.shape == (3, 1000)
    assert_close({output: logits[2:]}, run_onnxruntime(original, feeds))


def test_to_float16(run_example):
    path, _ = run_example("to_float16")
    original, feeds = workload("minilm")
    feeds["attention_mask"][:, 100:] = 0
    assert path.stat().st_size < 0.51 * original.stat().st_size
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(original, feeds), 5e-3)


def test_find_broken_node(run_example):
    (path, culprit), (original, feeds) = run_example("find_broken_node"), workload("minilm")
    mended = gk.load(path).graph.find(op="LayerNormalization")[7]
    assert culprit == mended.name
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(original, feeds))


def test_quantize(run_example):
    (path, reports), (original, feeds) = run_example("quantize"), workload("squeezenet")
    first, second = (min(report.snr.values()) for report in reports)
    assert 20 < first < second
    assert path.stat().st_size < 0.7 * original.stat().st_size
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(original, feeds), 0.1)
