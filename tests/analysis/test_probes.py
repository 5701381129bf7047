"""`compare` looks where one set of random feeds would not, and only where that is fair."""

import numpy as np
import onnxruntime.backend
import pytest

import graphkit as gk
from graphkit import backend, testing
from tests.passes.oracle import parse


def model(build, type_="float[N,8]"):
    g = gk.Graph()
    g.output(build(g.input("x", type_)), "y")
    return gk.Model(g)


def dense(x, gain):
    return x @ (gain * np.random.default_rng(0).standard_normal((8, 8))).astype(np.float32)


@pytest.mark.parametrize(
    ("before", "after", "type_"),
    [
        (lambda x: x.clip(0, 6), lambda x: x.relu(), "float[N,8]"),
        (lambda x: x.relu(), lambda x: x.clip(0, 6000), "float"),
        (lambda x: x.clip(1e-7, 1), lambda x: x.clip(1e-7, 1.01), "float[1]"),
        (lambda x: x > 3.5, lambda x: x >= 3.5, "float[2]"),
        (lambda x: x * 2 - 1 > 50, lambda x: x * 2 - 1 > 51, "float[2]"),
        (lambda x: x.equal(77), lambda x: x.equal(78), "int64[N]"),
        (lambda x: (x - 100).sqrt(), lambda x: (x - 100).sqrt() * 2, "float[8]"),
        (lambda x: dense(x, 1e-3).clip(0, 6), lambda x: dense(x, 1e-3).relu(), "float[N,8]"),
        (lambda x: x.tanh(), lambda x: x.tanh() + (x / 16).round(), "float[N,8]"),
        (lambda x: x.sum(1), lambda x: x.sum(1, keepdims=True).squeeze(), "float[N,8]"),
        (lambda x: x[:, : 2**40], lambda x: x[:, :12], "float[N,S]"),
    ],
)  # fmt: skip
def test_a_difference_beyond_the_usual_feeds_is_found(before, after, type_):
    old, new = model(before, type_), model(after, type_)
    report = gk.compare(old, new)
    assert not report.ok
    assert not gk.compare(old, new, report.feeds).ok


def test_a_threshold_inside_a_function_is_found():
    text = """g (float[2] x) => (float[2] y) { y = my.F(x) }
    <domain: "my", opset_import: ["": 22]>
    F (v) => (r) { top = Constant<value_float = 500.0>()\n r = Min(v, top) }"""
    assert not gk.compare(parse(text), parse(text.replace("500", "600"))).ok


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (
            lambda x: (x * 9).exp() / (x * 9).exp().sum(1, keepdims=True),
            lambda x: (x * 9).softmax(1),
        ),
        (lambda x: x * 0.1 * 3 > 0.7, lambda x: x * 0.3 > 0.7),
        (lambda x: (x.clip(-1e5, 1e5) * 0.1 * 3).sin(), lambda x: (x.clip(-1e5, 1e5) * 0.3).sin()),
    ],
)
def test_overflow_and_rounding_on_extreme_feeds_are_no_difference(before, after):
    assert gk.compare(model(before), model(after)).ok


def test_agreement_on_nothing_finite_is_said():
    nothing = model(lambda x: (-(x * x) - 1).sqrt())
    with pytest.warns(UserWarning, match="Nothing finite was compared in 'y'") as caught:
        report = gk.compare(nothing, nothing.copy())
    assert "Nothing finite" in str(report)
    assert caught[0].filename == __file__


def test_a_list_of_feeds():
    relu, absolute = model(lambda x: x.relu()), model(lambda x: x.abs())
    ones = np.ones((1, 8), np.float32)
    assert gk.compare(relu, absolute, [{"x": ones}, {"x": 2 * ones}]).ok
    report = gk.compare(relu, absolute, [{"x": ones}, {"x": -ones}])
    assert "feeds[1]" in str(report)
    with pytest.raises(gk.GraphError, match="undone"):
        relu.rewrite(lambda x: x.relu(), lambda x: x.abs(), verify=[{"x": ones}, {"x": -ones}])


def test_cosine_and_signal_to_noise():
    report = gk.compare(model(lambda x: x * 1.0), model(lambda x: x * 1.1))
    assert report.cosine["y"] == pytest.approx(1)
    assert report.snr["y"] == pytest.approx(20, abs=1e-3)
    assert gk.compare(model(lambda x: x * 1.0), model(lambda x: -x)).cosine["y"] == pytest.approx(
        -1
    )


def test_a_namesake_of_another_type_is_not_blamed():
    head = "g (float[4] x) => (float[4] y) <float s = {0.0002}, int16 z = {0}, float k = {3}>"
    before = parse(f"{head} {{ v = Neg(x)\n y = Mul(v, k) }}")
    after = parse(
        f"{head} {{ n = Neg(x)\n v = QuantizeLinear(n, s, z)\n f = DequantizeLinear(v, s, z)\n"
        "[wrong] y = Div(f, k) }"
    )
    assert gk.compare(before, after).first_divergence.label == "wrong"


class MistakesTanh:
    """A runtime with one wrong kernel."""

    @staticmethod
    def prepare(proto):
        for node in proto.graph.node:
            node.op_type = node.op_type.replace("Tanh", "Sigmoid")
        return backend.prepare(proto)


def test_the_first_node_where_two_runtimes_part():
    one = model(lambda x: x.graph.op.Tanh(dense(x, 1).relu(), name="bad").exp())
    assert gk.compare(one, one, backend=MistakesTanh).ok
    assert gk.compare(one, one, backend=(None, onnxruntime.backend)).ok
    report = gk.compare(one, one, backend=(onnxruntime.backend, MistakesTanh))
    assert report.first_divergence.label == "bad"


def test_a_backend_takes_optional_inputs_and_random_nodes():
    g = gk.Graph(opset=17)
    x, gain = g.input("x", "float[N]"), g.initializer("gain", np.float32(1), overridable=True)
    g.output(x * gain + g.op.RandomNormalLike(x), "y")
    one = gk.Model(g)
    other = one.copy()
    other.graph.find("Mul")[0].op_type = "Div"
    testing.assert_equivalent(one, other, backend=onnxruntime.backend)
    assert not gk.compare(one, other, {"gain": np.float32(2)}, backend=onnxruntime.backend).ok


def test_a_model_that_a_backend_cannot_load():
    plain, odd = model(lambda x: x, "float[2]"), model(lambda x: x, "float[2]")
    odd.graph.op("Odd", odd.graph["x"], domain="nobody")
    assert "fails to run" in str(gk.compare(plain, odd, backend=onnxruntime.backend))
    with pytest.raises(gk.GraphError, match=r"onnx\.backend"):
        gk.compare(plain, plain, backend="onnxruntime")
