"""The options of the strategies for random models."""

import collections

import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphkit as gk
from graphkit.testing.strategies import feeds, models
from tests.passes.oracle import parse, seeded
from tests.support import run_onnxruntime


@seeded(20)
@given(models(opsets=13, min_steps=8, symbolic=False, control_flow=False, functions=False))
def test_features_can_be_left_out(model):
    model.check(strict=True)
    assert (model.opset, list(model.all_graphs())) == (13, [model.graph])
    assert all(isinstance(dim, int) for value in model.graph.inputs for dim in value.shape)


@seeded(10)
@given(st.data())
def test_feeds_fit_the_required_inputs(data):
    model = parse("g (float[N,2] a, int64[?,N] b, float c = {1}) => (float[N,2] y) { y = Abs(a) }")
    a, b = data.draw(feeds(model)).values()
    assert (a.shape, a.dtype, b.dtype) == ((b.shape[1], 2), "float32", "int64")


@pytest.mark.parametrize(
    "options",
    [
        {"opsets": 8},
        {"opsets": []},
        {"min_steps": 99},
        {"ops": []},
        {"ops": ["Relu", "Gelu"], "opsets": 13},
        {"ops": ["Sofmax"]},
        {"containing": "Relu"},
        {"arguments": {"x": ["float"]}},
    ],
)
def test_impossible_options_are_refused(options):
    with pytest.raises(gk.GraphError):
        models(**options)


def softmax_then_log(x, *, axis):
    return x.softmax(axis).log()


def drawn(strategy, count):
    found = []
    seeded(count)(given(strategy)(lambda model: found.append(model)))()
    return found


def test_a_pattern_comes_in_many_surroundings_and_as_near_misses():
    seen = collections.Counter()
    for model in drawn(models(containing=softmax_then_log, max_steps=2), 80):
        onnx.checker.check_model(model.to_proto(), full_check=True)
        matches = model.graph.match(softmax_then_log)
        assert model.graph.find("Log", subgraphs=True)
        seen["miss"] += not matches
        for found in matches[:1]:
            inner = found.root.inputs[0]
            seen["match"] += 1
            seen["in a subgraph"] += found.graph is not model.graph
            seen["an inner output"] += inner.is_output
            seen["a second reader"] += len(inner.consumers) > 1
            seen["another axis"] += found["axis"] not in (-1, found["x"].ndim - 1)
    assert len(seen) == 6
    assert all(seen.values()), seen
    assert seen["match"] > seen["miss"]


def test_without_near_misses_every_model_matches():
    def layer(x, w, bias=None, scale=None):
        return gk.either(x.conv(w, bias) * scale, x.conv(w, bias)).relu()

    for model in drawn(models(containing=layer, near_misses=False, max_steps=2), 20):
        assert model.graph.match(layer)


@pytest.mark.parametrize(
    "ops",
    [
        ["Softmax", "Log"],
        ["Conv", "MaxPool", "Pad", "BatchNormalization"],
        ["Greater", "Where", "Cast", "MatMul"],
        ["Gelu", "Slice", "Reshape", "Gather", "ReduceSum"],
    ],
)
def test_models_of_chosen_operators(ops):
    used = set()
    for model in drawn(models(ops=ops, min_steps=2, max_steps=5), 20):
        onnx.checker.check_model(model.to_proto(), full_check=True)
        used |= {node.op_type for node in model.graph.all_nodes()}
    assert used == set(ops)


def test_chosen_operators_in_control_flow():
    for model in drawn(models(ops=["Loop", "If", "Add", "Less"], max_steps=4), 15):
        run_onnxruntime(model, gk.generate_feeds(model))
