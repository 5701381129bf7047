import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, ints, run_kernel, sample

WINDOWS = [
    ((2, 3, 6), {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}),
    ((2, 3, 5), {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}),
    ((1, 2, 2), {"kernel_shape": [3], "strides": [2], "ceil_mode": 1}),
    ((2, 2, 7, 8), {"kernel_shape": [3, 2], "dilations": [2, 3], "pads": [1, 0, 2, 1]}),
    ((1, 2, 7, 8), {"kernel_shape": [4, 3], "strides": [2, 3], "auto_pad": "SAME_UPPER"}),
    ((1, 2, 7, 8), {"kernel_shape": [4, 3], "strides": [2, 3], "auto_pad": "SAME_LOWER"}),
    ((1, 2, 8), {"kernel_shape": [3], "strides": [2], "auto_pad": "VALID", "ceil_mode": 1}),
    ((1, 2, 5, 6, 4), {"kernel_shape": [2, 3, 3], "strides": [2, 2, 2], "ceil_mode": 1}),
]


@pytest.mark.parametrize(("shape", "attrs"), WINDOWS)
def test_pools(shape, attrs):
    x = sample(*shape)
    for flag in (0, 1):
        # Rounding makes ties, which the first element wins.
        check("MaxPool", 12, x.round(), outputs=2, storage_order=flag, **attrs)
        check("AveragePool", 19, x, count_include_pad=flag, **attrs)
    check("LpPool", 18, x, p=3, **attrs)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
def test_opset_7(op_type):
    check(op_type, 7, sample(1, 2, 7, 7), kernel_shape=[3, 3], strides=[2, 2], pads=[0, 0, 1, 1])


@pytest.mark.parametrize("op_type", ["GlobalMaxPool", "GlobalAveragePool", "GlobalLpPool"])
def test_global_pools(op_type):
    check(op_type, 7, sample(2, 3, 4, 5, 2))


def test_padding_never_wins_a_maximum():
    x = np.full((1, 1, 3), -128, np.int8)
    y, indices = run_kernel("MaxPool", 22, x, kernel_shape=[2], pads=[1, 1], outputs=2)
    assert_same([y, indices], [np.full((1, 1, 4), -128, np.int8), ints(0, 0, 1, 2)[None, None]])


def test_unpool_puts_maxima_back():
    window = {"kernel_shape": [2, 2], "strides": [2, 2]}
    y, indices = run_kernel("MaxPool", 12, sample(2, 3, 4, 6), outputs=2, **window)
    check("MaxUnpool", 11, y, indices, **window)
    with pytest.raises(IndexError, match="outside an output of shape"):
        run_kernel("MaxUnpool", 11, y, indices + 100, **window)
