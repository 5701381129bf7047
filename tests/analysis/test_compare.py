import math

import numpy as np
import pytest

import graphkit as gk
from graphkit.analysis.compare.verification import verified
from tests.passes.oracle import parse

HEAD = """g (float[N,4] x) => (float[N,4] y)
    <float[4] w = {1, -2, 3, -4}, float one = {1}>"""
CHAIN = f"""{HEAD} {{
    [scale] a = Mul(x, w)
    [act] b = LeakyRelu<alpha = 0.1>(a)
    n = Neg(b)
    e = Exp(n)
    d = Add(e, one)
    s = Div(one, d)
    [last] y = Sub(s, x) }}"""
FUSED = f"""{HEAD} {{
    [scale] a = Mul(x, w)
    [act] b = LeakyRelu<alpha = 0.1>(a)
    [fused] s = Sigmoid(b)
    [last] y = Sub(s, x) }}"""


def test_agreement_despite_fusion():
    report = gk.compare(parse(CHAIN), parse(FUSED))
    assert (report.ok, bool(report), report.first_divergence) == (True, True, None)
    assert report.max_error < 1e-6
    assert "agree" in str(report)


@pytest.mark.parametrize("renamed", [False, True])
@pytest.mark.parametrize(
    ("old", "new", "culprit"),
    [
        ("{1, -2,", "{1, 2,", "scale"),
        ("0.1", "0.2", "act"),
        ("LeakyRelu<alpha = 0.1>", "Relu", "act"),
        ("Sigmoid", "Tanh", "fused"),
        ("Sigmoid", "Identity", "fused"),
        ("Sub(s, x)", "Sub(x, s)", "last"),
    ],
)
def test_the_culprit_is_found_after_fusion_and_renaming(old, new, culprit, renamed):
    after = parse(FUSED.replace(old, new))
    for name in "abs" * renamed:
        after.graph[name].rename(f"{name}_renamed")
    report = gk.compare(parse(CHAIN), after)
    assert not report.ok
    assert report.first_divergence is after.graph.node(culprit)
    assert repr(culprit) in str(report)
    assert len(str(report).splitlines()) == 4


def test_a_reused_name_is_not_a_divergence():
    before = parse(f"{HEAD} {{ a = Mul(x, w)\n b = Neg(a)\n y = Relu(b) }}")
    after = parse(f"{HEAD} {{ v = Neg(w)\n a = Mul(x, v)\n [act] y = Abs(a) }}")
    assert gk.compare(before, after).first_divergence.label == "act"


def unary(call, result="float[] y"):
    return parse(f"g (float[2,3] x) => ({result}) {{ [op] y = {call} }}")


@pytest.mark.parametrize(
    ("after", "message"),
    [
        (unary("Sqrt(x)"), "nan"),
        (unary("Transpose(x)"), "has shape [3, 2]"),
        (unary("Cast<to = 7>(x)", "int64[] y"), "is int64, but was float"),
        (unary("SequenceConstruct(x)", "seq(float[]) y"), "a sequence of 1"),
    ],
)
def test_differences_that_have_no_size(after, message):
    report = gk.compare(unary("Identity(x)"), after)
    assert (report.max_error, report.first_divergence.label) == (math.inf, "op")
    assert message in str(report)


def test_nans_in_the_same_places_agree():
    assert gk.compare(unary("Log(x)"), unary("Log(x)")).max_error == 0


def test_tolerances_suit_the_types_and_can_be_given():
    model = parse(FUSED)
    half = model.copy().to_float16(keep_io=False)
    assert gk.compare(model, half).ok
    assert not gk.compare(model, half, rtol=1e-6).ok
    assert gk.compare(model, half, rtol=0, atol=0.1).ok


def test_randomness_is_pinned_but_draws_stay_distinct():
    text = f"{HEAD} {{ a = RandomNormalLike(x)\n b = RandomNormalLike(x)\n y = Sub(a, b) }}"
    model = parse(text)
    assert gk.compare(model, parse(text)).max_error == 0
    assert not gk.compare(model, parse(text.replace("Sub(a, b)", "Sub(a, a)"))).ok
    assert "seed" not in model.graph.nodes[0].attrs


def test_feeds_fit_both_models():
    model = parse(FUSED)
    assert gk.compare(model, model.copy().set_input_shapes({"x": [5, 4]})).ok


def test_given_feeds_are_used():
    positive = np.ones((2, 3), np.float32)
    assert gk.compare(unary("Relu(x)"), unary("Abs(x)"), {"x": positive}).ok
    assert gk.compare(unary("Relu(x)"), unary("Abs(x)"), [-positive]).max_error == 1


def test_a_model_that_no_longer_runs():
    text = "g (float[3] x, int64[2] i) => (float[2] y) { j = Abs(i)\n [pick] y = Gather(x, j) }"
    report = gk.compare(parse(text.replace("Abs", "Sign")), parse(text), {"i": np.int64([0, 9])})
    assert (report.ok, report.first_divergence.label) == (False, "pick")


def test_verify_undoes_a_wrong_edit_and_keeps_a_right_one():
    model = parse(FUSED)
    before = model.to_proto()
    with pytest.raises(gk.GraphError, match=r"(?s)undone.*Tanh"):
        model.rewrite(lambda x: x.sigmoid(), lambda x: x.tanh(), verify=True)
    assert model.to_proto() == before
    assert model.rewrite(lambda x: x.sigmoid(), lambda x: 1 / (1 + (-x).exp()), verify=True) == 1


@pytest.mark.filterwarnings("ignore:.*along the batch axis")
def test_verify_tries_another_batch_size():
    model = parse("g (float[1,4] x) => (float[1,4] y) { y = Softmax<axis = 0>(x) }")
    with pytest.raises(gk.GraphError, match="batch size of 3"):
        model.set_batch("N", verify=True)
    assert model.graph.inputs[0].shape == (1, 4)


@pytest.mark.parametrize("size", [1, 5])
def test_verify_takes_feeds_of_either_batch_size(size):
    model = parse(FUSED.replace("[N,", "[1,"))
    model.set_batch("N", verify={"x": np.ones((size, 4), np.float32)})
    assert model.graph.outputs[0].shape == ("N", 4)


def test_verify_false_checks_nothing():
    model = parse(FUSED)
    with verified(model, False):
        model.graph.node("fused").op_type = "Tanh"
    assert model.graph.find("Tanh")


def test_one_array_feeds_a_model_with_one_input():
    before, after = (parse(f"{HEAD} {{ y = {op}(x) }}") for op in ("Relu", "Abs"))
    assert gk.compare(before, after, np.ones((1, 4), np.float32)).ok
    assert not gk.compare(before, after, -np.ones((1, 4), np.float32)).ok
