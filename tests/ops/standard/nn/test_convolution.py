import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, ints, run_kernel, sample

CLOSE = {"rtol": 1e-4, "atol": 2e-3}


@pytest.mark.parametrize(
    ("x", "w", "attrs"),
    [
        ((2, 4, 17), (6, 4, 3), {"dilations": [3], "pads": [3, 1]}),
        ((2, 4, 9, 8), (6, 4, 1, 1), {}),
        ((2, 4, 9, 8), (6, 2, 1, 1), {"group": 2, "strides": [2, 3]}),
        ((1, 4, 9, 8), (6, 4, 1, 1), {"pads": [1, 0, 2, 1]}),
        ((2, 4, 3, 3), (6, 4, 3, 3), {}),
        ((2, 4, 9, 8), (8, 1, 3, 3), {"group": 4, "pads": [1, 1, 1, 1]}),
        ((1, 3, 8, 7), (2, 3, 4, 2), {"auto_pad": "SAME_UPPER", "strides": [3, 2]}),
        ((1, 3, 8, 7), (2, 3, 4, 2), {"auto_pad": "SAME_LOWER", "strides": [3, 2]}),
        ((1, 3, 8, 7), (2, 3, 4, 2), {"auto_pad": "VALID"}),
        ((2, 4, 5, 6, 7), (4, 2, 2, 3, 2), {"group": 2, "strides": [1, 2, 3]}),
        # These need several blocks: of rows, of groups and of images.
        ((2, 16, 70, 50), (3, 16, 3, 3), {"pads": [1, 1, 1, 1]}),
        ((1, 37, 30, 30), (37, 1, 5, 5), {"group": 37}),
        ((41, 16, 9, 9), (3, 16, 3, 3), {}),
    ],
)
def test_conv(x, w, attrs):
    check("Conv", 11, sample(*x), sample(*w), sample(w[0]), **CLOSE, **attrs)


def test_conv_reads_non_contiguous_inputs():
    x, w = sample(2, 7, 9, 3).transpose(0, 3, 1, 2)[..., ::-1], sample(3, 2, 3, 4).T
    check("Conv", 7, x, w, **CLOSE)


def test_half_precision_conv_rounds_once():
    x, w = sample(1, 64, 9, dtype=np.float16), sample(2, 64, 3, dtype=np.float16)
    (wide,) = run_kernel("Conv", 22, x.astype(np.float32), w.astype(np.float32))
    assert_same(run_kernel("Conv", 22, x, w), [wide.astype(np.float16)], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("op_type", "shape"), [("Conv", (0, 2, 3, 3)), ("ConvTranspose", (0, 2, 7, 7))]
)
def test_empty_batch(op_type, shape):
    (y,) = run_kernel(op_type, 22, sample(0, 2, 5, 5), sample(2, 2, 3, 3))
    assert y.shape == shape


@pytest.mark.parametrize(
    ("x", "w", "attrs"),
    [
        ((1, 4, 11), (4, 3, 16), {"strides": [8], "pads": [4, 4]}),
        ((2, 4, 5, 4), (4, 3, 3, 2), {"group": 2, "dilations": [2, 3], "pads": [1, 0, 2, 1]}),
        ((1, 2, 5, 4), (2, 3, 3, 2), {"strides": [3, 2], "output_padding": [2, 1]}),
        ((1, 2, 5, 4), (2, 3, 3, 5), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 5, 4), (2, 3, 3, 5), {"strides": [2, 2], "auto_pad": "SAME_LOWER"}),
        ((1, 2, 5, 4), (2, 3, 1, 2), {"strides": [2, 3], "auto_pad": "SAME_UPPER"}),
        ((1, 2, 5, 4), (2, 3, 3, 3), {"strides": [2, 2], "output_shape": [8, 10]}),
        ((1, 2, 3, 4, 2), (2, 1, 2, 2, 3), {"group": 2, "strides": [2, 1, 2]}),
        ((2, 2, 60, 50), (2, 16, 3, 3), {"strides": [2, 1], "pads": [1, 1, 1, 1]}),
        ((1, 37, 30, 30), (37, 1, 4, 4), {"group": 37, "strides": [2, 2]}),
    ],
)
def test_conv_transpose(x, w, attrs):
    bias = sample(w[1] * attrs.get("group", 1))
    check("ConvTranspose", 11, sample(*x), sample(*w), bias, **CLOSE, **attrs)


def test_col2im():
    attrs = {"strides": [2, 1], "pads": [1, 0, 0, 2], "dilations": [1, 2]}
    check("Col2Im", 18, sample(2, 12, 15), ints(6, 5), ints(3, 2), **attrs)


def test_deform_conv():
    inputs = sample(2, 4, 6, 5), sample(6, 2, 3, 2), sample(2, 24, 3, 6), sample(6)
    attrs = {"group": 2, "offset_group": 2, "strides": [2, 1], "pads": [1, 1, 1, 1]}
    check("DeformConv", 19, *inputs, sample(2, 12, 3, 6), **CLOSE, **attrs)


@pytest.mark.parametrize(
    ("w", "attrs", "message"),
    [
        ((2, 3, 3, 3), {}, "do not fit 4 input channels"),
        ((2, 4, 6, 3), {}, "spanning 6 elements does not fit in an axis of 5"),
        ((2, 4, 3), {}, "1 spatial axes, and the input 2"),
        ((2, 4, 3, 3), {"kernel_shape": [2, 2]}, "kernel_shape is"),
        ((2, 4, 3, 3), {"strides": [1, 0]}, "strides must be at least 1"),
        ((2, 4, 3, 3), {"pads": [1, 1]}, "pads needs 4 values"),
        ((2, 4, 3, 3), {"auto_pad": "SAME"}, "auto_pad is 'SAME'"),
        ((3, 4, 3, 3), {}, "the bias has shape"),
    ],
)
def test_conv_errors(w, attrs, message):
    with pytest.raises(ValueError, match=message):
        run_kernel("Conv", 22, sample(1, 4, 5, 5), sample(*w), sample(2), **attrs)
