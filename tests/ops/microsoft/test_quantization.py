import itertools

import ml_dtypes
import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import (
    Fed,
    assert_like_onnxruntime,
    batch,
    integers,
    normal,
    one_node,
)

U8, I8 = np.uint8, np.int8
PAIRS = [(U8, U8), (U8, I8), (I8, I8)]


def scales(*shape):
    return np.asarray(0.01 + np.abs(normal(*shape)) / 50)


LAYOUTS = [((), {}), ((1,), {}), ((3,), {}), ((3,), {"axis": 1}), ((4,), {"axis": -1})]


@pytest.mark.parametrize(("shape", "attributes"), LAYOUTS)
@pytest.mark.parametrize("dtype", [U8, I8, np.uint16, np.int16])
def test_quantize_and_dequantize(dtype, shape, attributes):
    parameters = scales(*shape), integers(dtype, *shape, limit=20)
    for op_type, x in [
        ("QuantizeLinear", 3 * normal(2, 3, 4)),
        ("DequantizeLinear", integers(dtype, 2, 3, 4)),
    ]:
        assert_like_onnxruntime(*one_node(op_type, batch(x), *parameters, opset=11, **attributes))


def test_without_a_zero_point():
    assert_like_onnxruntime(*one_node("QuantizeLinear", batch(normal(2, 3)), scales()))
    wide = batch(integers(np.int32, 2, 3, limit=10**6))
    assert_like_onnxruntime(*one_node("DequantizeLinear", wide, scales(3), axis=1))


@pytest.mark.parametrize("dtype", [ml_dtypes.int4, ml_dtypes.uint4])
def test_four_bits_raise_the_opset(dtype):
    g, zero = gk.Graph(opset=17), np.array(3, dtype)
    x = g.op("QuantizeLinear", g.input("x", "float[N,3]"), 0.25, zero, domain="com.microsoft")
    g.output(g.op("DequantizeLinear", x, 0.25, zero, domain="com.microsoft"), "y")
    model = gk.Model(g)
    assert_like_onnxruntime(model, {"x": 2 * normal(5, 3)})
    assert model.to_standard().opset == 21


def weights(dtype, shape, has_zero):
    zero = integers(dtype, *shape, limit=9) if has_zero else None
    return integers(dtype, 8, 6, limit=60), scales(*shape), zero


FORMS = [((), False, None), ((), True, normal(6)), ((1,), True, None), ((6,), True, normal(6))]


@pytest.mark.parametrize(("shape", "has_zero", "bias"), FORMS)
@pytest.mark.parametrize("dtype", [U8, I8])
def test_dynamic_product(dtype, shape, has_zero, bias):
    inputs = batch(normal(2, 3, 8)), *weights(dtype, shape, has_zero), bias
    assert_like_onnxruntime(*one_node("DynamicQuantizeMatMul", *inputs))


@pytest.mark.parametrize(("shape", "has_zero", "bias"), FORMS)
@pytest.mark.parametrize(("left", "right"), PAIRS)
def test_product_to_float(left, right, shape, has_zero, bias):
    b, b_scale, b_zero = weights(right, shape, has_zero)
    a, a_zero = batch(integers(left, 2, 3, 8)), left(7) if has_zero else None
    inputs = a, b, Fed(scales()), b_scale, a_zero, b_zero, bias
    assert_like_onnxruntime(*one_node("MatMulIntegerToFloat", *inputs))


def test_product_to_float_of_batches_with_their_own_scales(provider):
    a, b = Fed(integers(U8, 2, 3, 8)), integers(U8, 2, 8, 6, limit=60)
    inputs = a, b, scales(2, 3, 1), scales(2, 1, 6), U8(7), integers(U8, 2, 1, 6, limit=9)
    assert_like_onnxruntime(*one_node("MatMulIntegerToFloat", *inputs), [provider])


@pytest.mark.parametrize(("left", "right"), PAIRS)
@pytest.mark.parametrize(("transposed", "is_narrow"), list(itertools.product([0, 1], repeat=2)))
def test_gemm(left, right, transposed, is_narrow):
    b, b_scale, b_zero = weights(right, (6,) if transposed else (), True)
    a, added = integers(left, 3, 8), integers(np.int32, 6, limit=5000) if transposed else None
    a, b = (a.T.copy(), b.T.copy()) if transposed else (a, b)
    result = (np.float32(0.07), left(5)) if is_narrow else ()
    inputs = Fed(a), scales(), left(7), b, b_scale, b_zero, added, *result
    attributes = {"transA": transposed, "transB": transposed, "alpha": 0.5}
    assert_like_onnxruntime(*one_node("QGemm", *inputs, **attributes))
