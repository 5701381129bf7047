import math

import ml_dtypes
import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, ints, run_kernel, sample

SPECIAL = np.array([np.nan, -np.inf, np.inf, -0.0, 0.5, -1.5, 2.5, 100, -100], np.float32)
TRIGONOMETRIC = ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan"]
HYPERBOLIC = [f"{name}h" for name in TRIGONOMETRIC]
ROUNDING = ["Ceil", "Floor", "Round"]
OTHERS = ["Abs", "Erf", "Exp", "IsInf", "IsNaN", "Log", "Neg", "Reciprocal", "Sqrt"]


@pytest.mark.parametrize("op_type", TRIGONOMETRIC + HYPERBOLIC + ROUNDING + OTHERS)
def test_unary_on_special_scalar_empty_and_strided_inputs(op_type):
    for x in (SPECIAL, sample(), sample(0, 3), sample(4, 6).T[::2]):
        check(op_type, 11, x)


@pytest.mark.parametrize("op_type", ["Add", "Sub", "Mul", "Div", "Pow", "Less", "Greater"])
@pytest.mark.parametrize("shapes", [((), ()), ((2, 1, 3), (4, 1)), ((0, 3), (3,)), ((), (1, 1))])
def test_binary_broadcasts(op_type, shapes):
    check(op_type, 7, sample(*shapes[0]), sample(*shapes[1], seed=1))


def test_opset_6_broadcasts_from_an_axis():
    a, b = sample(2, 3, 4), sample(3)
    assert_same(run_kernel("Add", 6, a, b, broadcast=1, axis=1), [a + b[:, None]])
    assert_same(run_kernel("Mul", 6, a, a[0, 0], broadcast=1), [a * a[0, 0]])


@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integer_division_is_exact_and_truncates(dtype):
    limits = np.iinfo(dtype)
    a = np.array([-11, 11, -11, 147, -1, limits.max, limits.min], dtype)
    b = np.array([4, -4, -4, 49, 5, 3, 7], dtype)
    check("Div", 14, a, b)
    check("Mod", 13, a, b)
    remainders = [abs(int(x)) % abs(int(y)) * int(np.sign(x)) for x, y in zip(a, b, strict=True)]
    assert_same(run_kernel("Mod", 13, a, b, fmod=1), [np.array(remainders, dtype)])


@pytest.mark.parametrize("op_type", ["Div", "Mod"])
def test_integer_division_by_zero_is_an_error(op_type):
    with pytest.raises(ValueError, match="integer division by zero"):
        run_kernel(op_type, 14, ints(1, 2), ints(1, 0))


@pytest.mark.parametrize("base", [np.float32, np.float64, np.int32, np.int64])
@pytest.mark.parametrize("exponent", [np.float32, np.float64, np.int32, np.int64])
def test_pow_has_the_dtype_of_its_base(base, exponent):
    x = np.array([-3, -1, 1, 2, 7], base)
    for power in (0, 2, 3, 5, -1, -2):
        check("Pow", 15, x, np.array(power, exponent))
    check("Pow", 15, x, np.array([[2]], exponent))


@pytest.mark.parametrize("op_type", ["Min", "Max", "Sum", "Mean"])
def test_variadic_operators_broadcast_and_keep_nan(op_type):
    check(op_type, 8, SPECIAL)
    check(op_type, 13, sample(2, 1), SPECIAL, sample())
    check(op_type, 13, SPECIAL, sample(1))


def test_clip_bounds():
    low, high = np.float32(-1), np.float32(2)
    finite = SPECIAL[~np.isinf(SPECIAL)]
    for bounds in ((), (low,), (None, high), (low, high), (high, low)):
        check("Clip", 11, finite, *bounds)
    check("Clip", 6, SPECIAL, min=-1.0)
    check("Clip", 6, sample(), min=-1.0, max=1.0)
    check("Clip", 13, ints(2**62 + 1, -5), np.int64(0), np.int64(2**62 + 3))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
@pytest.mark.parametrize("op_type", ["Add", "Div", "Pow", "Mod", "Max", "Mean", "Sum"])
def test_narrow_floats_round_the_float32_result(op_type, dtype):
    a, b = sample(20, dtype=dtype), sample(20, dtype=dtype, seed=1)
    (wide,) = run_kernel(op_type, 28, a.astype(np.float32), b.astype(np.float32))
    assert_same(run_kernel(op_type, 28, a, b), [wide.astype(dtype)], rtol=0, atol=0)


def test_where_and_equal_on_strings():
    words = np.array(["a", "bc"], object)
    check("Where", 9, np.array([[True], [False]]), words, np.array("z", object))
    check("Equal", 19, words, np.array("bc", object))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_erf_is_within_four_ulps(dtype):
    x = np.concatenate([np.linspace(-7, 7, 70001), np.logspace(-30, 38, 5000)]).astype(dtype)
    exact = np.array([math.erf(value) for value in x.tolist()])
    (result,) = run_kernel("Erf", 13, x)
    assert result.dtype == dtype
    assert (np.abs(result - exact) <= 4 * np.spacing(np.abs(exact).astype(dtype))).all()
    (ends,) = run_kernel("Erf", 13, np.array([np.nan, -np.inf, 20], dtype))
    np.testing.assert_array_equal(ends, [np.nan, -1, 1])
