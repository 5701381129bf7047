import numpy as np
import pytest

import graphkit as gk
from tests.edit.patterns import gelu, layer_norm, names, operators, parse, run
from tests.edit.random_edits import SAMPLE, assert_invariants, snapshot
from tests.support import assert_close


def sigmoid(x):
    return 1 / (1 + (-x).exp())


def build(function, opset=22):
    g = gk.Graph(opset=opset)
    g.output(function(g.input("x", "float[N,4]")), "y")
    return gk.Model(g)


def test_a_rewrite_keeps_results_and_removes_what_is_left_unused():
    model = build(lambda x: sigmoid(sigmoid(x)))
    expected = run(model)
    assert model.rewrite(sigmoid, lambda x: x.sigmoid()) == 2
    assert (operators(model.graph), model.graph.initializers) == (["Sigmoid"] * 2, [])
    assert_close(run(model), expected)


def test_a_matched_value_that_is_still_read_survives():
    model = parse("a = Neg(x) b = Exp(a) y = Neg(b)", "float[2,2] y, float[2,2] a")
    assert model.rewrite(lambda x: -(-x).exp(), lambda x: -1 / x.exp()) == 1
    assert operators(model.graph) == ["Neg", "Exp", "Div"]
    assert names(model.graph.outputs) == ["y", "a"]


@pytest.mark.parametrize(
    "fused",
    [
        lambda x, gain, shift, eps: x.layer_norm(gain, shift, epsilon=eps),
        lambda x, gain, shift, eps: x.layer_norm(gain, shift, epsilon=eps.value),
        lambda x, g, b, e: x.graph.op.LayerNormalization(x, g, b, epsilon=float(e.value)),
        lambda op, x, gain, shift, eps: op.LayerNormalization(x, gain, shift, epsilon=eps),
    ],
)
@pytest.mark.parametrize(("opset", "upgraded"), [(11, 17), (20, 20)])
def test_the_opset_rises_as_far_as_the_replacement_needs(fused, opset, upgraded):
    model = build(lambda x: layer_norm(x, [1, 2, 3, 4], [4, 3, 2, 1], 0.5).reduce_sum([0]), opset)
    expected = run(model)
    assert model.rewrite(layer_norm, fused) == 1
    assert (model.opset, operators(model.graph)) == (upgraded, ["LayerNormalization", "ReduceSum"])
    assert_close(run(model.check(portable=True)), expected)


def test_the_opset_stays_without_a_match_or_a_new_operator():
    model = build(lambda x: x.relu(), opset=11)
    assert model.rewrite(gelu, lambda x: x.gelu()) == 0
    assert model.rewrite(lambda x: x.relu(), lambda x: x.softmax(0)) == 1
    assert model.opset == 11


def fail_at_the_second_match(x):
    if x.producer is not None:
        raise ZeroDivisionError
    return x.gelu()


@pytest.mark.parametrize(
    ("replacement", "error", "message"),
    [
        (fail_at_the_second_match, ZeroDivisionError, None),
        (lambda x: x.cast("int64"), gk.GraphError, r"gives int64\[N,4\] for .* float\[N,4\]"),
        (lambda x: (x, x), gk.GraphError, "returns 2 values, and the pattern 1"),
        (lambda x: x + np.ones(3, np.float32), gk.GraphError, "replacement for node .* broadcast"),
        (lambda op, x: op.Gelu(x, exact=1), gk.GraphError, "no attribute 'exact'"),
        (lambda match: match.outputs[0].relu(), gk.GraphError, "cycle"),
    ],
)
def test_a_failed_rewrite_changes_nothing(replacement, error, message):
    model = build(lambda x: gelu(gelu(x)).reduce_sum([0]), opset=11)
    before = snapshot(model)
    with pytest.raises(error, match=message):
        model.rewrite(gelu, replacement)
    assert snapshot(model) == before


def test_a_replacement_may_decline_or_give_a_constant_or_an_argument():
    model = parse("a = Sub(x, x) b = Neg(w) c = Neg(b) y = Add(a, c)")
    before = snapshot(model)
    assert model.rewrite(lambda x: -x, lambda x: x.relu().exp().value) == 0
    assert snapshot(model) == before
    assert model.rewrite(lambda x: x - x, lambda x: np.zeros(x.shape, x.dtype)) == 1
    assert model.rewrite(lambda x: x.neg().neg(), lambda x: x) == 1
    assert operators(model.graph) == ["Add"]


def test_what_a_rewrite_adds_is_not_rewritten_again():
    model = build(lambda x: x.relu().relu())
    assert model.rewrite(lambda x: x.relu(), lambda x: x.relu().relu()) == 2
    assert operators(model.graph) == ["Relu"] * 4


def test_names_and_metadata_carry_over():
    model = parse("[one] a = Neg(x) [two] b = Exp(a) y = Relu(b)")
    g = model.graph
    g.node("one").metadata["line"] = "7"
    g.node("two").doc, g["b"].metadata["unit"] = "why", "m"
    model.rewrite(lambda x: (-x).exp(), lambda x: x.exp().reciprocal())
    assert [node.name for node in g.nodes] == ["two_Exp", "two", ""]
    assert [dict(node.metadata) for node in g.nodes] == [{"line": "7"}, {"line": "7"}, {}]
    assert (g["b"].producer.doc, dict(g["b"].metadata)) == ("why", {"unit": "m"})


def test_nodes_that_a_replacement_names_stay_distinct():
    model = build(lambda x: x.relu().relu())
    model.rewrite(lambda x: x.relu(), lambda op, x: op.Tanh(x, name="squash"))
    assert len({node.name for node in model.graph.find(name="squash*")}) == 2


def test_a_match_in_a_function_upgrades_the_whole_model():
    f = gk.Function("activate", opset=13)
    f.output(gelu(f.input("v", "float[N,4]")).reduce_mean([1]))
    model = build(f, opset=13)
    expected = run(model)
    assert model.rewrite(gelu, lambda x: x.gelu()) == 1
    assert (model.opset, operators(model.functions[0])[0]) == (20, "Gelu")
    assert_close(run(model.check(portable=True)), expected)


def test_subgraphs_and_functions_are_rewritten():
    model = gk.parse(SAMPLE)
    main, flag = model.graph, np.array(False)
    expected = run(model, flag=flag)
    assert model.rewrite(lambda a, b: a * b, lambda a, b: main.op.Neg(-a * b)) == 3
    assert operators(model.functions[0]) == ["Constant", "Elu", "Neg", "Mul", "Neg"]
    assert operators(main["e"].producer.attrs["else_branch"]) == ["Neg", "Mul", "Neg"]
    assert_invariants(model)
    assert_close(run(model, flag=flag), expected)


def test_literals_match_inside_an_untyped_function():
    f = gk.Function("squash")
    f.output(sigmoid(f.input("v")))
    model = build(f)
    assert model.rewrite(sigmoid, lambda x: x.sigmoid()) == 1
    assert operators(model.functions[0]) == ["Sigmoid"]


def test_a_call_can_be_the_replacement_and_the_pattern():
    f = gk.Function("squash")
    f.output(f.input("v").sigmoid())
    model = build(sigmoid)
    assert model.rewrite(sigmoid, lambda x: f(x)) == 1
    assert (operators(model.graph), model.functions) == (["squash"], [f])
    assert model.rewrite(lambda x: f(x), lambda x: x.sigmoid()) == 1


def test_several_outputs():
    model = parse("s = Sin(x) early = Relu(s) other = Cos(w) c = Cos(x) y = Sum(early, c, other)")
    expected = run(model)

    def from_half_angles(x):
        return 2 * (x / 2).sin() * (x / 2).cos(), 1 - 2 * (x / 2).sin().square()

    assert model.rewrite(lambda x: (x.sin(), x.cos()), from_half_angles) == 1
    assert model.graph["c"].producer.op_type == "Sub"
    assert_invariants(model)
    assert_close(run(model), expected)


def test_outputs_that_feed_each_other_are_left_alone():
    model = parse("a = MatMul(x, w) b = Relu(a) y = MatMul(x, b)")
    count = model.rewrite(
        lambda x, p, q: (x @ p, x @ q), lambda x, p, q: (x @ p.concat(q, axis=1)).split(2, axis=1)
    )
    assert count == 0


def test_an_argument_that_matched_an_attribute_is_a_value():
    model = build(lambda x: x.clip(0, 0.5), opset=9)
    expected = run(model)
    pattern = lambda op, x, low, high: op.Clip(x, low, high)  # noqa: E731
    assert model.rewrite(pattern, lambda x, low, high: high.minimum(low.maximum(x))) == 1
    assert_close(run(model), expected)
