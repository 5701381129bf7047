import numpy as np
import pytest

import graphkit as gk
from tests.edit.patterns import names, operators, parse, run
from tests.edit.random_edits import SAMPLE, assert_invariants, snapshot
from tests.support import assert_close

LAYERS = """
    ["/mask"] mask = Neg(w)
    ["/layer.1/Constant"] k = Constant<value_float = 2.0>()
    shared = Identity(k)
    ["/layer.1/Mul"] a = Mul(x, shared)
    converted = Abs(a)
    ["/layer.1/inner/Add"] b = Add(mask, converted)
    ["/layer.10/Mul"] c = Mul(b, k)
    ["/layer.10/Add"] y = Add(c, mask)
"""


def interface(model):
    return names(model.graph.inputs), names(model.graph.outputs)


@pytest.mark.parametrize(
    ("request_", "inputs", "outputs", "count"),
    [
        ({"inputs": ["b", "mask"], "outputs": ["y"]}, ["b", "mask"], ["y"], 3),
        ({"inputs": "b"}, ["b", "w"], ["y"], 4),
        ({"outputs": ["b"]}, ["w", "x"], ["b"], 6),
        ({"inputs": ["a"], "outputs": ["a"]}, ["a"], ["a"], 0),
        ({"nodes": ["/layer.10/Add", "/layer.10/Mul"]}, ["b", "mask"], ["y"], 3),
        ({"scope": "/layer.1"}, ["x", "mask"], ["b"], 5),
        ({"scope": "layer.1/"}, ["x", "mask"], ["b"], 5),
        ({"scope": "/layer.10"}, ["b", "mask"], ["y"], 3),
        ({"scope": "/layer.1", "outputs": "a"}, ["x"], ["a"], 3),
    ],
)
def test_the_boundary_is_found(request_, inputs, outputs, count):
    model = parse(LAYERS)
    before = snapshot(model)
    part = model.extract(**request_).check(portable=True)
    assert (interface(part), len(part.graph.nodes)) == ((inputs, outputs), count)
    assert {str(value.type) for value in (*part.graph.inputs, *part.graph.outputs)} == {
        "float[2,2]"
    }
    assert snapshot(model) == before


def test_captures_initializers_and_functions_come_along():
    model = gk.parse(SAMPLE)
    head, tail = model.extract(outputs=["a", "b"]), model.extract(["a", "b"], ["y", "z"])
    assert (head.functions, names(head.graph.initializers)) == ([], ["w"])
    assert names(tail.graph.inputs) == ["a", "b", "bias", "flag"]
    assert tail.graph["bias"].initializer is not None
    assert_invariants(tail.check(portable=True))
    for flag in map(np.array, (True, False)):
        assert_close(run(tail, flag=flag, **run(head)), run(model, flag=flag))


def test_a_part_is_independent():
    model = gk.parse(SAMPLE)
    before = snapshot(model)
    assert model.extract(outputs="z").rewrite(lambda a, b: a * b, lambda a, b: a + b) == 2
    assert snapshot(model) == before


def test_a_weight_can_become_an_input():
    part = gk.parse(SAMPLE).extract(["w"], ["a"])
    assert (interface(part), part.graph.initializers) == ((["w", "x"], ["a"]), [])


def test_one_output_of_a_node_can_be_cut():
    part = parse("a, b = Split(x) y = Sub(a, b)").extract(["b"], ["y"])
    assert (interface(part), operators(part.graph)) == ((["b", "x"], ["y"]), ["Split", "Sub"])
    assert part.graph["y"].producer.inputs[1] is part.graph.inputs["b"]


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ({}, "Say what to extract"),
        ({"outputs": ["maks"]}, "Did you mean 'mask'"),
        ({"outputs": []}, "no outputs"),
        ({"scope": "/layer.2"}, "No node is in the scope"),
        ({"nodes": [3]}, "Expected a gk.Node"),
        ({"outputs": parse(LAYERS).graph.outputs}, "not in this model"),
        ({"inputs": ["odd"], "outputs": ["last"]}, "type is unknown"),
    ],
)
def test_a_bad_request_is_refused(request_, message):
    with pytest.raises(gk.GraphError, match=message):
        parse(LAYERS + "odd = my.Odd(x) last = Relu(odd)").extract(**request_)


def test_one_value_needs_no_list():
    model = gk.parse("""<ir_version: 8, opset_import: ["" : 17]>
        g (float[2] x) => (float[2] y) { a = Neg(x)\n b = Abs(a)\n y = Exp(b) }""")
    assert interface(model.extract(model.graph["a"], model.graph["b"])) == (["a"], ["b"])
