"""Weights go with their model, without the cycle collector, unless a part of it is still held."""

import gc
import io
import weakref

import numpy as np
import pytest

import graphkit as gk
from graphkit.types import Tensor

WEIGHTS = np.arange(2000, dtype=np.float32)


@pytest.fixture(scope="module")
def saved():
    """Weights in an initializer, a subgraph and a function."""
    g, f = gk.Graph(), gk.Function("shift")
    f.output(f.input("v", "float[N,2000]") + (WEIGHTS + 1))
    x, flag = g.input("x", "float[N,2000]"), g.input("flag", "bool")
    scaled = f(x * g.initializer("w", WEIGHTS))
    g.output(g.if_(flag, lambda: scaled + (WEIGHTS + 2), lambda: scaled), "y")
    return gk.Model(g).to_proto().SerializeToString()


@pytest.fixture
def load(saved):
    """Gives a model and weak references to its weights, with the collector off."""

    def load():
        earlier = {each for each in gc.get_objects() if type(each) is Tensor}
        model = gk.load(saved)
        tensors = {each for each in gc.get_objects() if type(each) is Tensor} - earlier
        assert len(tensors) == 3
        return model, [weakref.ref(tensor) for tensor in tensors]

    gc.disable()
    yield load
    gc.enable()


@pytest.mark.parametrize(
    "use",
    [
        repr,
        gk.Model.check,
        gk.Model.copy,
        gk.Model.optimize,
        gk.Model.prune,
        gk.Model.to_proto,
        gk.Model.to_text,
        lambda model: model.save(io.BytesIO()),
        lambda model: model.convert_opset(21),
        lambda model: model.set_input_shapes({"x": [3, 2000]}),
        lambda model: (model.opset, model.ir_version, dict(model.metadata)),
    ],
)
def test_a_dropped_model_frees_its_weights(load, use):
    model, weights = load()
    use(model)
    del model
    assert [reference() for reference in weights] == [None] * 3


def by_pass(model):
    kept = []
    model.optimize([lambda given: kept.append(given.graph)])
    return kept[0]


def by_rewrite(model):
    kept = []
    model.rewrite(lambda a, b: a * b, lambda a, b: a * b, where=lambda b: bool(kept.append(b)))
    return kept[0]


@pytest.mark.parametrize(
    ("keep", "graph_of"),
    [
        (lambda model: model.graph, lambda graph: graph),
        (lambda model: model.check().graph["w"], lambda value: value.graph),
        (lambda model: model.graph.nodes[0], lambda node: node.graph),
        (lambda model: next(model.all_graphs()), lambda graph: graph),
        (lambda model: model.copy(), lambda twin: twin.graph),
        (by_pass, lambda graph: graph),
        (by_rewrite, lambda value: value.graph),
    ],
)
def test_what_is_kept_outlives_its_model(load, saved, keep, graph_of):
    model, _ = load()
    kept = keep(model)
    del model
    graph = graph_of(kept)
    np.testing.assert_array_equal(graph["w"].value, WEIGHTS)
    assert gk.Model(graph).to_proto().graph == gk.load(saved).to_proto().graph


def test_a_kept_function_outlives_its_model(load):
    (function,) = load()[0].functions
    np.testing.assert_array_equal(function.find("Constant")[0].attrs["value"], WEIGHTS + 1)


def test_a_header_that_a_verb_changes_is_the_models():
    model = gk.parse('<ir_version: 10, opset_import: ["" : 22]> g (float x) => (y) { y = Neg(x) }')
    assert model.convert_opset(13).ir_version < 10
