import numpy as np
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, optimized


def w(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype(np.float32)


def model_of(function, shape="[N,4,4]", dtype="float"):
    g = gk.Graph(opset=17)
    g.output(function(g.input("x", dtype + shape), g.op), "y")
    return gk.Model(g)


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x, op: x @ w(4, 6) * 3, "MatMul"),
        (lambda x, op: w(1, 6) * (x @ w(4, 6)), "MatMul"),
        (lambda x, op: (w(6) + x @ w(4, 6)) / w(6), "MatMul Add"),
        (lambda x, op: (x @ w(4, 4) + w(4, 1)) * w(4), "MatMul Add"),
        (lambda x, op: (x @ w(4, 6) + 2).reshape([0, 8, 3]).T * 3, "MatMul Add Reshape Transpose"),
        (lambda x, op: x / 3 @ w(4, 6), "MatMul"),
        (lambda x, op: 3 / (x @ w(4, 6)), "MatMul Div"),
        (lambda x, op: x @ w(4, 4) * w(4, 1), "MatMul Mul"),
        (lambda x, op: x @ w(4, 1) * w(4), "MatMul Mul"),
        (lambda x, op: x @ w(4, 4) * w(1, 1, 1, 1), "MatMul Mul"),
        (lambda x, op: (x @ w(4, 4)).transpose([0, 2, 1]) * w(4), "MatMul Transpose Mul"),
        (lambda x, op: (x @ w(4, 4) + x) * 3, "MatMul Add Mul"),
        (lambda x, op: (h := x @ w(4, 4)) * 3 + h, "MatMul Mul Add"),
        (lambda x, op: x @ x * 3, "MatMul Mul"),
        (lambda x, op: x * w(4) @ w(4, 6), "Mul MatMul"),
        (lambda x, op: x @ w(4, 6) / 0, "MatMul Div"),
        (lambda x, op: x * 1e-30 @ (w(4, 6) * 1e-20), "Mul MatMul"),
        (lambda x, op: x * 1e-30 @ (w(4, 6) * 1e30) * 1e30 / 1e30, "MatMul"),
        (lambda x, op: x * ((x / 2**0.5).erf() + 1) * 0.5 @ w(4, 6), "Div Erf Add Mul Mul MatMul"),
    ],
)
def test_what_is_left(function, left):
    assert op_types(optimized(model_of(function))) == left


@pytest.mark.parametrize("turned", [0, 1])
@pytest.mark.parametrize("bias", [None, w(4), w(3, 1)])
def test_gemm(turned, bias):
    def layer(x, op):
        return op.Gemm(x * 3, w(4, 4), bias, transB=turned, alpha=0.5, beta=2.0) * w(1, 4)

    assert op_types(optimized(model_of(layer, "[3,4]"))) == "Gemm"


def test_a_gemms_bias_that_is_no_constant_is_not_scaled():
    assert op_types(optimized(model_of(lambda x, op: op.Gemm(x, w(4, 4), x) * 3, "[3,4]"))) == (
        "Gemm Mul"
    )


@pytest.mark.parametrize(("dtype", "scaling"), [("float16", "Mul"), ("int32", "Div")])
def test_types_that_cannot_hold_a_scale(dtype, scaling):
    def layer(x, op):
        return op(scaling, x @ (9 * w(4, 4)).astype(dtype), np.array(2, dtype))

    assert op_types(model_of(layer, dtype=dtype).optimize()) == f"MatMul {scaling}"


def test_large_weights_are_not_copied_and_small_ones_keep_their_other_readers():
    for width, left in ((4, "MatMul MatMul Add"), (8192, "MatMul Mul MatMul Add")):
        g = gk.Graph()
        x, z, weights = g.input("x", "float[1,2,4]"), g.input("z", "float[1,2,4]"), w(4, width)
        shared = g.constant(weights)
        g.output(x @ shared * 3 + z @ shared, "y")
        assert op_types(optimized(gk.Model(g))) == left


def test_nodes_keep_their_names_and_values_that_change_lose_theirs():
    def layer(x, op):
        product = op.MatMul(x, w(4, 6), name="/dense/MatMul").rename("unscaled")
        return op.Add(product, w(6), name="/dense/Add") * 3

    g = optimized(model_of(layer)).graph
    assert [node.name for node in g.nodes] == ["/dense/MatMul", "/dense/Add"]
    assert "unscaled" not in g


def test_in_a_function():
    f = gk.Function("dense")
    f.output((f.input("x") @ w(4, 6) + w(6)) * np.float32(3))
    g = gk.Graph()
    g.output(f(g.input("x", "float[2,3,4]")), "y")
    assert not optimized(gk.Model(g)).functions[0].find("Mul")
