import numpy as np
import pytest

from tests.opencl.support import Cases, launches, sample

SHAPES = [
    ((1, 1), (1, 1)),
    ((1, 39), (39, 30)),
    ((7, 13), (13, 67)),
    ((131, 33), (33, 5)),
    ((2, 3, 5, 17), (17, 25)),
    ((2, 1, 5, 9), (3, 9, 11)),
    ((6, 9), (4, 9, 2)),
    ((9,), (2, 9, 3)),
    ((2, 4, 9), (9,)),
    ((9,), (9,)),
]


def test_shapes_with_fed_and_constant_operands(family):
    cases = Cases()
    for left, right in SHAPES:
        cases.add(cases.random(*left) @ cases.random(*right))
        cases.add(cases.random(*left) @ cases.weight(*right))
    turned = cases.op.Transpose(cases.random(3, 10, 7), perm=[0, 2, 1])
    cases.add(turned @ cases.weight(10, 4))
    cases.add(cases.weight(5, 10) @ cases.op.Transpose(cases.random(3, 10)))
    cases.add(cases.random(3, 0) @ cases.random(0, 4), np.zeros((3, 4), np.float32))
    cases.add(cases.random(3, 0) @ cases.weight(0, 4), np.zeros((3, 4), np.float32))
    cases.check()


def test_gemm(family):
    cases = Cases()
    gemm = cases.op.Gemm
    for addend in [(30,), (5, 1), (5, 30)]:
        c = cases.random(*addend)
        cases.add(gemm(cases.random(5, 7), cases.weight(30, 7), c, transB=1, alpha=0.5, beta=2.0))
        cases.add(gemm(cases.random(7, 5), cases.random(7, 30), c, transA=1, alpha=3.0, beta=0.1))
    cases.add(gemm(cases.random(5, 7), cases.random(30, 7), transB=1))
    cases.check()


@pytest.mark.parametrize("dtype", ["float16", "float64", "int64"])
def test_other_dtypes(dtype):
    cases = Cases()
    a, b = sample((2, 5, 11), dtype), sample((11, 27), dtype, seed=1)
    cases.add(cases.feed(a) @ cases.feed(b), a @ b)
    cases.add(cases.feed(a) @ b, a @ b)
    cases.check()


def test_bias_activation_and_residual_share_the_launch(family):
    cases = Cases()
    residual = cases.random(5, 29)
    hidden = cases.random(2, 5, 12) @ cases.weight(12, 29) + cases.weight(29)
    cases.add(cases.op.Gelu(hidden) + residual)
    cases.check()
    assert launches(cases.model, cases.feeds)[-1] == ["MatMul", "Add", "Gelu", "Add"]


def test_a_product_that_is_broadcast_or_read_twice_is_still_right():
    cases = Cases()
    product = cases.random(1, 6) @ cases.weight(6, 10)
    cases.add(product + cases.random(4, 10))
    other = cases.random(3, 6) @ cases.weight(6, 3)
    cases.add(other + cases.op.Transpose(other))
    cases.check()
