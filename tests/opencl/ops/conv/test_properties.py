"""Random windows against ONNX Runtime. Sizes are arguments, so the examples share their kernels."""

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.opencl.ops.conv.networks import Network

seeded = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


@st.composite
def windows(draw):
    """Attributes with pads smaller than the kernel, and an image that the window fits."""
    rank = draw(st.integers(1, 3))
    attrs = {
        name: draw(st.lists(st.integers(1, most), min_size=rank, max_size=rank))
        for name, most in (("kernel_shape", 4), ("strides", 3), ("dilations", 2))
    }
    kernel = attrs["kernel_shape"]
    attrs["pads"] = [draw(st.integers(0, size - 1)) for size in kernel * 2]
    return attrs, [2 * size - 1 + draw(st.integers(0, 18 // rank)) for size in kernel]


@pytest.mark.parametrize("transposed", [False, True], ids=["Conv", "ConvTranspose"])
@seeded
@given(windows(), st.integers(1, 2), st.integers(1, 4), st.integers(1, 5), st.integers(1, 35))
def test_convolutions(family, transposed, window, batch, groups, inputs, outputs):
    attrs, sizes = window
    channels = (groups * inputs, outputs) if transposed else (groups * outputs, inputs)
    net = Network()
    x = net.random(batch, groups * inputs, *sizes)
    shape = (*channels, *attrs["kernel_shape"])
    net.add(net.conv(x, shape, transposed=transposed, group=groups, **attrs))
    net.check()


@seeded
@given(windows(), st.integers(1, 2), st.integers(1, 70), st.integers(0, 1), st.integers(0, 1))
def test_pools(family, window, batch, channels, ceil_mode, include_pad):
    attrs, sizes = window
    net = Network()
    x = net.random(batch, channels, *sizes)
    net.add(net.op.MaxPool(x, ceil_mode=ceil_mode, **attrs))
    net.add(net.op.AveragePool(x, ceil_mode=ceil_mode, count_include_pad=include_pad, **attrs))
    net.check()
