import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl.lowering.context import Context
from tests.opencl.ops.integers.cases import IntegerCases
from tests.opencl.support import kernels_run, run_under_oclgrind, use_kernels
from tests.runtime.test_open_plans import Counted

SMALL = (-64, 65)


def operators_launched(cases):
    return [launch["op_types"] for launch in kernels_run(cases.session(), cases.feeds)]


@pytest.mark.parametrize("kernels", ["avx512", "avx2 without dot products"])
def test_sums_are_exact_for_every_window(kernels, monkeypatch):
    use_kernels(monkeypatch, kernels)
    cases = IntegerCases()
    x, signed = cases.image((3, 24, 9, 11)), cases.image((3, 6, 9, 11), "int8")
    for limits in (None, SMALL):
        cases.add_sums(x, (70, 24, 1, 1), limits=limits)
        cases.add_sums(x, (24, 1, 3, 3), limits=limits, pads=[1, 2, 3, 0])
    cases.add_sums(x, (40, 12, 3, 2), pads=[1, 0, 2, 1], strides=[2, 3], dilations=[1, 2])
    cases.add_sums(x, (48, 1, 3, 3), "uint8", zeros="channels", auto_pad="SAME_LOWER")
    cases.add_sums(x, (17, 24, 2, 3), "uint8", (0, 128), zeros=64, strides=[2, 2])
    cases.add_sums(x, (38, 12, 2, 3), zeros="channels", fed=True, pads=[1] * 4)
    cases.add_sums(signed, (5, 6, 3, 3), pads=[4] * 4)
    cases.add_sums(signed, (6, 1, 5, 2), zeros=-9, pads=[5] * 4, strides=[1, 2], dilations=[2, 3])
    cases.add_sums(cases.image((3, 8, 4, 5, 6), "int8"), (9, 8, 2, 3, 2), pads=[1] * 6)
    cases.add_sums(cases.image((3, 200, 300)), (200, 1, 4), pads=[1, 2], strides=[2])
    for zeros in (None, 100):
        picture = cases.image((3, 3, 30, 31), channels_last=False)
        cases.add_sums(picture, (16, 3, 3, 3), zeros=zeros, strides=[2, 2], pads=[0, 0, 1, 1])
    cases.check()


@pytest.mark.parametrize("kernels", ["avx512", "avx2", "neon"])
def test_a_quantised_block_is_a_launch_for_each_convolution(kernels, monkeypatch):
    use_kernels(monkeypatch, kernels)
    cases = IntegerCases()
    cases.add(cases.block(cases.image((2, 24, 9, 11)), SMALL).transpose(0, 2, 3, 1))
    cases.check()
    assert operators_launched(cases) == [
        ["Conv", "Clip", "QuantizeLinear"],
        ["Conv", "Relu", "QuantizeLinear"],
        ["Conv", "QuantizeLinear", "DequantizeLinear", "Add", "Relu", "QuantizeLinear"],
    ]


def test_other_ways_to_finish():
    cases = IntegerCases()
    x, signed = cases.image((2, 20, 5, 6)), cases.image((2, 20, 5, 6), "int8")
    floats = cases.dequantized(x)
    cases.add(cases.block(signed))
    cases.add(cases.group(floats, (7, 20, 1, 1)))
    cases.add(cases.quantized(cases.group(floats, (20, 20, 1, 1)) + floats))
    cases.add(cases.quantized(cases.group(floats, (20, 20, 1, 1)), scale=-0.25))
    cases.add(cases.qlinear(signed, (7, 20, 1, 1), "int8", fed=True))
    parts = [cases.qlinear(x, (count, 20, 1, 1)) for count in (18, 5)]
    cases.add(parts[0].concat(parts[1], cases.qlinear(x, (20, 1, 3, 3), pads=[1] * 4), axis=1))
    levels, scale, zero = cases.op.DynamicQuantizeLinear(cases.dequantized(x, 2.0))
    cases.add(cases.group(cases.op.DequantizeLinear(levels, scale, zero), (7, 20, 1, 1)))
    cases.check()


def test_onnx_runtimes_operators_on_bytes_join_the_convolution():
    cases = IntegerCases()
    x, levels = cases.image((2, 20, 5, 6)), (np.float32(0.25), np.uint8(101))
    y = cases.qlinear(x, (20, 20, 1, 1))
    for op_type, scale in (("QLinearAdd", 0.5), ("QLinearMul", 8)):
        result = (np.float32(scale), np.uint8(101))
        y = cases.op(op_type, y, *levels, x, *levels, *result, domain="com.microsoft")
    mean = cases.op(
        "QLinearGlobalAveragePool", y[..., :4, :4], *levels, *levels, domain="com.microsoft"
    )
    cases.add(mean)
    cases.check()
    first, *others = operators_launched(cases)
    assert {"QLinearConv", "Add", "Mul"} < set(first)
    assert len(others) == 2


@pytest.mark.parametrize("kernels", ["avx512", "avx2"])
def test_a_quantised_activation_is_a_table(kernels, monkeypatch):
    use_kernels(monkeypatch, kernels)
    cases, tables, shared = IntegerCases(), set(), Context.shared
    monkeypatch.setattr(Context, "shared", lambda ctx, a: tables.add(a.tobytes()) or shared(ctx, a))
    for dtype in ("int8", "uint8"):
        x = cases.dequantized(cases.feed(np.arange(259).astype(dtype)), 0.03)
        cases.add(cases.quantized(cases.swish(x).tanh() * 3, 0.02, 5, dtype))
    # Two tensors of bytes have no table.
    a, b = (cases.dequantized(cases.image((3, 5, 7))) for _ in range(2))
    cases.add(cases.quantized(a.relu() - b))
    cases.check()
    assert len(operators_launched(cases)) == 3
    results = list(cases.session().run(cases.feeds).values())
    assert {each[:256].tobytes() for each in results[:2]} <= tables


def test_moves_between_convolutions_stay_in_bytes():
    cases = IntegerCases()
    x = cases.dequantized(cases.image((2, 8, 6, 6)))
    left = cases.shuffled(cases.wrapped(cases.group(x, (36, 4, 1, 1))), 2)
    right = cases.wrapped(cases.group(x, (16, 8, 1, 1)), 0.125, 9)
    both = cases.wrapped(cases.wrapped(left).concat(right, axis=1))
    pooled = cases.op.MaxPool(both, kernel_shape=[2, 2], strides=[2, 2])
    cases.add(cases.quantized(pooled.transpose(0, 2, 3, 1)))
    cases.check()
    assert operators_launched(cases)[:4] == [
        ["Conv", "QuantizeLinear", "Reshape", "Transpose", "Reshape"],
        ["Conv", "QuantizeLinear", "DequantizeLinear", "QuantizeLinear"],
        ["Concat"],
        ["MaxPool"],
    ]


def test_new_image_sizes_need_no_new_plan(tmp_path, monkeypatch):
    use_kernels(monkeypatch, "cpu")  # A GPU plans again where another size of block is better.
    cases = IntegerCases()
    x = cases.graph.input("x", "uint8", (1, "H", "W", 24)).transpose(0, 3, 1, 2)
    cases.add(cases.qlinear(cases.block(x, SMALL), (24, 24, 3, 3), pads=[1] * 4))
    counted, plans = Counted(cases.model, ["opencl"], tmp_path), []
    numpy = gk.Session(cases.model, providers=["numpy"])
    for size in ((5, 6), (7, 9), (8, 7), (30, 41)):
        feeds = {"x": cases.levels((1, *size, 24))}
        results, made = counted.run(feeds)
        np.testing.assert_equal(results, numpy.run(feeds))
        plans.append(made)
    assert plans == [1, 1, 0, 0]


def test_zero_points_of_the_wrong_shape_are_refused_by_name():
    cases = IntegerCases()
    zeros = cases.graph.input("zeros", "int8", ("N",))
    cases.add(
        cases.op.ConvInteger(cases.image((1, 4, 3)), cases.levels((5, 4, 1), "int8"), None, zeros)
    )
    session = gk.Session(cases.model, providers=["opencl", "numpy"])
    with pytest.raises(gk.RunError, match=r"ConvInteger.*zero point"):
        session.run({**cases.feeds, "zeros": np.zeros(3, np.int8)})


@pytest.mark.parametrize("kernels", ["avx512", "gpu"])
def test_integer_convolutions_under_oclgrind(kernels, monkeypatch):
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", kernels)
    run_under_oclgrind("tests.opencl.ops.integers.cases")
