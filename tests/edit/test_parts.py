"""Models called inside other graphs, kept as functions, and used as patterns."""

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
from graphkit.errors import OpsetTooOldError
from tests.support import assert_close, cases, run_onnxruntime

W = np.random.default_rng(0).normal(size=(8, 8)).astype(np.float32)
X = np.random.default_rng(1).normal(size=(3, 8)).astype(np.float32)


def dense(opset=13):
    g = gk.Graph("dense", opset)
    x = g.input("x", "float[batch,8]")
    bias = g.initializer("bias", np.ones(8, np.float32), overridable=True)
    g.output((g.op.MatMul(x, g.initializer("w", W), name="/fc/MatMul") + bias).softmax(0), "y")
    return gk.Model(g)


def expected(x, bias=1):
    powers = np.exp(x @ W + bias)
    return powers / powers.sum(0)


def host(opset=None):
    g = gk.Graph("host", opset)
    return g, g.input("x", "float[N,8]")


def run(g, **feeds):
    """The outputs, on which ONNX Runtime and graphkit agree, of a model that onnx accepts."""
    model = gk.Model(g).check(strict=True)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    results = run_onnxruntime(model, feeds)
    assert_close(model.into_session(providers=["numpy"]).run(feeds), results)
    return results


def stored(g):
    """How many times a saved model holds W."""
    return gk.Model(g).to_proto().SerializeToString().count(W.tobytes())


@pytest.mark.parametrize(("own", "opset"), [(13, 13), (9, 22), (22, 11), (13, None)])
def test_calls_share_weights_across_opsets(own, opset):
    part, (g, x) = dense(own), host(opset)
    before = part.to_proto()
    y = g.output(part(part(x), bias=np.zeros(8, np.float32)) * 2, "y")
    assert (y.shape, g.opset, stored(g)) == (("N", 8), opset or 22, 1)
    assert [node.name for node in g.find("MatMul")] == ["/fc/MatMul", "/dense_2/fc/MatMul"]
    np.testing.assert_allclose(run(g, x=X)["y"], expected(expected(X), 0) * 2, 1e-4)
    assert part.to_proto() == before


def test_other_weights_of_the_same_name_stay_apart():
    first, second, (g, x) = dense(), dense(), host()
    second.graph["w"].value = -W
    g.output(first(x) + second(x) + second(x), "y")
    assert [value.name for value in g.initializers if value.shape == (8, 8)] == ["w", "w_2"]
    np.testing.assert_allclose(run(g, x=X)["y"], expected(X) + 2 * expected(-X), 1e-4)


def test_calls_in_bodies_and_scopes():
    part, (g, x) = dense(), host()
    with g.scope("again"):
        looped = g.loop(lambda i, go, state: (go, part(state)), state=[x], trips=2)
    g.output(g.if_(x.sum() > -99, lambda: part(looped), lambda: part(x)), "y")
    assert stored(g) == 1
    assert g.find("MatMul", subgraphs=True)[0].scope == "again/fc"
    np.testing.assert_allclose(run(g, x=X)["y"], expected(expected(expected(X))), 1e-4)


def with_insides(factor):
    """A model with a function that calls another, and with weights inside a branch."""
    inner, outer = gk.Function("inner", opset=13), gk.Function("outer", opset=13)
    inner.output(inner.input("v") * np.float32([factor]))
    outer.output(inner(outer.input("v")).sum(1, keepdims=True))
    g = gk.Graph("insides", 13)
    x = g.input("x", "float[batch,8]")
    chosen = g.if_(x.sum() > -99, lambda: x @ W, lambda: x)
    g.output(outer(chosen), "total")
    g.output(x, "same")
    return gk.load(gk.Model(g).to_proto())


@pytest.mark.parametrize("opset", [11, 13, 21])
def test_functions_and_subgraphs_come_along(opset):
    double, triple, (g, x) = with_insides(2), with_insides(3), host(opset)
    total, _ = double(x)
    g.output(total + triple(x=x)["total"] + double(x)[0] + triple(x)[0], "y")
    names = [function.name for function in gk.Model(g).functions]
    assert (names, stored(g)) == (["inner", "outer", "inner_2", "outer_2"], 2)
    np.testing.assert_allclose(run(g, x=X)["y"], 10 * (X @ W).sum(1, keepdims=True), 1e-4)


@pytest.mark.parametrize("opset", [11, 13, 22])
def test_from_model(opset):
    f, (g, x) = gk.Function.from_model(dense(), "Dense"), host(opset)
    nested = gk.Function.from_model(with_insides(2))
    y = g.output(nested(f(f(x)))[0], "y")
    assert ([node.op_type for node in g.nodes], y.shape) == (
        ["Dense", "Dense", "insides"],
        ("N", 1),
    )
    assert [value.name for value in (*f.inputs, *f.outputs)] == ["x", "y"]
    wanted = 2 * (expected(expected(X)) @ W).sum(1, keepdims=True)
    np.testing.assert_allclose(run(g, x=X)["y"], wanted, 1e-4)


def test_calls_in_a_function_share_weights():
    part, f, (g, x) = dense(), gk.Function("twice"), host()
    f.output(part(part(f.input("v"))))
    g.output(f(x), "y")
    assert stored(g) == 1
    np.testing.assert_allclose(run(g, x=X)["y"], expected(expected(X)), 1e-4)


def test_declared_sizes_take_the_callers_names():
    part = gk.parse("""
        <ir_version: 10, opset_import: ["": 18, "my": 1]>
        part (float[batch,8] x) => (float[batch,N,4] y) { y = my.Unknown(x) }
    """)
    g, x = host()
    assert part(x).shape == ("N", None, 4)
    assert part(x[:2].reshape(2, 8)).shape == (2, None, 4)
    assert gk.Opset("my", 1) in g.opsets


def test_a_registry_comes_along():
    registry = gk.Registry()

    @registry.op("Negate", domain="my", inputs={"x": "float"}, outputs={"y": "float"})
    def negate(x):
        return -x

    inner = gk.Graph("part", registry=registry)
    inner.output(inner.op.Negate(inner.input("x", "float[?,8]")), "y", "float[?,8]")
    for call in (gk.Model(inner), gk.Function.from_model(gk.Model(inner))):
        g, x = host()
        g.output(call(call(x) + 1), "y")
        np.testing.assert_allclose(gk.Model(g).into_session().run([X])["y"], X - 1, 1e-6)


@pytest.mark.parametrize("name", cases())
def test_a_called_model_gives_its_own_outputs(name):
    path, runs = cases()[name]
    part = gk.load(path)
    g = gk.Graph("host", max(part.opset, 21))
    feeds, wanted = runs[0]
    inputs = {v.name: g.input(v.name, v.type) for v in part.graph.inputs if v.name in feeds}
    part(g, **inputs)
    results = part(g, **inputs)
    for value, result in zip(
        part.graph.outputs, results if isinstance(results, tuple) else [results], strict=True
    ):
        g.output(result, f"{value.name}'")
    actual = gk.Model(g).into_session(providers=["numpy"]).run(feeds)
    assert_close({key: actual[f"{key}'"] for key in wanted}, wanted)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda m, x: m(x, x, x), "has the inputs ['x', 'bias'], and is given 3"),
        (lambda m, x: m(bias=x), "also needs the inputs ['x']"),
        (lambda m, x: m(x, bais=1), "Did you mean 'bias'?"),
        (lambda m, x: m(x, x=x), "given twice"),
        (lambda m, x: m(X), "into_session"),
        (lambda m, x: m(x, bias=np.ones(8)), "takes float[8], but"),
        (lambda m, x: m(x, bias=gk.Graph().input("b", "float[8]")), "another graph"),
        (lambda m, x: gk.Function.from_model(x.graph), "takes a gk.Model"),
    ],
)
def test_a_wrong_call_changes_nothing(call, words):
    g, x = host()
    with pytest.raises(gk.GraphError) as caught:
        call(dense(), x)
    assert words in str(caught.value)
    assert (len(g.nodes), len(g.initializers)) == (0, 0)


def test_a_fault_at_these_sizes_is_found_at_the_call():
    part = gk.trace(lambda a, b: a @ W + b, a="float[?,8]", b="float[?,?]")
    g, x = host()
    with pytest.raises(gk.GraphError, match="Cannot call the model.*do not broadcast"):
        part(x, np.ones((1, 5), np.float32))
    assert (len(g.nodes), len(g.initializers)) == (0, 0)


def test_opsets_that_cannot_hold_the_model():
    part = gk.trace(lambda x: x.einsum("ij->ji"), x="float[?,8]", opset=23)
    regex = gk.trace(lambda s: s.regex_full_match(pattern="a"), s="string[2]", opset=20)
    g = gk.Graph(opset=13)
    with pytest.raises(OpsetTooOldError, match=r"Graph\(opset=20\)"):
        regex(g.input("s", "string[2]"))
    assert part(host()[1]).graph.opset == 23


@pytest.mark.parametrize("opset", [11, 20])
def test_models_as_pattern_and_replacement(opset):
    pattern = gk.trace(lambda v: v / (1 + np.exp(-v)), v="float[]", opset=13)
    replacement = gk.trace(lambda u: u * u.sigmoid(), u="float[?,?]", opset=18)
    g, x = host(opset)
    y = pattern(x)
    g.output(pattern(y) + y / (2 + (-y).exp()), "y")
    before = run(g, x=X)
    model = gk.Model(g)
    assert [found["v"] for found in g.match(pattern)] == [x, y]
    assert model.rewrite(pattern, replacement) == 2
    assert (len(g.find("Sigmoid")), len(g.find("Exp")), model.opset) == (2, 1, opset)
    assert_close(run(g, x=X), before)


def test_a_replacement_takes_arguments_by_name_and_shares_its_weights():
    g, x = host()
    g.output((x.relu() - x).relu() - x.abs(), "y")
    replacement = gk.trace(lambda b, a: a @ W + b, b="float[?,8]", a="float[?,8]")
    assert gk.Model(g).rewrite(lambda a, b: a.relu() - b, replacement) == 2
    assert stored(g) == 1
    np.testing.assert_allclose(run(g, x=X)["y"], (X @ W + X) @ W + abs(X), 1e-4, 1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_blocked_weights_stay_with_their_readers(dtype):
    weights = (np.random.default_rng(0).standard_normal((32, 32)) / 6).astype(dtype)
    x = np.ones((1, 32), dtype)
    layer = gk.trace(lambda x: np.tanh(x @ weights), x=x, opset=21)

    def looped(step):
        g = gk.Graph(opset=21)
        first = step(g.input("x", dtype, x.shape))
        g.output(g.loop(lambda _, going, state: (going, step(state)), [first], trips=2), "y")
        return gk.Model(g)

    quantized = looped(layer).quantize("int4")
    models = [quantized, gk.trace(lambda x: quantized(x), x=x, opset=21)]
    if dtype == np.float32:
        models.append(looped(layer.quantize("int4")))
    for model in models:
        (expected,) = model.into_session(providers=["numpy"]).run({"x": x}).values()
        session = onnxruntime.InferenceSession(model.to_proto().SerializeToString())
        np.testing.assert_allclose(session.run(None, {"x": x})[0], expected, atol=0.03)
