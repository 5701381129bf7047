"""optimize as a whole: choosing passes, what it keeps, and real and random models."""

import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import strategies as st

import graphkit as gk
from benchmarks.workloads import workload
from graphkit.passes import DEFAULT_PASSES, inline_functions, optimize, prune
from graphkit.testing.strategies import feeds, models
from tests.passes.oracle import assert_same, op_types, optimized, parse, run, seeded
from tests.support import cases

MESSY = """g (float[2] x) => (float[2] y) {
    dead = Cos(x)  a = Sin(x)  b = Sin(x)  c = Identity(b)  y = Add(a, c)
}"""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, "Sin Add"),
        ({"passes": "no_ops"}, "Cos Sin Sin Add"),
        ({"passes": []}, "Cos Sin Sin Identity Add"),
        ({"skip": ["no_ops", "dead_code"]}, "Cos Sin Identity Add"),
        ({"passes": ["dead_code", "no_ops"], "skip": "no_ops"}, "Sin Sin Identity Add"),
    ],
)
def test_passes_are_chosen_by_name(options, expected):
    assert op_types(optimized(parse(MESSY), **options)) == expected


def test_a_function_runs_once_in_its_place():
    seen = []
    optimize(parse(MESSY), ["dead_code", lambda model: seen.append(op_types(model)), "no_ops"])
    assert seen == ["Sin Sin Identity Add"]


@pytest.mark.parametrize("options", [{"passes": ["constant"]}, {"skip": "constant"}])
def test_a_wrong_name_is_refused(options):
    with pytest.raises(gk.GraphError, match="Did you mean 'constants'"):
        optimize(parse(MESSY), **options)


@pytest.mark.parametrize("name", cases())
def test_cases_hold(name):
    path, runs = cases()[name]
    model = gk.load(path)
    optimize(model)
    model.check(strict=True)
    for inputs, expected in runs:
        assert_same(run(model, inputs), expected)


@pytest.mark.parametrize(("name", "limit"), [("minilm", 454), ("piper", 2670), ("shufflenet", 160)])
def test_real_models_shrink(name, limit):
    path, inputs = workload(name)
    assert len(optimized(gk.load(path), inputs).graph.nodes) < limit


def test_a_real_transformer_is_fused_where_the_opset_allows():
    graph = gk.load(workload("minilm")[0]).convert_opset(20).optimize().graph
    assert [len(graph.find(op)) for op in ("LayerNormalization", "Gelu", "Shape")] == [13, 6, 1]


def test_outputs_keep_their_declared_types_and_notes():
    model = parse("""g (float[2,3] x) => (float[rows,?] y, float[?] z) <int64[1] s = {-1}> {
        r = Relu(x)  y = Identity(r)  f = Flatten(x)  z = Reshape(f, s)
    }""")
    model.graph["y"].doc = "the result"
    after = optimized(model)
    assert (op_types(after), after.graph["y"].doc) == ("Relu Reshape", "the result")


def test_a_fused_node_keeps_the_main_name_and_all_the_metadata():
    g = gk.Graph()
    product = g.op.MatMul(g.input("x", "float[2,2]"), g.input("w", "float[2,2]"), name="dense")
    product.producer.metadata["layer"] = "1"
    g.output(product + 2, "y").producer.metadata["source"] = "model.py"
    (node,) = optimized(gk.Model(g)).graph.nodes
    assert (node.name, dict(node.metadata)) == ("dense", {"layer": "1", "source": "model.py"})


def test_weights_that_training_names_are_neither_folded_nor_removed():
    proto = parse("""g (float x) => (float y) <float w = {1}, float rate = {1}, float spare = {1}>
        { y = Mul(x, w) }""").to_proto()
    training = proto.training_info.add()
    training.algorithm.CopyFrom(onnx.parser.parse_graph("t () => (float n) { n = Sub(w, rate) }"))
    training.update_binding.add(key="w", value="n")
    after = optimized(gk.load(proto))
    assert (op_types(after), [v.name for v in after.graph.initializers]) == ("Mul", ["w", "rate"])


def test_unknown_operators_are_left_alone():
    model = parse("""g () => (float[2] y) <float[2] k = {1, 2}> {
        a = my.Identity(k)  b = my.Identity(k)  c = Identity(b)  y = Add(a, c)
    }""")
    optimize(model)
    assert [node.domain for node in model.graph.nodes] == ["my", "my", ""]


def test_namesakes_are_not_taken_for_standard_operators():
    registry = gk.Registry()
    formals = {"inputs": {"x": "tensor(float)"}, "outputs": {"y": "tensor(float)"}}
    registry.op("Neg", domain="", **formals)(lambda x: x + 1)
    identity = gk.Function("Identity", domain="")
    identity.output(identity.input("x").relu())
    g = gk.Graph(registry=registry)
    g.output(g.op.Neg(g.op.Neg(identity(g.initializer("k", np.float32([-1]))))), "y")
    optimize(gk.Model(g))
    assert op_types(g) == "Identity Neg Neg"


def test_functions_are_optimised_without_initializers_or_guesses_at_attributes():
    model = parse("""g (float[2,2] x) => (float[2,2] y) { y = my.f<order = [0, 1]>(x) }
        <domain: "my", opset_import: ["": 22]>
        f <order> (x) => (y) {
            k = Constant<value_float = 2.0>()  m = Mul(k, k)  c = Identity(x)  p = Mul(c, m)
            t = Transpose<perm: ints = @order>(p)  y = Transpose(t)
        }""")
    (function,) = optimized(model).functions
    assert op_types(function) == "Constant Mul Transpose Transpose"


def test_long_chains_need_no_recursion():
    g = gk.Graph()
    x = g.input("x", "float[2,3]")
    for _ in range(1500):
        x = x.transpose().identity()
    g.output(x.relu(), "y")
    optimize(gk.Model(g))
    assert op_types(g) == "Relu"


@pytest.mark.parametrize("each", [*DEFAULT_PASSES, prune, inline_functions])
@seeded(15)
@given(model=models(min_steps=8), data=st.data())
def test_random_models_keep_their_outputs_under_each_pass(each, model, data):
    optimized(model, data.draw(feeds(model)), passes=each)


@seeded(100)
@given(model=models(min_steps=4), data=st.data())
def test_random_models_keep_their_outputs_and_settle(model, data):
    after = optimized(model, data.draw(feeds(model)))
    again = after.copy()
    optimize(again)
    assert again.to_proto() == after.to_proto()


@seeded(30)
@given(model=models(min_steps=4))
def test_a_failure_changes_nothing(model):
    before = model.to_proto()
    with pytest.raises(ZeroDivisionError):
        optimize(model, [*DEFAULT_PASSES, inline_functions, *DEFAULT_PASSES, lambda _: 1 / 0])
    assert model.to_proto() == before
