import numpy as np

import graphkit as gk
from tests.opencl.ops.agreement import Agreement
from tests.opencl.support import launches, opencl_session, programs_built, sample


def bytes_of(shape, dtype, seed=0):
    limits = np.iinfo(dtype)
    return sample(shape, dtype, seed, low=limits.min, high=limits.max + 1)


def test_quantize_and_dequantize_by_tensor_axis_and_block():
    cases = Agreement()
    x = cases.feed(sample((3, 11, 9)) * 20)
    for shape, attrs in [((), {}), ((11,), {"axis": 1}), ((3, 3, 9), {"block_size": 4})]:
        scale = cases.feed(np.abs(sample(shape)) + np.float32(0.1))
        zero_point = cases.feed(bytes_of(shape, np.int8))
        cases.add(cases.op.QuantizeLinear(x, scale, zero_point, **attrs))
        stored = cases.feed(bytes_of((3, 11, 9), np.int8))
        cases.add(cases.op.DequantizeLinear(stored, scale, zero_point, **attrs))
    edges = cases.feed(np.array([0.5, 1.5, 2.5, -1, 1e30, np.inf, -np.inf, np.nan], np.float32))
    cases.add_alone(cases.op.QuantizeLinear(edges, np.float32(1)))
    cases.check()


def test_dynamic_quantization(family):
    cases = Agreement()
    for x in [sample((3, 7)), sample(70_001), abs(sample(5)), -abs(sample(9)), np.zeros(3, "f")]:
        cases.add_all(cases.op.DynamicQuantizeLinear(cases.feed(x)))
    cases.check()


def test_integer_products_are_exact(family):
    cases = Agreement()
    shapes = [((5, 19), (19, 53)), ((2, 1, 3, 6), (4, 6, 9)), ((7,), (7, 3)), ((2, 3), (3,))]
    for a_shape, b_shape in shapes:
        a, a_zero = (cases.feed(bytes_of(shape, np.uint8)) for shape in (a_shape, ()))
        b, b_zero = bytes_of(b_shape, np.int8), bytes_of(b_shape[-1:] * (len(b_shape) == 2), "i1")
        add = cases.add if min(len(a_shape), len(b_shape)) > 1 else cases.add_alone
        # On some processors, ONNX Runtime saturates unsigned times signed bytes.
        cases.add_alone(cases.op.MatMulInteger(a, b, a_zero, b_zero))
        add(cases.op.MatMulInteger(a, cases.feed(b.view("u1")), a_zero, b_zero.view("u1")))
    # This sum is far beyond the integers that float32 holds.
    largest = np.full((2, 4099), 255, np.uint8)
    total = cases.op.MatMulInteger(cases.feed(largest), largest.T.copy())
    cases.add(total, np.full((2, 2), 255 * 255 * 4099, np.int32))
    cases.check()


def test_qlinear_matmul():
    cases = Agreement()
    a = cases.feed(bytes_of((2, 5, 19), np.uint8)), np.float32(0.02), np.uint8(121)
    b = bytes_of((19, 11), np.uint8), np.linspace(0.01, 0.02, 11, dtype="f"), bytes_of(11, "u1")
    cases.add(cases.op.QLinearMatMul(*a, *b, np.float32(0.3), np.uint8(100)))
    cases.check()


def quantized_layer(graph, x, depth):
    op = graph.op
    y, scale, zero_point = op.DynamicQuantizeLinear(x)
    gain = op.Mul(scale, np.float32(0.01))
    product = op.MatMulInteger(y, bytes_of((depth, 21), np.uint8), zero_point, np.uint8(128))
    return op.Add(op.Mul(op.Cast(product, to=1), gain), sample(21))


def test_a_dynamically_quantized_layer_scales_in_its_product():
    for depth in (19, 20):
        cases = Agreement()
        cases.add(quantized_layer(cases.graph, cases.random(2, 5, depth), depth))
        cases.check()
    quantize, product = ["DynamicQuantizeLinear"], ["MatMulInteger", "Cast", "Mul", "Add"]
    assert launches(cases.model, cases.feeds) == [quantize, quantize, product]


def test_a_new_length_builds_nothing():
    graph = gk.Graph(opset=22)
    graph.output(quantized_layer(graph, graph.input("x", np.float32, ["N", 18]), 18), "y")
    session = opencl_session(gk.Model(graph))
    session.run({"x": sample((3, 18))})
    built = programs_built()
    for length in (1, 0, 1000):
        assert session.run({"x": sample((length, 18))})["y"].shape == (length, 21)
    assert programs_built() == built
