import numpy as np
import pytest

from tests.ops.oracle import check, ints, run_kernel, sample


@pytest.mark.parametrize(
    ("left", "right"),
    [
        ((3,), (3,)),
        ((3,), (2, 3, 4)),
        ((2, 5, 3), (3,)),
        ((2, 1, 5, 3), (3, 4)),
        ((2, 1, 5, 3), (4, 3, 2)),
        ((2, 0, 3), (3, 4)),
        ((2, 5, 0), (0, 4)),
    ],
)
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_matmul_shapes(left, right, dtype):
    check("MatMul", 9, sample(*left, dtype=dtype), sample(*right, dtype=dtype), atol=1e-5)


def test_matmul_of_strided_and_broadcast_views():
    a = sample(4, 6, 2).transpose(2, 0, 1)[:, ::-1]
    check("MatMul", 13, a, np.broadcast_to(sample(6, 1), (2, 6, 3)), atol=1e-5)
    check("MatMul", 13, a, sample(6, 6)[:, ::2], atol=1e-5)


@pytest.mark.parametrize("bias", [(), (4,), (2, 1), (2, 4)])
def test_gemm_at_opset_7(bias):
    inputs = sample(3, 2), sample(4, 3), sample(*bias)
    check("Gemm", 7, *inputs, transA=1, transB=1, alpha=0.5, beta=2.0, atol=1e-5)


def test_gemm_ignores_c_when_beta_is_zero():
    check("Gemm", 13, sample(2, 3), sample(3, 4), np.float32("nan"), beta=0.0, atol=1e-5)


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("ba, ac", [(2, 3), (3, 4)]),
        ("...ij,...jk->...ik", [(2, 1, 2, 3), (1, 4, 3, 2)]),
        ("ii->", [(3, 3)]),
        ("bI,Ij,jk->bk", [(2, 3), (3, 4), (4, 2)]),
    ],
)
def test_einsum(equation, shapes):
    check("Einsum", 12, *[sample(*shape) for shape in shapes], equation=equation, atol=1e-4)


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("MatMul", [sample(2, 3), sample(4, 2)], r"multiply \[2,3\] by \[4,2\]"),
        ("Gemm", [sample(1, 3), sample(3, 2), sample(4, 2)], r"C \[4, 2\] to \[1, 2\]"),
        ("Det", [sample(2, 3)], "square matrices"),
        ("GroupedMatMul", [sample(1, 3), sample(2, 3, 4), ints(-1)[None]], r"-1 .* \[0, 1\]"),
    ],
)
def test_errors_name_the_cause(op_type, inputs, message):
    with pytest.raises((ValueError, IndexError), match=message):
        run_kernel(op_type, 29, *inputs)
