import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.conv.networks import Network
from tests.opencl.support import assert_close, run_on_opencl, sample

WINDOWS = [
    ((1, 1, 1), {"kernel_shape": [1]}),
    ((1, 3, 6), {"kernel_shape": [3], "strides": [2], "pads": [1, 1], "ceil_mode": 1}),
    ((1, 3, 5), {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}),
    ((2, 77, 9, 8), {"kernel_shape": [3, 3], "strides": [2, 2], "pads": [1, 0, 2, 1]}),
    ((1, 5, 9, 11), {"kernel_shape": [2, 3], "dilations": [3, 2], "pads": [1] * 4}),
    ((1, 8, 7, 7), {"kernel_shape": [4, 2], "strides": [2, 1], "auto_pad": "SAME_LOWER"}),
    ((2, 2, 4, 5, 6), {"kernel_shape": [2, 3, 2], "strides": [1, 2, 3], "ceil_mode": 1}),
]


def test_windows(family):
    net = Network()
    for shape, attrs in WINDOWS:
        x = net.random(*shape)
        net.add(net.op.MaxPool(x, **attrs))
        for include in (0, 1):
            net.add(net.op.AveragePool(x, count_include_pad=include, **attrs))
        for power in (1, 2, 3):
            net.add(net.op.LpPool(x, p=power, **attrs))
    net.check()


def test_global_pools(family):
    net = Network(opset=21)
    for shape in [(1, 1, 1), (2, 77, 7, 5), (1, 5, 70, 90), (3, 4, 2, 3, 4)]:
        x = net.random(*shape)
        for pool in (net.op.GlobalAveragePool, net.op.GlobalMaxPool, net.op.GlobalLpPool):
            net.add(pool(x))
    net.check()


def test_indices_are_of_the_first_maximum(family):
    net = Network()
    for shape, attrs in WINDOWS:
        with_ties = net.feed(sample(shape).round())
        for order in (0, 1):
            for output in net.op.MaxPool(with_ties, storage_order=order, outputs=2, **attrs):
                net.add(output)
    net.check()


def test_maximum_keeps_nan_and_ignores_padding(family):
    net = Network()
    x = net.feed(np.float32([[[-np.inf, -np.inf, np.nan, 1, -3, -2]]]))
    expected = np.float32([[[-np.inf, -np.inf, np.nan, np.nan, 1, -2, -2]]])
    net.add(net.op.MaxPool(x, kernel_shape=[2], pads=[1, 1]), expected)
    net.check()


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.float16, np.float64])
def test_other_dtypes(dtype):
    net = Network()
    x = net.random(2, 37, 6, 5, dtype=dtype, low=-128, high=127)
    net.add(net.op.MaxPool(x, kernel_shape=[2, 2], pads=[1] * 4))
    if np.dtype(dtype).kind == "f":
        net.add(net.op.AveragePool(x, kernel_shape=[3, 3], pads=[1] * 4))
        net.add(net.op.LRN(x, size=3, alpha=0.5))
        net.add(net.batch_norm(x))
    actual = run_on_opencl(net.model, net.feeds)
    for name, expected in gk.Session(net.model, providers=["numpy"]).run(net.feeds).items():
        assert_close(actual[name], expected, name)


def test_normalisations(family):
    net = Network()
    for shape in [(3, 5), (2, 19, 7), (1, 3, 4, 5)]:
        for fed in (False, True):
            net.add(net.batch_norm(net.random(*shape), fed, epsilon=0.1))
    for channels, size in [(1, 1), (3, 9), (45, 5)]:
        x = net.random(2, channels, 3, 4)
        net.add(net.op.LRN(x, size=size, alpha=0.7, beta=0.6, bias=2.0))
    net.add(net.op.LRN(x, size=5, alpha=0.7))
    # An even window reaches further up than down.
    ones = net.feed(np.ones((1, 3, 1, 1), np.float32))
    expected = np.float32([1 / 3, 1 / 3, 1 / 2]).reshape(1, 3, 1, 1)
    net.add(net.op.LRN(ones, size=2, alpha=2.0, beta=1.0), expected)
    net.check()
