"""Exported models take another batch size or resolution, as judged by ONNX Runtime."""

import numpy as np
import pytest

import graphkit as gk
from benchmarks import workloads, zoo
from tests.support import assert_close, run_onnxruntime

pytestmark = pytest.mark.filterwarnings("error::UserWarning")

FIXED_BATCH = [
    "distilbert", "dinov2", "mobilenet", "mobilenet-resaved", "mobilevit", "mobilevit-320",
    "mobilevit-legacy", "swin-legacy",
]  # fmt: skip


def samples_like(feeds, count):
    """Different samples. Texts differ in their padding, and images in their contrast."""
    random = np.random.default_rng(1)

    def sample(name, feed, number):
        if name == "attention_mask":
            return feed * (np.arange(feed.shape[1]) < feed.shape[1] - 7 * number)
        return random.permuted(feed, axis=-1) * (1 + 2 * number * (feed.dtype.kind == "f"))

    return [{name: sample(name, x, n) for name, x in feeds.items()} for n in range(count)]


def joined(samples):
    return {name: np.concatenate([each[name] for each in samples]) for name in samples[0]}


def assert_by_sample(model, original, feeds, count):
    samples = samples_like(feeds, count)
    expected = joined([run_onnxruntime(original, each) for each in samples])
    actual = run_onnxruntime(model, joined(samples))
    assert_close(actual, expected)
    # Mixing the samples up would have been noticed.
    for result in expected.values():
        assert np.abs(result[0] - result[-1]).max() > 1e-3 * np.abs(result).max()


@pytest.mark.parametrize("batch", ["N", 2])
@pytest.mark.parametrize("name", [*FIXED_BATCH, "resnet50", "shufflenet", "squeezenet"])
def test_set_batch(name, batch):
    path, feeds = (zoo.model if name in FIXED_BATCH else workloads.workload)(name)
    model = gk.load(path)
    assert model.graph.inputs[0].shape[0] == 1
    model.set_batch(batch)
    assert model.graph.outputs[0].shape[0] == batch
    assert_by_sample(model, path, feeds, 3 if batch == "N" else batch)


@pytest.mark.parametrize("name", ["minilm-fused", "minilm-resaved", "mobilenet-qoperator"])
def test_set_batch_through_onnx_runtimes_operators(name):
    path, feeds = zoo.model(name)
    assert_by_sample(gk.load(path).set_batch(1).set_batch("N"), path, feeds, 3)


def with_features(name):
    """A MobileViT that also gives its last feature map, since pooling hides a misplaced pixel."""
    model = gk.load(zoo.model(name)[0])
    model.graph.output(model.graph.find("ReduceMean")[-1].inputs[0], "features")
    return model


@pytest.mark.parametrize("shape", [["N", 3, "H", "W"], [2, 3, 320, 320]])
@pytest.mark.parametrize("name", ["mobilevit", "mobilevit-legacy"])
def test_mobilevit_resized_is_the_one_exported_at_that_size(name, shape):
    model = with_features(name).resize_inputs({"pixel_values": shape})
    assert_by_sample(model, with_features("mobilevit-320"), zoo.model("mobilevit-320")[1], 2)


def test_learned_positions_of_the_old_size_are_named():
    model = gk.load(zoo.model("dinov2")[0])
    with pytest.raises(gk.GraphError, match="has the old size"):
        model.resize_inputs({"pixel_values": [1, 3, 280, 280]})


def test_a_streaming_models_state_follows_the_batch():
    path, feeds = zoo.model("silero")
    model = gk.load(path).set_batch(1).set_batch("N")
    random = np.random.default_rng(0)
    feeds["input"] = random.uniform(-0.3, 0.3, (3, 576)).astype(np.float32)
    feeds["state"] = random.standard_normal((2, 3, 128), np.float32)
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(path, feeds))
