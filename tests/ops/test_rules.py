"""What the shape rules claim, and what they refuse."""

import numpy as np
import pytest

from graphkit.errors import GraphError
from graphkit.ops import Fact
from graphkit.types import INT64, TensorType
from tests.ops.nodes import infer

END = 2**63 - 1
IMAGE = "float[N,4,H,8]"
N = Fact(TensorType(INT64, ()), computed=("N",))

INFERRED = [
    ("Add", ["float[N,1]", "float[3]"], {}, "float[N,3]"),
    ("Add", ["float[N]", "float[M]"], {}, 'float["max(M, N)*min(1, M, N)"]'),
    ("Add", ["float[N]", "float[?]"], {}, "float[?]"),
    ("Add", ["float[N]", "float[4]"], {}, "float[4]"),
    ("Add", ["float[N]", "float[]"], {}, "float[]"),
    ("Add", ["float[2,3,4]", "float[3]"], {"opset": 6, "broadcast": 1, "axis": 1}, "float[2,3,4]"),
    ("Where", ["bool[N,1]", "float", "float[M]"], {}, "float[N,M]"),
    ("Dropout", ["float[N]"], {"opset": 7, "outputs": 2}, "float[N]"),
    ("Dropout", ["float[N]"], {"outputs": 2}, "bool[N]"),
    ("Cast", ["float[N]"], {"opset": 1, "to": "INT32"}, "int32[N]"),
    ("MatMul", ["float[3]", "float[B,3,4]"], {}, "float[B,4]"),
    ("MatMul", ["float[B,1,N,3]", "float[H,3,4]"], {}, "float[B,H,N,4]"),
    ("MatMul", ["float[3]", "float[3]"], {}, "float"),
    ("Gemm", ["float[3,N]", "float[4,3]", "float[4]"], {"transA": 1, "transB": 1}, "float[N,4]"),
    ("Gemm", ["float[B,N,3]", "float[3,4]"], {"opset": 29}, "float[B,N,4]"),
    ("Einsum", ["float[B,N,3]", "float[3,4]"], {"equation": "...j, jA"}, "float[B,N,4]"),
    ("ReduceSum", ["float[N,3]", [-1]], {"keepdims": 0}, "float[N]"),
    ("ReduceSum", ["float[N,3]"], {"noop_with_empty_axes": 1}, "float[N,3]"),
    ("ReduceSum", ["float[N,1]", "int64[1]"], {}, "float[?,1]"),
    ("ReduceMax", ["float[]"], {"keepdims": 0}, "float"),
    ("TopK", ["float[N,9]", ("K",)], {"outputs": 2}, "int64[N,K]"),
    ("LayerNormalization", ["float16[N,3]", "float16[3]"], {"outputs": 2}, "float[N,1]"),
    ("Conv", [IMAGE, "float[6,2,3,3]"], {"group": 2, "pads": [1, 0, 1, 0]}, "float[N,6,H,6]"),
    ("Conv", [IMAGE, "float[6,4,1,1]"], {"strides": [2, 2]}, 'float[N,6,"(H + 1) // 2",4]'),
    ("ConvTranspose", [IMAGE, "float[4,3,2,2]"], {"strides": [2, 2]}, 'float[N,3,"2*H",16]'),
    ("Resize", [IMAGE, None, [1.0, 1, 2, 2]], {}, 'float[N,4,"2*H",16]'),
    ("Resize", [IMAGE, None, None, ("N", 4, "S", 5)], {}, "float[N,4,S,5]"),
    ("Reshape", ["float[N,3,4]", [-1, 12]], {}, "float[N,12]"),
    ("Reshape", ["float[N,3,4]", [-1, 4]], {}, 'float["3*N",4]'),
    ("Reshape", ["float[B,S,64]", ("B", "S", -1, 16)], {}, "float[B,S,4,16]"),
    ("Reshape", ["float[?,?,64]", [0, 0, -1, 16]], {}, "float[?,?,4,16]"),
    ("Reshape", ["float[?,64]", (None, -1)], {}, "float[?,?]"),
    ("Reshape", ["float[0,3]", [3, 0]], {"allowzero": 1}, "float[3,0]"),
    ("Flatten", ["float[N,1,3]"], {"axis": -1}, "float[N,3]"),
    ("Squeeze", ["float[N,1]"], {}, "float[]"),
    ("Squeeze", ["float[N,3]", [0]], {}, "float[3]"),
    ("Unsqueeze", ["float[N]", [-1, 0]], {}, "float[1,N,1]"),
    ("Concat", ["float[N,0]", "float[?,M]"], {"axis": 1}, "float[N,M]"),
    ("Concat", ["float[N,2]", "float[]"], {"axis": 1}, "float[N,?]"),
    ("Split", ["float[N,7]"], {"axis": 1, "num_outputs": 3, "outputs": 3}, "float[N,1]"),
    ("Slice", ["float[512]", [0], ("N",)], {}, 'float["min(512, N)"]'),
    ("Slice", ["float[N]", [0], [END]], {}, "float[N]"),
    ("Slice", ["float[N]", [-1], [END]], {}, 'float["min(1, N)"]'),
    ("Slice", ["float[N,3]", [-1], [-END], [0], [-1]], {}, "float[N,3]"),
    ("Slice", ["float[N,3]", [0], [1], "int64[1]"], {}, "float[?,?]"),
    ("Pad", ["float[N,3]", [1, 2], None, [-1]], {}, "float[N,6]"),
    ("Tile", ["float[1,3]", ("N", 2)], {}, "float[N,6]"),
    ("Expand", ["float[1,M]", ("N", "K")], {}, 'float[N,"max(K, M)*min(1, K, M)"]'),
    ("Gather", ["float[9,4]", "int64[B,S]"], {}, "float[B,S,4]"),
    ("GatherND", ["float[B,5,4]", "int64[B,K,1]"], {"batch_dims": 1}, "float[B,K,4]"),
    ("Range", [0, N, 1], {}, "int64[N]"),
    ("Range", [1, N, 1], {}, 'int64["max(0, N - 1)"]'),
    ("OneHot", ["int64[B]", 5, [0.0, 1.0]], {}, "float[B,5]"),
    ("NonZero", ["float[N,3]"], {}, "int64[2,?]"),
    ("QuantizeLinear", ["float[N,3]", "float[3]", "int8[3]"], {}, "int8[N,3]"),
    ("LSTM", ["float[T,B,3]", "float[1,8,3]", "float[1,8,2]"], {}, "float[T,1,B,2]"),
    ("Attention", ["float[B,2,S,8]"] * 3, {"opset": 23, "outputs": 4}, "float[B,2,S,S]"),
]

REFUSED = [
    ("Add", ["float[N,3]", "float[4]"], {}, r"\[N,3\] and \[4\] do not broadcast"),
    ("Add", ["float[2,3]", "float[3]"], {"opset": 6}, "broadcast=1"),
    ("Cast", ["float"], {"to": 999}, "not an ONNX element type"),
    ("Gelu", ["float"], {"approximate": "fast"}, "one of 'none', 'tanh'"),
    ("Clip", ["float[3]", "float[3]"], {}, "single value"),
    ("MatMul", ["float[N,3]", "float[4,5]"], {}, "inner sizes 3 and 4"),
    ("MatMul", ["float[2,1,3]", "float[4,3,5]"], {}, "batch sizes"),
    ("Gemm", ["float[N,3]", "float[3,5]", "float[4]"], {}, "does not broadcast"),
    ("Einsum", ["float[2,3]", "float[4]"], {"equation": "ij,j"}, "label 'j'"),
    ("Einsum", ["float[2,3]"], {"equation": "ij->k"}, "label 'k'"),
    ("Softmax", ["float[N,3]"], {"axis": 2}, "use -2 to 1"),
    ("TopK", ["float[N,3]", [4]], {"outputs": 2}, "top 4"),
    ("BatchNormalization", [IMAGE, *["float[3]"] * 4], {}, r"needs \[4\]"),
    ("Conv", [IMAGE, "float[6,3,3,3]"], {}, "4 channels"),
    ("Conv", [IMAGE, "float[5,2,3,3]"], {"group": 2}, "5 filters"),
    ("Conv", [IMAGE, "float[6,4,3,3]"], {"strides": [0, 1]}, "strides"),
    ("Conv", [IMAGE, "float[6,4,3,9]"], {}, "does not fit"),
    ("MaxPool", [IMAGE], {"kernel_shape": [2]}, "needs rank 3"),
    ("Resize", [IMAGE], {}, "scales or sizes"),
    ("Resize", [IMAGE, None, [2.0, 2.0]], {}, "2 values for 4 axes"),
    ("Reshape", ["float[2,3]", [4, -1]], {}, "cannot reshape"),
    ("Reshape", ["float[N,3]", ("N", 4)], {}, "cannot reshape"),
    ("Reshape", ["float[N]", [-1, -1]], {}, "one -1"),
    ("Squeeze", ["float[N,3]", [1]], {}, "its size is 3"),
    ("Transpose", ["float[N,3]"], {"perm": [0, 0]}, "each axis"),
    ("Concat", ["float[2,3]", "float[2,4]"], {"axis": 0}, "cannot join"),
    ("Split", ["float[5]", [2, 2]], {"outputs": 2}, "adds up to 4"),
    ("Slice", ["float[5]", [0], [5], [0], [0]], {}, "cannot hold 0"),
    ("Pad", ["float[N,3]", [1, 1]], {}, "needs 4 values"),
    ("Gather", ["float[3]", 3], {}, "index 3 is out of range"),
    ("Range", [0, 5, 0], {}, "delta"),
]

COMPUTED = [
    ("Shape", ["float[N,?,3]"], {"start": -2}, (None, 3)),
    ("Size", ["float[N,1]"], {}, ("N",)),
    ("Slice", [("N", 3, 4), [-1], [-END], [0], [-2]], {}, (4, "N")),
    ("Concat", [("N",), "int64[1]", [2]], {"axis": 0}, ("N", None, 2)),
    ("Split", [("N", 3, "M"), [1, 2]], {"outputs": 2}, (3, "M")),
    ("Cast", [("N", 2**40, 3)], {"to": 6}, ("N", None, 3)),
    ("Cast", [("N", 0)], {"to": 9}, ("min(1, N)", False)),
    ("Mul", [("N", "N", 2, 2**62), [1, 2, 3, 4]], {}, ("N", "2*N", 6, None)),
    ("Div", [(-7, "N", 1), [2, 1, 0]], {}, (-3, "N", None)),
    ("Mod", [(-7, 7), [2, -2]], {}, (1, -1)),
    ("Mod", [(-7, 7), [2, -2]], {"fmod": 1}, (-1, 1)),
    (
        "Equal",
        [("N", "N", "N", None), (-1, 0, "N", None)],
        {},
        (0, "max(0, N - 1) + 1 - N", 1, None),
    ),
    ("Where", [[True, False], [1, 1], ("N", "M")], {}, (1, "M")),
    ("ReduceProd", [(1, "N")], {}, ("N",)),
    ("Expand", [N, [2]], {}, ("N", "N")),
    ("ConstantOfShape", [[2]], {"value": np.array([7])}, (7, 7)),
    ("Identity", [[1, 2]], {}, (1, 2)),
]


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "expected"), INFERRED)
def test_output_type(op_type, inputs, attrs, expected):
    assert str(infer(op_type, *inputs, **attrs).type) == expected


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "message"), REFUSED)
def test_refusal_names_the_cause(op_type, inputs, attrs, message):
    with pytest.raises(GraphError, match=message):
        infer(op_type, *inputs, **attrs)


@pytest.mark.parametrize(("op_type", "inputs", "attrs", "expected"), COMPUTED)
def test_small_values_propagate_without_becoming_constants(op_type, inputs, attrs, expected):
    result = infer(op_type, *inputs, **attrs)
    assert (result.computed, result.tensor) == (expected, None)


def test_shape_arithmetic_keeps_a_name():
    batch = infer("Unsqueeze", infer("Gather", infer("Shape", "float[N,3,4]"), 0), [0])
    target = infer("Concat", batch, [-1], axis=0)
    assert infer("Reshape", "float[N,3,4]", target).shape == ("N", 12)


def test_a_ceil_mode_window_may_not_start_in_the_end_padding():
    attrs = {"kernel_shape": [2], "strides": [2], "pads": [1, 1], "ceil_mode": 1}
    assert infer("MaxPool", "float[1,1,5]", **attrs).shape == (1, 1, 3)
