import itertools

import numpy as np
import pytest

import graphkit as gk
from tests.ops.microsoft.oracle import Fed, assert_like_onnxruntime, batch, normal, one_node
from tests.support import assert_close


@pytest.mark.parametrize("flags", list(itertools.product([0, 1], repeat=4)))
def test_matmul_permutes_either_operand(flags):
    attributes = dict(zip(["transA", "transB", "transBatchA", "transBatchB"], flags, strict=True))

    def operand(side, *matrix):
        rows, columns = matrix[::-1] if attributes[f"trans{side}"] else matrix
        is_moved = attributes[f"transBatch{side}"]
        return Fed(normal(*((rows, 2, 3, columns) if is_moved else (2, 3, rows, columns))))

    operands = operand("A", 4, 5), operand("B", 5, 6)
    assert_like_onnxruntime(*one_node("FusedMatMul", *operands, alpha=0.5, **attributes))


@pytest.mark.parametrize("op_type", ["FusedMatMul", "TransposeMatMul"])
@pytest.mark.parametrize(("left", "right"), [((5,), (2, 6, 5)), ((2, 1, 5, 4), (3, 6, 5))])
def test_matmul_broadcasts_and_leaves_vectors_alone(op_type, left, right, provider):
    model, feeds = one_node(op_type, Fed(normal(*left)), normal(*right), transA=1, transB=1)
    assert_like_onnxruntime(model, feeds, [provider])


def test_a_transposed_matrix_times_a_vector_which_onnxruntime_gets_wrong():
    a, b = normal(2, 5, 4), normal(5)
    model, feeds = one_node("FusedMatMul", Fed(a), b, transA=1, transB=1)
    assert_close(model.into_session(providers=["numpy"]).run(feeds), {"y0": b @ a})


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", {}), ("Sigmoid", {}), ("Tanh", {}), ("Softplus", {}), ("Softsign", {}),
        ("Elu", {"alpha": 0.7}), ("LeakyRelu", {"alpha": 0.2}), ("ThresholdedRelu", {"alpha": 0.5}),
        ("HardSigmoid", {"alpha": 0.3, "beta": 0.4}), ("Selu", {"alpha": 1.5, "gamma": 1.2}),
        ("ScaledTanh", {"alpha": 2.0, "beta": 0.3}), ("Celu", {"alpha": 0.7}),
        ("ParametricSoftplus", {"alpha": 2.0, "beta": 0.3}),
    ],
)  # fmt: skip
def test_gemm_with_each_activation(activation, parameters):
    attributes = {f"activation_{name}": value for name, value in parameters.items()}
    inputs = batch(normal(3, 5)), normal(4, 5), normal(4)
    assert_like_onnxruntime(
        *one_node("FusedGemm", *inputs, transB=1, activation=activation, **attributes)
    )


@pytest.mark.parametrize("opset", [9, 17])
@pytest.mark.parametrize("added", [None, normal(3, 1), normal(3, 4)])
def test_gemm_with_factors(added, opset):
    attributes = {"transA": 1, "alpha": 0.5, "beta": 2.0, "activation": "Tanh", "opset": opset}
    inputs = Fed(normal(5, 3)), normal(5, 4), added
    assert_like_onnxruntime(*one_node("FusedGemm", *inputs, **attributes))


IMAGE = batch(normal(2, 4, 7, 6))


@pytest.mark.parametrize(
    ("activation", "parameters"),
    [
        ("Relu", None), ("Tanh", None), ("Sigmoid", None), ("LeakyRelu", [0.2]),
        ("Clip", [-1.0, 2.0]), ("HardSigmoid", [0.3, 0.4]), (None, None),
    ],
)  # fmt: skip
@pytest.mark.parametrize("residual", [None, batch(normal(2, 6, 5, 4))])
def test_conv_with_each_activation(activation, parameters, residual):
    inputs = IMAGE, normal(6, 4, 3, 3), normal(6), residual
    assert_like_onnxruntime(
        *one_node("FusedConv", *inputs, activation=activation, activation_params=parameters)
    )


@pytest.mark.parametrize(
    "window",
    [
        {"pads": [1, 0, 2, 1], "strides": [2, 1], "kernel_shape": [3, 3]},
        {"dilations": [2, 1]},
        {"auto_pad": "SAME_LOWER", "strides": [2, 2]},
    ],
)
def test_conv_in_groups(window, provider):
    inputs = IMAGE, normal(6, 2, 3, 3)
    model, feeds = one_node("FusedConv", *inputs, group=2, activation="Relu", **window)
    assert_like_onnxruntime(model, feeds, [provider])


@pytest.mark.parametrize(("activation", "why"), [("Odd", "not supported"), ("Clip", "needs 2")])
def test_an_activation_that_cannot_be_applied_is_named(activation, why):
    model, _ = one_node("FusedConv", IMAGE, normal(6, 4, 3, 3), activation=activation)
    with pytest.raises(gk.GraphError, match=f"FusedConv.*{activation}.*{why}"):
        model.into_session()


def test_a_float16_product_is_scaled_before_it_can_overflow():
    x = np.full((2, 64), 64, np.float16)
    model, feeds = one_node("FusedMatMul", Fed(x), x, transB=1, alpha=0.125)
    assert (model.into_session(providers=["numpy"]).run(feeds)["y0"] == 32768).all()
