"""The zoo's neural networks, held to ONNX Runtime. test_decoders.py has those in packed weights."""

import functools

import numpy as np
import onnx
import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close, placed_on, run_onnxruntime

PLAIN = [
    "distilbert", "distilbert-legacy", "dinov2", "mobilenet", "swin-legacy", "mobilevit-legacy",
    "mobilevit", "mobilevit-320", "smollm", "silero", "mobilenet-dynamic", "mobilenet-qdq",
]  # fmt: skip
FUSED = [
    "minilm-fused", "minilm-fused-int8", "minilm-resaved", "mobilenet-resaved",
    "mobilenet-qoperator",
]  # fmt: skip
QUANTIZED_ACTIVATIONS = ("int8", "dynamic", "qdq", "qoperator")


def tolerance(name):
    return 6e-2 if name.endswith(QUANTIZED_ACTIVATIONS) else 2e-4


@functools.lru_cache(maxsize=1)
def expected(name):
    return run_onnxruntime(*zoo.model(name))


def loaded(name):
    path, feeds = zoo.model(name)
    return gk.load(path), feeds


@pytest.mark.parametrize("providers", [["numpy"], ["opencl", "numpy"]], ids=["numpy", "opencl"])
@pytest.mark.parametrize("name", FUSED + PLAIN)
def test_runs(name, providers):
    model, feeds = loaded(name)
    session = model.into_session(providers=providers)
    assert_close(session.run(feeds), expected(name), tolerance(name))
    assert ("opencl" in placed_on(session)) == ("opencl" in providers)


@pytest.mark.parametrize("name", FUSED + PLAIN)
def test_to_standard(name, tmp_path):
    (model, feeds), path = loaded(name), tmp_path / "model.onnx"
    model.to_standard().save(path)
    assert all(node.schema.is_standard for node in model.graph.all_nodes())
    onnx.checker.check_model(path, full_check=True)
    before = sum(file.stat().st_size for file in zoo.model(name)[0].parent.glob("model.onnx*"))
    assert path.stat().st_size < 1.05 * before
    assert_close(run_onnxruntime(path, feeds), expected(name), tolerance(name))


@pytest.mark.parametrize("name", FUSED)
def test_sizes_are_stated(name):
    proto = onnx.load(zoo.model(name)[0])
    del proto.graph.value_info[:]
    nodes = gk.load(proto).graph.nodes
    shapes = [value.shape for node in nodes for value in node.outputs if value is not None]
    assert np.mean([shape is not None and None not in shape for shape in shapes]) >= 0.99


@pytest.mark.parametrize("name", FUSED)
def test_optimize(name):
    model, feeds = loaded(name)
    assert_close(run_onnxruntime(model.optimize(), feeds), expected(name), tolerance(name))


@pytest.mark.parametrize("name", FUSED)
def test_extract(name):
    model, feeds = loaded(name)
    fused = [node for node in model.graph.nodes if node.domain == "com.microsoft"]
    cut = fused[len(fused) // 2].outputs[0].name
    part = model.extract(outputs=[cut])
    given = {value.name: feeds[value.name] for value in part.graph.inputs}
    whole = model.copy()
    whole.graph.output(whole.graph[cut])
    assert_close(run_onnxruntime(part, given), {cut: run_onnxruntime(whole, feeds)[cut]})


@pytest.mark.parametrize("name", FUSED)
def test_summary_counts_the_work_of_the_standard_form(name):
    model, feeds = loaded(name)
    model.set_input_shapes({key: feed.shape for key, feed in feeds.items()})
    flops = model.summary().flops
    assert flops == pytest.approx(model.to_standard().summary().flops, rel=0.1)


@pytest.mark.parametrize("name", ["minilm-fused", "minilm-resaved", "mobilenet-resaved"])
def test_to_float16(name):
    model, feeds = loaded(name)
    before = model.to_proto().ByteSize()
    assert model.to_float16().to_proto().ByteSize() < 0.55 * before
    fused = [node.outputs[0].dtype for node in model.graph.nodes if node.domain]
    assert fused.count(np.float16) > len(fused) / 2
    assert_close(run_onnxruntime(model, feeds), expected(name), 2e-2)
    assert_close(model.into_session(providers=["numpy"]).run(feeds), expected(name), 2e-2)


@pytest.mark.parametrize("name", FUSED)
def test_set_batch(name):
    model, feeds = loaded(name)
    model.set_batch(1).set_batch("N")
    assert all(value.shape[0] == "N" for value in model.graph.outputs)
    pair = {key: np.concatenate([feed, feed]) for key, feed in feeds.items()}
    twice = {key: np.concatenate([result] * 2) for key, result in expected(name).items()}
    assert_close(run_onnxruntime(model, pair), twice, tolerance(name))
