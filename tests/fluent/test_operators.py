"""Python's operators and the elementwise methods agree with numpy in every opset."""

import math

import numpy as np
import pytest

from tests.fluent.harness import check, every_opset, sample

ROW = np.array([1, -2, 3], np.float32)
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 1, -1.5], np.float32)
ORDERING = [
    lambda a, b: a < b,
    lambda a, b: a <= b,
    lambda a, b: a > b,
    lambda a, b: a >= b,
    (lambda a, b: a.equal(b), np.equal),
    (lambda a, b: a.not_equal(b), np.not_equal),
    (lambda a, b: (a > b).where(a, b), lambda a, b: np.where(a > b, a, b)),
]
EXTREMES = [(lambda a, b: a.maximum(b), np.maximum), (lambda a, b: a.minimum(b), np.minimum)]
FLOORED = [
    lambda a, b: a // b,
    lambda a, b: a % b,
    lambda a, b: a // 2,
    lambda a, b: a // -3,
    lambda a, b: a % 3,
    lambda a, b: 7 // b,
    lambda a, b: -7 % b,
    (lambda a, b: a.fmod(b), np.fmod),
]


def erf(x):
    return np.vectorize(math.erf)(x).astype(x.dtype)


@every_opset
def test_float_arithmetic(opset):
    cases = [
        lambda a, b: (a + b) * 2 - 1 / b,
        lambda a, b: ROW + a - (ROW * b) / (2 - ROW),
        lambda a, b: np.float32(2) * -a + abs(+b),
        lambda a, b: a**2 + 2**b,
        lambda a, b: a @ b,
        lambda a, b: ROW @ a.T,
        lambda a, b: divmod(a, b)[1],
        lambda a, b: a < ROW,
        (lambda a, b: a.clip(-1, 2), lambda a, b: a.clip(-1, 2)),
        lambda a, b: a.clip(max=b),
        lambda a, b: a.clip(b.min()),
        (lambda a, b: (a > 0).where(1, 0.5), lambda a, b: np.where(a > 0, 1, 0.5).astype("f")),
        (lambda a, b: a.gemm(a, alpha=2, trans_b=True), lambda a, b: 2 * a @ a.T),
    ]
    check(opset, cases + FLOORED + ORDERING + EXTREMES, sample(4, 3), sample(3), atol=1e-5)


@every_opset
def test_infinities_and_nan(opset):
    cases = [
        (lambda a, b: a.is_nan(), lambda a, b: np.isnan(a)),
        (lambda a, b: a.is_inf(), lambda a, b: np.isinf(a)),
        (lambda a, b: a.is_finite(), lambda a, b: np.isfinite(a)),
        (lambda a, b: a.sign(), lambda a, b: np.sign(a)),
    ]
    check(opset, cases + ORDERING, SPECIAL[:, None], SPECIAL)


@every_opset
def test_float_floor_division_is_exact_from_opset_10(opset):
    divisors = np.array([0.1, -0.1, 0, np.inf] if opset >= 10 else [0.25, -3], np.float32)
    check(opset, FLOORED[:2], np.array([[1], [-1], [0], [6.5]], np.float32), divisors)


@every_opset
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_operators(opset, dtype):
    cases = [
        lambda a, b: a * b - 3,
        lambda a, b: a**2,
        lambda a, b: a @ b[None],
        lambda a, b: a.clip(-2, 3),
        lambda a, b: a & b,
        lambda a, b: a | b,
        lambda a, b: -6 ^ a,
        lambda a, b: ~a,
        lambda a, b: a << abs(b),
        lambda a, b: a >> abs(b),
        lambda a, b: a >> (8 * np.dtype(dtype).itemsize - 1),
        (lambda a, b: a.relu(), lambda a, b: np.maximum(a, 0)),
        (lambda a, b: a.sign(), lambda a, b: np.sign(a)),
        (lambda a, b: a.floor(), lambda a, b: a),
    ]
    column, row = np.arange(-7, 8, dtype=dtype)[:, None], np.array([-3, -1, 2, 5], dtype)
    check(opset, cases + FLOORED + ORDERING + EXTREMES, column, row)


@every_opset
def test_floor_division_at_the_limits_of_int64(opset):
    extremes = np.array([[-(2**63)], [2**63 - 1], [2**53 + 1]])
    check(opset, [*FLOORED[:2], lambda a, b: a & b], extremes, np.array([3, -3, 2**40 + 1]))


@every_opset
def test_bools(opset):
    cases = [
        lambda a, b: (a & b) | ~a,
        lambda a, b: True ^ a,
        (lambda a, b: a.where(b, False), lambda a, b: a & b),
        (lambda a, b: a.expand(2, 3), lambda a, b: np.broadcast_to(a, (2, 3))),
    ]
    flags = np.array([True, False])
    check(opset, cases + ORDERING + EXTREMES, flags[:, None], flags)


@every_opset
def test_unary_functions(opset):
    def softplus(x):
        return np.log1p(np.exp(x))

    def tanh_gelu(x):
        return x / 2 * (1 + np.tanh(math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)))

    same_name = "exp log sqrt reciprocal sin cos tan tanh sinh cosh asin acos atan asinh acosh"
    same_name += " atanh expm1 log1p floor ceil round trunc sign square"
    expected = {name: getattr(np, name) for name in same_name.split()} | {
        "erf": erf,
        "rsqrt": lambda x: x**-0.5,
        "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
        "silu": lambda x: x / (1 + np.exp(-x)),
        "softplus": softplus,
        "softsign": lambda x: x / (1 + abs(x)),
        "mish": lambda x: x * np.tanh(softplus(x)),
        "hard_swish": lambda x: x * np.clip(x / 6 + 0.5, 0, 1),
        "leaky_relu": lambda x: np.where(x > 0, x, x / 100),
        "celu": lambda x: np.where(x > 0, x, np.expm1(x)),
        "thresholded_relu": lambda x: x * (x > 1),
        "gelu": lambda x: x / 2 * (1 + erf(x / math.sqrt(2))),
    }
    cases = [(lambda x, name=name: getattr(x, name)(), want) for name, want in expected.items()]
    cases.append((lambda x: x.gelu("tanh"), tanh_gelu))
    check(opset, cases, np.array([-3.5, -2.5, -0.7, -0.5, 0.001, 0.3, 0.5, 1.5, 4.2], np.float32))
