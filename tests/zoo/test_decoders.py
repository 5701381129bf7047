"""Language models in ONNX Runtime's own operators, held to ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
from benchmarks import zoo
from tests.runtime.test_open_plans import Counted
from tests.support import assert_close, placed_on, run_onnxruntime

# smollm-int4 has accuracy_level=4, at which ONNX Runtime rounds activations to int8.
TOLERANCES = {"minilm-4bit": 2e-4, "smollm-fused": 2e-4, "smollm-int4": 6e-2}
DECODERS = ["smollm-fused", "smollm-int4"]
STEPS = 4


def runner(path):
    session = onnxruntime.InferenceSession(str(path))
    names = [output.name for output in session.get_outputs()]
    return lambda feeds: dict(zip(names, session.run(None, feeds), strict=True))


def assert_runs_alike(name, run):
    path, feeds = zoo.model(name)
    original = runner(path)
    assert_close(run(feeds), original(feeds), TOLERANCES[name])
    if name in DECODERS:
        tokens, expected, _ = zoo.generate(original, name, STEPS)
        actual = zoo.generate(run, name, STEPS, forced=tokens)[1]
        assert_close({"logits": actual}, {"logits": expected}, TOLERANCES[name])


def size_of(folder):
    return sum(file.stat().st_size for file in folder.glob("model.onnx*"))


@pytest.mark.parametrize("providers", [["numpy"], None], ids=["numpy", "default"])
@pytest.mark.parametrize("name", TOLERANCES)
def test_runs(name, providers):
    path, feeds = zoo.model(name)
    session = gk.load(path).into_session(providers=providers)
    session.run(feeds)
    assert ("opencl" in placed_on(session)) == (providers is None)
    assert_runs_alike(name, session.run)


def test_int4_is_exact_against_full_accuracy():
    path, feeds = zoo.model("smollm-int4")
    model = gk.load(path)
    actual = model.into_session(providers=["numpy"]).run(feeds)
    for node in model.graph.nodes:
        if node.op_type == "MatMulNBits":
            node.attrs["accuracy_level"] = 1
    assert_close(actual, run_onnxruntime(model, feeds), 2e-4)


def test_sizes_are_stated():
    proto = onnx.load(zoo.model("smollm-int4")[0])
    del proto.graph.value_info[:]
    nodes = gk.load(proto).graph.nodes
    shapes = [value.shape for node in nodes for value in node.outputs if value is not None]
    assert np.mean([shape is not None and None not in shape for shape in shapes]) >= 0.99


@pytest.mark.parametrize("name", TOLERANCES)
def test_to_standard(name, tmp_path):
    path, _ = zoo.model(name)
    model = gk.load(path).to_standard()
    assert all(node.schema.is_standard for node in model.graph.all_nodes())
    model.save(tmp_path / "model.onnx")
    onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
    assert size_of(tmp_path) < 1.05 * size_of(path.parent)
    assert_runs_alike(name, runner(tmp_path / "model.onnx"))


@pytest.mark.parametrize("name", TOLERANCES)
def test_optimize(name, tmp_path):
    gk.load(zoo.model(name)[0]).optimize(verify=True).save(tmp_path / "model.onnx")
    assert_runs_alike(name, runner(tmp_path / "model.onnx"))


@pytest.mark.parametrize("name", TOLERANCES)
def test_extract_and_summary(name):
    path, feeds = zoo.model(name)
    model = gk.load(path)
    fused = [node for node in model.graph.nodes if node.domain == "com.microsoft"]
    part = model.extract(outputs=[fused[5].outputs[0].name])
    feeds = {value.name: feeds[value.name] for value in part.graph.inputs}
    actual = part.into_session(providers=["numpy"]).run(feeds)
    assert_close(actual, run_onnxruntime(part, feeds), TOLERANCES[name])
    sizes = {"batch_size": 1, "sequence_length": 16}
    if name in DECODERS:
        sizes |= {"past_sequence_length": 0, "total_sequence_length": 16, "kv_cache_dim": 64}
    weights = 134_479_872 if name in DECODERS else 10_616_832
    assert model.summary(sizes).flops == pytest.approx(2 * 16 * weights, rel=0.05)


@pytest.mark.parametrize("name", TOLERANCES)
def test_to_float16(name):
    path, feeds = zoo.model(name)
    model = gk.load(path).to_float16()
    products = ("MatMulNBits", "GroupQueryAttention")
    dtypes = [node.outputs[0].dtype for node in model.graph.nodes if node.op_type in products]
    assert dtypes.count(np.float16) > len(dtypes) / 2  # Those that could overflow stay wide.
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(path, feeds), 6e-2)


@pytest.mark.parametrize("name", TOLERANCES)
def test_set_batch(name):
    path, feeds = zoo.model(name)
    model = gk.load(path).set_batch(1).set_batch("N")
    assert all(value.shape[0] == "N" for value in model.graph.outputs)
    pair = {key: np.concatenate([feed, feed]) for key, feed in feeds.items()}
    pair["input_ids"][1] += 1
    assert_close(run_onnxruntime(model, pair), run_onnxruntime(path, pair))


@pytest.mark.parametrize("name", ["smollm", *DECODERS])
def test_a_whole_reply_needs_two_plans(name, tmp_path):
    counted, plans = Counted(zoo.model(name)[0], None, tmp_path), []

    def run(feeds):
        results, made = counted.run(feeds)
        plans.append(made)
        return results

    zoo.generate(run, name, 64)
    assert plans == [1, 1] + [0] * 62
