import numpy as np
import pytest
from onnx import helper
from onnx.reference import ReferenceEvaluator

from tests.ops.oracle import assert_same, check, run_kernel, sample

PACKED_BLOCKS = {
    (32, 17): "mxfp4",
    (32, 18): "q4_0 iq4_nl",
    (32, 20): "q4_1",
    (32, 22): "q5_0",
    (32, 24): "q5_1",
    (32, 34): "q8_0",
    (32, 36): "q8_1",
    (64, 18): "q2_0",
    (64, 36): "nvfp4",
    (128, 18): "q1_0",
    (256, 50): "iq1_s",
    (256, 54): "tq1_0",
    (256, 56): "iq1_m",
    (256, 66): "iq2_xxs tq2_0",
    (256, 74): "iq2_xs",
    (256, 82): "iq2_s",
    (256, 84): "q2_k",
    (256, 98): "iq3_xxs",
    (256, 110): "q3_k iq3_s",
    (256, 136): "iq4_xs",
    (256, 144): "q4_k",
    (256, 176): "q5_k",
    (256, 210): "q6_k",
    (256, 292): "q8_k",
}


def codes(*shape, dtype=np.uint8):
    return np.asarray(np.random.default_rng(shape).integers(0, 256, shape)).astype(dtype)


def scales(*shape):
    return np.asarray(np.abs(sample(*shape)) / 100 + 0.01, np.float32)


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
@pytest.mark.parametrize(
    ("opset", "shape", "attrs"),
    [(10, (), {}), (13, (7,), {"axis": -1}), (21, (2, 3, 3), {"axis": 2, "block_size": 3})],
)
def test_quantize_and_dequantize(dtype, opset, shape, attrs):
    parameters = scales(*shape), codes(*shape, dtype=dtype)
    (y,) = check("QuantizeLinear", opset, sample(2, 3, 7), *parameters, **attrs)
    check("DequantizeLinear", opset, y, *parameters, **attrs)


def test_quantize_a_scalar():
    check("QuantizeLinear", 13, np.array(2.5, np.float32), np.array(1, np.float32))


def test_a_scale_must_fit_its_axis():
    with pytest.raises(ValueError, match=r"the scale has shape \(4,\), for axis 1"):
        run_kernel("QuantizeLinear", 13, sample(2, 3), scales(4))


@pytest.mark.parametrize("x", [sample(5, 9), np.zeros(3, np.float32), -np.abs(sample(7))])
def test_dynamic_quantize(x):
    check("DynamicQuantizeLinear", 11, x, outputs=3)


@pytest.mark.parametrize(
    ("a", "b", "zero"),
    [((2, 3, 700), (700, 4), (4,)), ((700,), (2, 700, 4), ()), ((3, 5), (5,), ())],
)
def test_matmul_integer(a, b, zero):
    check("MatMulInteger", 10, codes(*a), codes(*b), codes(), codes(*zero))


def test_long_integer_sums_are_exact():
    a = np.full((1, 3001), 255, np.uint8)
    assert run_kernel("MatMulInteger", 10, a, a.T)[0].item() == 3001 * 255 * 255
    assert run_kernel("ConvInteger", 10, a[None], a[None])[0].item() == 3001 * 255 * 255


def test_matmul_integer_with_a_zero_point_for_each_row():
    a, b, zero = codes(3, 3), codes(3, 2, dtype=np.int8), codes(3)
    expected = (a.astype(np.int32) - zero[:, None]) @ b
    assert_same(run_kernel("MatMulInteger", 10, a, b, zero), [expected])


def test_quantized_products():
    data, result = (scales(), codes()), (np.array(0.3, np.float32), np.array(120, np.uint8))
    weights = codes(9, 4), scales(4), codes(4)
    check("QLinearMatMul", 10, codes(2, 3, 9), *data, *weights, *result)
    x, w, attrs = codes(2, 4, 6, 5), codes(6, 2, 3, 3), {"group": 2, "pads": [1, 1, 1, 1]}
    check("ConvInteger", 10, x, w, codes(), codes(), **attrs)
    bias = codes(6, dtype=np.int32) * 50
    check("QLinearConv", 10, x, *data, w, scales(6), codes(), *result, bias, **attrs)


@pytest.mark.parametrize(
    ("name", "elements", "size"),
    [(name, *block) for block, names in PACKED_BLOCKS.items() for name in names.split()],
)
def test_packed_formats(name, elements, size):
    blocks = 4096 // elements
    x, attrs = codes(blocks * size), {"format": f"gguf:{name}", "shape": [blocks, elements]}
    node = helper.make_node("DequantizePacked", ["x"], ["y"], **attrs)
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(node).run(None, {"x": x})
    assert_same(run_kernel("DequantizePacked", 29, x, **attrs), expected, rtol=0, atol=0)


def test_packed_bytes_must_fill_the_shape():
    with pytest.raises(ValueError, match="needs 36 bytes"):
        run_kernel("DequantizePacked", 29, codes(35), format="gguf:q4_0", shape=[2, 32])
