import subprocess
import sys

import numpy as np
import pytest

import graphkit as gk
from tests.opencl.support import sample

# W and locate are also names in graphkit's own kernels.
ROW_BIAS = """
int locate(int i, int W) { return i % W; }

// Not a second __kernel void here() {}
__kernel void row_bias(__global const T *x, __global const T *bias, __global T *y,
                       int count, int W, int has_bias, float gain) {
    const int i = get_global_id(0);
    if (i < count) y[i] = x[i] * (T)gain + (has_bias ? bias[locate(i, W)] : 0);
}"""
ROW_SUMS = """
kernel __attribute__((reqd_work_group_size(4, 1, 1))) void sums(
    global const T *x, global const T *unused, global T *y, int count, int width) {
    local T parts[4];
    const int row = get_group_id(0), me = get_local_id(0);
    parts[me] = 0;
    for (int i = me; i < width; i += 4) parts[me] += x[row * width + i];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = me; i < width; i += 4) y[row * width + i] = parts[0] + parts[1] + parts[2] + parts[3];
}"""  # noqa: E501


def row_bias_arguments(x, bias, gain):
    return x[-1], bias is not None, gain


def new_graph(kernel, infer=lambda x, bias=None, **attrs: x):
    registry = gk.Registry()
    registry.op(
        "RowBias",
        domain="my.ops",
        inputs={"x": "T", "bias?": "T"},
        outputs={"y": "T"},
        types={"T": ["float", "int64"]},
        attrs={"gain": 1.0},
        infer=infer,
        opencl=kernel,
    )(lambda x, bias=None, *, gain: x * x.dtype.type(gain) + (0 if bias is None else bias))
    return gk.Graph(opset=22, registry=registry), registry


def session_of(kernel, providers=("opencl",), **options):
    graph, registry = new_graph(kernel, **options)
    x = graph.input("x", np.float32, ["N", 7])
    graph.output(graph.op("RowBias", x, domain="my.ops", name="mine"), "y")
    return gk.Session(gk.Model(graph), providers=list(providers), registry=registry)


def test_a_kernel_runs_between_built_in_ones_for_each_dtype():
    graph, registry = new_graph(gk.OpenCLKernel(ROW_BIAS, arguments=row_bias_arguments))
    feeds = {"a": sample((7, 33)), "b": sample((3, 5), np.int64)}
    a, b = (graph.input(name, array.dtype, array.shape) for name, array in feeds.items())
    biased = graph.op("RowBias", graph.op.Transpose(a), sample(7), domain="my.ops", gain=2.0)
    graph.output(graph.op.Relu(biased), "y")
    graph.output(graph.op("RowBias", b[1:], domain="my.ops", gain=3.0), "z")
    session = gk.Session(gk.Model(graph), providers=["opencl"], registry=registry)
    out = session.run(feeds)
    assert set(session.placement.values()) - {"plan"} == {"opencl"}
    np.testing.assert_allclose(out["y"], np.maximum(feeds["a"].T * 2 + sample(7), 0), rtol=1e-6)
    np.testing.assert_array_equal(out["z"], feeds["b"][1:] * 3)


def test_work_groups_with_local_memory():
    kernel = gk.OpenCLKernel(
        ROW_SUMS,
        arguments=lambda x, bias, gain: [np.int32(x[1])],
        work_items=lambda x, bias, gain: 4 * x[0],
        group_size=4,
    )
    session = session_of(kernel)
    for rows in (3, 0):
        x = sample((rows, 7))
        expected = x.sum(1, keepdims=True).repeat(7, 1)
        np.testing.assert_allclose(session.run({"x": x})["y"], expected, atol=1e-5)


def test_without_output_shapes_the_numpy_kernel_runs():
    kernel = gk.OpenCLKernel(ROW_BIAS, arguments=row_bias_arguments)
    session = session_of(kernel, ["opencl", "numpy"], infer=None)
    np.testing.assert_array_equal(session.run({"x": sample((2, 7))})["y"], sample((2, 7)))
    assert session.placement == {"mine": "numpy"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "7 parameters"),
        ({"arguments": lambda x, bias, gain: 1 / 0}, "ZeroDivisionError"),
        ({"arguments": lambda x, bias, gain: ["7", 0, gain]}, "'7' is not"),
        ({"arguments": row_bias_arguments, "work_items": lambda x, bias, gain: -1}, "-1 work"),
    ],
)
def test_a_launch_that_cannot_be_right_names_the_node(options, message):
    with pytest.raises(gk.RunError, match=f"'mine'.*{message}"):
        session_of(gk.OpenCLKernel(ROW_BIAS, **options)).run({"x": sample((2, 7))})


def test_a_compile_error_shows_the_compiler_s_words():
    kernel = gk.OpenCLKernel(ROW_BIAS.replace("x[i]", "missing[i]"), arguments=row_bias_arguments)
    with pytest.raises(gk.GraphkitError, match="missing"):
        session_of(kernel).run({"x": sample((2, 7))})


@pytest.mark.parametrize("source", ["", b"", ROW_BIAS + ROW_SUMS])
def test_a_source_holds_one_kernel(source):
    with pytest.raises(gk.GraphError, match="OpenCLKernel's source"):
        gk.OpenCLKernel(source)


def test_describing_a_kernel_does_not_load_opencl():
    script = (
        "import sys, graphkit as gk;"
        "gk.OpenCLKernel('kernel void k(int count) {}'); print('pyopencl' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "False"
