import collections
import runpy
from pathlib import Path

import numpy as np
import onnx
import pytest

import graphkit as gk
from benchmarks.workloads import workload
from tests.support import ROOT, assert_close, run_onnxruntime, run_stages


@pytest.fixture
def saved_by(tmp_path, monkeypatch):
    """Runs an example, and gives the path of the valid model that it saved."""
    monkeypatch.syspath_prepend(ROOT / "examples")

    def run(name):
        path = tmp_path / f"{name}.onnx"
        runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"](path)
        onnx.checker.check_model(path, full_check=True)
        return path

    return run


def test_fuse_layernorm_gelu(saved_by):
    path, (original, feeds) = saved_by("fuse_layernorm_gelu"), workload("minilm")
    counts = collections.Counter(node.op_type for node in gk.load(path).graph.nodes)
    assert [counts[op] for op in ("LayerNormalization", "Gelu", "Pow", "Erf")] == [13, 6, 0, 0]
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(original, feeds))


def test_extract_layer(saved_by):
    path, (original, feeds) = saved_by("extract_layer"), workload("minilm")
    whole = gk.load(original)
    in_scope = [node.name for node in whole.graph.find(name="/encoder/layer.1/*")]
    assert [node.name for node in gk.load(path).graph.nodes] == in_scope
    layers = [f"/encoder/layer.{index}/output/LayerNorm/Add_1_output_0" for index in (0, 1)]
    whole.graph.set_outputs(["/Mul_output_0", *layers])
    mask, hidden, expected = run_onnxruntime(whole, feeds).values()
    assert_close(run_onnxruntime(path, {"hidden": hidden, "mask": mask}), {"next_hidden": expected})


def test_add_preprocessing(saved_by):
    path, (original, feeds) = saved_by("add_preprocessing"), workload("squeezenet")
    assert gk.load(original).opset < gk.load(path).opset
    image = np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8)
    pixels = (image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    batch = pixels.transpose(2, 0, 1)[None].astype(np.float32)
    expected = run_onnxruntime(original, dict.fromkeys(feeds, batch))
    assert_close(run_onnxruntime(path, {"image": image}), expected)
    (scores,) = run_onnxruntime(path, {"image": image[:100, :150].copy()}).values()
    assert scores.size == 1000


def test_swap_weights(saved_by):
    path, (original, feeds) = saved_by("swap_weights"), workload("minilm")
    expected = gk.load(original)
    for name, array in expected.weights.items():
        if name.startswith(("encoder.", "onnx::MatMul")):
            expected.weights[name] = 1.05 * array
    assert_close(run_onnxruntime(path, feeds), run_onnxruntime(expected, feeds), 0)


def test_split_stages(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    paths = runpy.run_path(str(ROOT / "examples" / "split_stages.py"))["main"](tmp_path)
    original, feeds = workload("minilm")
    for path in paths:
        onnx.checker.check_model(path, full_check=True)
    assert sum(path.stat().st_size for path in paths) < 1.01 * Path(original).stat().st_size
    assert_close(run_stages(paths, feeds), run_onnxruntime(original, feeds))
