import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close, run_onnxruntime


@pytest.mark.filterwarnings("error", "ignore:Value .* is declared")  # as smollm-fused has one
@pytest.mark.parametrize("is_fed", [False, True])
@pytest.mark.parametrize(
    "name",
    ["distilbert", "dinov2", "mobilenet", "mobilevit", "smollm", "minilm-fused", "smollm-fused"],
)
def test_a_real_model_halves_and_agrees(name, is_fed):
    path, feeds = zoo.model(name)
    model = gk.load(path)
    size, nodes = model.summary().parameter_bytes, len(model.graph.nodes)
    model.to_float16(feeds=feeds if is_fed else None)
    assert model.summary().parameter_bytes < 0.51 * size
    interface_casts = len(model.graph.inputs) + len(model.graph.outputs)
    assert len(model.graph.nodes) - interface_casts < 1.2 * nodes
    assert_close(run_onnxruntime(model, feeds), run_onnxruntime(path, feeds), 2e-2)
