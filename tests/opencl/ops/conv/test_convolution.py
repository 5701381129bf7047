import numpy as np
import pytest

import graphkit as gk
from tests.opencl.ops.conv.networks import Network
from tests.opencl.support import (
    assert_close,
    opencl_session,
    profile,
    programs_built,
    run_on_opencl,
    run_onnxruntime,
    sample,
    use_kernels,
)

# Input shape, weights' shape, attributes.
CONVOLUTIONS = [
    ((1, 1, 1, 1), (1, 1, 1, 1), {}),
    ((2, 3, 13, 11), (5, 3, 3, 3), {"pads": [1, 0, 2, 1]}),
    ((1, 3, 23, 29), (67, 3, 7, 7), {"pads": [3] * 4, "strides": [2, 2]}),
    ((3, 19, 5, 4), (33, 19, 1, 1), {}),
    ((2, 6, 3, 5), (40, 3, 1, 1), {"group": 2}),
    ((1, 5, 4, 9), (17, 5, 1, 1), {"pads": [0, 0, 1, 2]}),
    ((1, 5, 9, 9), (16, 5, 1, 1), {"strides": [2, 3], "pads": [2] * 4}),
    ((1, 6, 10, 9), (4, 6, 3, 2), {"dilations": [2, 3], "pads": [5, 1, 0, 4]}),
    ((1, 4, 8, 7), (3, 4, 4, 2), {"auto_pad": "SAME_LOWER", "strides": [2, 1]}),
    ((2, 12, 6, 5), (51, 4, 3, 3), {"group": 3, "auto_pad": "SAME_UPPER"}),
    ((1, 5, 6, 6), (10, 1, 3, 3), {"group": 5}),
    ((2, 77, 7, 6), (77, 1, 3, 3), {"group": 77, "pads": [1] * 4, "strides": [1, 2]}),
    ((1, 19, 45, 61), (19, 1, 5, 3), {"group": 19, "pads": [6, 0, 1, 4], "dilations": [1, 2]}),
    ((2, 17, 5, 15), (17, 1, 2, 5), {"group": 17, "pads": [4, 7, 3, 2], "dilations": [3, 1]}),
    ((1, 32, 9, 30), (32, 1, 7, 7), {"group": 32, "pads": [3, 2, 3, 3], "strides": [3, 2]}),
    ((1, 2, 40, 71), (2, 1, 3, 5), {"group": 2, "strides": [3, 2], "pads": [0, 40, 0, 0]}),
    ((1, 2, 20, 21), (2, 1, 19, 19), {"group": 2}),
    ((1, 3, 17), (3, 1, 3), {"group": 3, "dilations": [9], "pads": [9, 9]}),
    ((2, 7, 131), (1, 7, 7), {"dilations": [3], "pads": [9, 9]}),
    ((1, 300, 9), (260, 300, 3), {"pads": [1, 1]}),
    ((2, 3, 4, 5, 6), (9, 3, 2, 3, 2), {"pads": [1, 0, 1, 1, 2, 0], "strides": [1, 2, 1]}),
    ((1, 9, 4, 3, 5), (9, 1, 3, 3, 3), {"group": 9, "pads": [1] * 6}),
]
TRANSPOSED = [
    ((1, 6, 11), (6, 5, 16), {"strides": [8], "pads": [4, 4]}),
    ((2, 3, 4, 5), (3, 18, 3, 3), {"strides": [2, 3], "output_padding": [1, 2]}),
    ((1, 2, 3, 3), (2, 3, 2, 1), {"strides": [3, 2]}),
    ((1, 4, 5, 4), (4, 3, 3, 4), {"strides": [2, 4], "dilations": [2, 6], "group": 2}),
    ((1, 9, 3, 4), (9, 1, 4, 4), {"strides": [2, 2], "group": 9, "pads": [1] * 4}),
    ((2, 18, 3, 8), (18, 1, 4, 5), {"strides": [2, 2], "group": 18, "pads": [1, 0, 1, 2]}),
    ((1, 2, 3, 3), (2, 2, 3, 3), {"strides": [3, 2], "output_shape": [10, 8]}),
    ((1, 2, 3, 3), (2, 2, 3, 3), {"strides": [2, 2], "auto_pad": "SAME_UPPER"}),
    ((1, 2, 2, 3, 2), (2, 3, 2, 2, 3), {"strides": [2, 1, 2]}),
]
WINOGRAD = [
    ((1, 16, 14, 14), (16, 16, 3, 3), {"pads": [1] * 4}),
    ((3, 32, 9, 13), (37, 32, 3, 3), {}),
    ((1, 48, 11, 18), (20, 48, 3, 3), {"pads": [0, 4, 3, 1]}),
]


def every_shape(dtype=np.float32, fed=False):
    net = Network()
    for transposed, cases in ((False, CONVOLUTIONS + WINOGRAD), (True, TRANSPOSED)):
        for index, (shape, weights, attrs) in enumerate(cases):
            x = net.random(*shape, dtype=dtype)
            net.add(net.conv(x, weights, bool(index % 2), fed, transposed, **attrs))
    return net


@pytest.mark.parametrize("fed", [False, True], ids=["constant", "fed"])
def test_awkward_shapes(family, fed):
    every_shape(fed=fed).check()


@pytest.mark.parametrize("target", ["avx512", "neon"])
def test_other_vector_widths(target, monkeypatch):
    use_kernels(monkeypatch, target)
    every_shape().check()


@pytest.mark.parametrize("dtype", [np.float16, np.float64])
def test_other_precisions(family, dtype):
    """ONNX Runtime has no float64 convolution, so numpy is the oracle."""
    net = every_shape(dtype)
    actual = run_on_opencl(net.model, net.feeds)
    for name, expected in gk.Session(net.model, providers=["numpy"]).run(net.feeds).items():
        assert_close(actual[name], expected, name)


def test_winograd_is_used_and_is_accurate_far_from_zero(monkeypatch):
    use_kernels(monkeypatch, "cpu")
    net = Network()
    for shape, weights, attrs in [*WINOGRAD, ((1, 256, 16, 16), (32, 256, 3, 3), {})]:
        net.add(net.conv(net.feed(sample(shape) + 5), weights, **attrs))
    net.check()
    kernels = [event.get("args", {}).get("kernel", "") for event in profile(net.model, net.feeds)]
    assert sum("winograd_output" in kernel for kernel in kernels) == len(WINOGRAD) + 1


def test_nan_and_infinity_stay_in_their_windows_and_groups(family):
    net = Network()
    x = sample((1, 6, 9, 9))
    x[0, 0, 0, 0], x[0, 5, 4, 8] = np.nan, np.inf
    net.add(net.conv(net.feed(x), (4, 3, 3, 3), group=2, pads=[1] * 4))
    net.add(net.conv(net.feed(x), (6, 1, 3, 3), group=6, pads=[1] * 4))
    net.check()


def test_weights_shared_by_different_convolutions(family):
    net = Network()
    x, weights = net.random(1, 4, 5, 5), net.weight(4, 4, 2, 2)
    net.add(net.op.Conv(x, weights))
    net.add(net.op.ConvTranspose(x, weights))
    net.add(net.op.ConvTranspose(x, weights, group=2, strides=[2, 2]))
    net.add(net.op.Conv(net.random(1, 8, 5, 5), weights, group=2))
    net.check()


def test_new_sizes_build_nothing(family):
    net = Network()
    x = net.graph.input("x", np.float32, ["N", 16, "H", "W"])
    y = net.conv(x, (16, 16, 3, 3), pads=[1] * 4)
    y = net.conv(y, (16, 1, 3, 3), group=16, pads=[1] * 4)
    y = net.conv(y, (16, 5, 2, 2), transposed=True, strides=[2, 2])
    net.graph.output(net.op.GlobalAveragePool(net.op.MaxPool(y, kernel_shape=[2, 2])), "y")
    for sizes in ([(1, 1, 1), (2, 20, 17)], [(2, 20, 17), (1, 1, 1), (3, 2, 45)]):
        session, built = opencl_session(net.model), []
        for batch, height, width in sizes:
            feeds = {"x": sample((batch, 16, height, width))}
            assert_close(session.run(feeds)["y"], run_onnxruntime(net.model.to_proto(), feeds)["y"])
            built.append(programs_built())
        assert len(set(built)) == 1


def test_weights_that_do_not_fit_the_input_are_an_error():
    net = Network()
    x = net.graph.input("x", np.float32, [1, "C", 4, 4])
    net.graph.output(net.conv(x, (2, 3, 1, 1)), "y")
    with pytest.raises(gk.GraphkitError, match="Conv"):
        opencl_session(net.model).run({"x": sample((1, 5, 4, 4))})


def test_an_empty_batch():
    net = Network()
    y = net.op.MaxPool(net.conv(net.random(0, 3, 4, 4), (5, 3, 3, 3)), kernel_shape=[2, 2])
    net.add(y, np.zeros((0, 5, 1, 1), np.float32))
    net.check()
