import numpy as np
import pytest

import graphkit as gk
from tests.edit.patterns import names, run
from tests.edit.random_edits import SAMPLE, assert_invariants, snapshot
from tests.support import assert_close


def parse(graph, opsets='"" : 17', ir_version=8):
    return gk.parse(f"<ir_version: {ir_version}, opset_import: [{opsets}]> g {graph}")


def interface(model):
    return names(model.graph.inputs), names(model.graph.outputs)


def relu(source="float[N,4] x", result="float[N,4] y"):
    return parse(f"({source}) => ({result}) {{ {result.split()[1]} = Relu({source.split()[1]}) }}")


@pytest.mark.parametrize("order", [1, -1])
def test_opsets_ir_versions_and_clashing_names(order):
    old = parse(
        "(float[N,2,2] x, float w) => (float[N,2,2] y) <float w = {2}>"
        "{ [n] t = Mul(x, w) y = Softmax(t) }", '"" : 7', ir_version=3,
    )  # fmt: skip
    new = parse(
        "(float[B,2,2] x) => (float[B,2,2] y) <float w = {3}> { [n] t = Add(x, w) y = Mish(t) }",
        '"" : 18',
    )
    first, second = [old, new][::order]
    before = snapshot(first), snapshot(second)
    both = gk.compose(first, second, connect={"y": "x"}).check(portable=True)
    assert (interface(both), both.opset, both.ir_version) == ((["x"], ["y"]), 18, 8)
    assert both.graph["y"].shape == first.graph["x"].shape
    assert_close(run(both), run(second, x=run(first)["y"]))
    assert (snapshot(first), snapshot(second)) == before


def test_captures_functions_and_shared_inputs():
    first, second = gk.parse(SAMPLE), gk.parse(SAMPLE.replace("Elu", "Tanh"))
    both = gk.compose(first, second, {"y": "x"})
    assert interface(both) == (["x", "bias", "flag", "bias_2"], ["z_2", "y", "z"])
    assert_invariants(both.check(portable=True))
    for flag in map(np.array, (True, False)):
        middle = run(first, flag=flag)
        expected = {"z_2": middle["z"], **run(second, x=middle["y"], flag=flag)}
        assert_close(run(both, flag=flag), expected)


def test_default_connections():
    add = parse("(float[N,4] a, float[N,4] y) => (float[N,4] sum) { sum = Add(a, y) }")
    assert interface(gk.compose(relu(), add)) == (["x", "a"], ["sum"])
    assert interface(gk.compose(add, relu(result="float[N,4] z"))) == (["a", "y"], ["z"])
    with pytest.raises(gk.GraphError, match="Say which"):
        gk.compose(relu(result="float[N,4] z"), add)


def test_one_output_feeds_several_inputs_or_none():
    add = parse("(float[N,4] a, float[N,4] b) => (float[N,4] sum) { sum = Add(a, b) }")
    assert interface(gk.compose(relu(), add, {"y": ["a", "b"]})) == (["x"], ["sum"])
    assert interface(gk.compose(relu(), add, {})) == (["x", "a", "b"], ["y", "sum"])


def test_a_connected_input_that_is_an_output_keeps_its_name():
    both = gk.compose(relu(), parse("(float[N,4] v) => (float[N,4] v) {}"))
    assert_close(run(both.check(portable=True)), {"v": run(relu())["y"]})


def test_a_dimension_name_that_means_two_things_is_not_confused():
    first = parse("(float[N,M] x) => (float[M,N] y) { y = Transpose(x) }")
    second = parse("(float[N,K] a) => (float[N,K] b) { b = my.Odd(a) }", '"" : 17, "my" : 1')
    assert gk.compose(first, second).graph["b"].shape == ("M", "K")


def test_other_domains_agree_where_their_operators_do():
    def binarize(version):
        graph = "(float[N,4] x) => (float[N,4] y) { y = ai.onnx.ml.Binarizer(x) }"
        return parse(graph, f'"" : 17, "ai.onnx.ml" : {version}')

    assert gk.Opset("ai.onnx.ml", 3) in gk.compose(binarize(1), binarize(3)).opsets
    custom = "(float[N,4] x) => (float[N,4] y) { y = my.Odd(x) }"
    with pytest.raises(gk.GraphError, match="versions 1 and 2 of domain 'my'"):
        gk.compose(parse(custom, '"my" : 1'), parse(custom, '"my" : 2'))


@pytest.mark.parametrize(
    ("second", "connect", "message"),
    [
        (relu("double[N,4] x", "double[N,4] y"), None, r"float\[N,4\], to 'x'.* double\[N,4\]"),
        (relu("float[N,5] x", "float[N,5] y"), None, r"takes float\[N,5\]"),
        (relu(), {"yy": "x"}, "no output 'yy'.* Did you mean 'y'"),
        (relu(), {"y": "y"}, "no input 'y'"),
        (relu(), [("y", "x"), ("x", "x")], "connected twice"),
        (relu(), 7, "connect maps"),
        ("model.onnx", None, "second is a str"),
    ],
)
def test_a_bad_request_is_refused(second, connect, message):
    with pytest.raises(gk.GraphError, match=message):
        gk.compose(relu(), second, connect)


def test_the_registries_of_both_models_are_joined():
    def adding(name, amount):
        registry = gk.Registry()
        signature = {"domain": "my.ops", "inputs": {"x": "float"}, "outputs": {"y": "float"}}
        registry.op(name, **signature)(lambda x: x + amount)
        g = gk.Graph(registry=registry)
        g.output(g.op(name, g.input("x", "float[1]"), domain="my.ops"), "y")
        return gk.Model(g)

    both = gk.compose(adding("One", 1), adding("Ten", 10))
    y = both.into_session(providers=["numpy"]).run([np.zeros(1, np.float32)])["y"]
    assert y.tolist() == [11]
