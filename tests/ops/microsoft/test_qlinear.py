import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, batch, integers, one_node

# Scales with no simple ratio, so that no result lies halfway between two integers.
FIRST, SECOND, RESULT = np.float32([0.0213713, 0.0371937, 0.0437171])
pytestmark = pytest.mark.parametrize("dtype", [np.uint8, np.int8])


def operand(dtype, *shape, scale=FIRST, zero=9):
    return batch(integers(dtype, *shape)), scale, None if zero is None else dtype(zero)


@pytest.mark.parametrize("op_type", ["QLinearAdd", "QLinearMul"])
@pytest.mark.parametrize("shape", [(2, 3, 4), (3, 1), ()])
def test_binary(op_type, shape, dtype):
    other = integers(dtype, *shape, seed=1), SECOND, dtype(5)
    inputs = *operand(dtype, 2, 3, 4), *other, RESULT, dtype(3)
    assert_like_onnxruntime(*one_node(op_type, *inputs))


@pytest.mark.parametrize("zero", [None, 9])
@pytest.mark.parametrize(
    ("op_type", "attributes"),
    [("QLinearSigmoid", {}), ("QLinearLeakyRelu", {}), ("QLinearLeakyRelu", {"alpha": 0.3})],
)
def test_activations(op_type, attributes, zero, dtype):
    inputs = *operand(dtype, 2, 64, zero=zero), RESULT / 4, dtype(3)
    assert_like_onnxruntime(*one_node(op_type, *inputs, **attributes))


@pytest.mark.parametrize("attributes", [{}, {"axis": 1}, {"axis": -2}])
@pytest.mark.parametrize("version", [11, 13])
def test_softmax(version, attributes, dtype):
    result = np.float32(1 / 256), dtype(np.iinfo(dtype).min)
    g, x = gk.Graph(opset=17), integers(dtype, 2, 3, 4)
    inputs = g.input("x", dtype, ("N", 3, 4)), FIRST, dtype(9), *result
    g.output(g.op.QLinearSoftmax(*inputs, opset=version, **attributes), "y")
    assert_like_onnxruntime(gk.Model(g), {"x": x})


def test_where(dtype, provider):
    condition, other = Fed(np.arange(4) % 3 == 0), (integers(dtype, 3, 1), SECOND, dtype(5))
    inputs = condition, *operand(dtype, 2, 3, 4), *other, RESULT, dtype(3)
    assert_like_onnxruntime(*one_node("QLinearWhere", *inputs), [provider])


@pytest.mark.parametrize("axis", [1, -1])
def test_concat(axis, dtype):
    parts = *operand(dtype, 2, 3), *operand(dtype, 2, 5, scale=SECOND, zero=2)
    assert_like_onnxruntime(*one_node("QLinearConcat", RESULT, dtype(3), *parts, axis=axis))


OVERHANGING = {"ceil_mode": 1, "count_include_pad": 1}


@pytest.mark.parametrize("channels_last", [0, 1])
@pytest.mark.parametrize(
    "window",
    [
        {"kernel_shape": [3]},
        {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1},
        {"kernel_shape": [3, 3], "pads": [1, 0, 1, 2]},
        {"kernel_shape": [3, 3], "pads": [1, 0, 1, 2], "count_include_pad": 1},
        {"kernel_shape": [3, 2], "strides": [2, 2], "ceil_mode": 1, "count_include_pad": 1},
        {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 1, 0, 0]} | OVERHANGING,
        {"kernel_shape": [9, 9], "strides": [9, 9]} | OVERHANGING,
        {"kernel_shape": [2, 3], "strides": [2, 2], "auto_pad": "SAME_LOWER"},
        {"kernel_shape": [2, 2, 2]},
    ],
)
def test_average_pool(window, channels_last, dtype):
    x = operand(dtype, *(2, 6, 6, 5, 4)[: 2 + len(window["kernel_shape"])])
    model, feeds = one_node(
        "QLinearAveragePool", *x, RESULT, dtype(3), channels_last=channels_last, **window
    )
    assert_like_onnxruntime(model, feeds)


@pytest.mark.parametrize("channels_last", [0, 1])
def test_global_average_pool(channels_last, dtype, provider):
    inputs = *operand(dtype, 2, 3, 5, 4), RESULT, dtype(3)
    model, feeds = one_node("QLinearGlobalAveragePool", *inputs, channels_last=channels_last)
    assert_like_onnxruntime(model, feeds, [provider])


@pytest.mark.parametrize(
    "window", [{"strides": [2, 2], "ceil_mode": 1}, {"pads": [1, 0, 1, 1], "dilations": [2, 1]}]
)
def test_max_pool(window, dtype):
    x = batch(integers(dtype, 2, 6, 5, 3))
    assert_like_onnxruntime(*one_node("NhwcMaxPool", x, kernel_shape=[3, 2], opset=11, **window))


@pytest.mark.parametrize("channels_last", [0, 1])
def test_conv(channels_last, dtype):
    w = integers(np.int8, 6, 2, 3, 2, limit=60), SECOND * np.float32([1, 2, 3] * 2) / 20, np.int8(0)
    bias = integers(np.int32, 6, limit=999)
    inputs = *operand(dtype, 2, 4, 5, 4), *w, RESULT, dtype(3), bias
    attributes = {"group": 2, "pads": [1, 0, 1, 1], "channels_last": channels_last}
    assert_like_onnxruntime(*one_node("QLinearConv", *inputs, **attributes))


@pytest.mark.parametrize("keepdims", [0, 1])
def test_mean_which_onnxruntime_has_no_kernel_for(keepdims, dtype):
    inputs = *operand(dtype, 2, 3, 4), RESULT, dtype(3)
    model, feeds = one_node("QLinearReduceMean", *inputs, axes=[1], keepdims=keepdims)
    mean = (feeds["x0"] - 9.0).mean(1, keepdims=bool(keepdims)) * FIRST
    actual = model.into_session(providers=["numpy"]).run(feeds)["y0"]
    np.testing.assert_array_equal(actual, (np.rint(mean / RESULT) + 3).clip(np.iinfo(dtype).min))
