import math

import numpy as np
import pytest

import graphkit as gk
from tests.opencl.support import Cases, launches, run_on_opencl, sample

SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, -0.0, 0.5, -1.5, 2.5, 7, -30, 1], np.float32)
# Softplus calls log1p, Elu expm1 and Round rint.
BUILT_INS = (
    "Acos Acosh Asin Asinh Atan Atanh Ceil Cos Cosh Elu Erf Exp Floor Log Round Sin Sinh Softplus "
    "Sqrt Tan Tanh"
)


def test_activations_and_unary_functions():
    cases = Cases()
    x = cases.feed(np.concatenate([sample(40) * 3, SPECIAL[3:]]))
    op = cases.op
    for name in ("Sigmoid", "Softplus", "Softsign", "Mish", "HardSwish", "Selu", "Round", "Gelu"):
        cases.add(op(name, x))
    cases.add(op.Gelu(x, approximate="tanh"))
    cases.add(op.Elu(x, alpha=0.7) + op.Celu(x, alpha=2.0) + op.LeakyRelu(x, alpha=0.3))
    cases.add(op.ThresholdedRelu(x, alpha=0.5) + op.Shrink(x, lambd=1.5, bias=0.25))
    cases.add(op.HardSigmoid(x, alpha=0.3, beta=0.4) + op.PRelu(x, cases.random(1)))
    cases.add(op.Floor(x) * op.Sign(x) + op.Ceil(op.Neg(x)) + op.Sqrt(op.Abs(x)))
    positive = op.Abs(x) + 1.5
    cases.add(op.Log(positive) + op.Reciprocal(positive) + op.Sin(x) + op.Atan(x))
    cases.check()


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_no_lane_of_a_built_in_depends_on_its_neighbours(dtype):
    """Every vector gets an extreme lane, which must leave the other lanes' bits as they were."""
    limits = np.finfo(dtype)
    extremes = [2**23, -1e7, 1e15, limits.max, np.inf, -np.inf, np.nan, limits.smallest_subnormal]
    sizes = np.geomspace(1e-12, 1e9, 96)
    values = np.concatenate([sizes, -sizes, sample(56) * 2, extremes]).astype(dtype)
    # The last row has no strangers: each value fills a vector of any width.
    x = np.tile(values[:, None], (len(extremes) + 1, 1, 16))
    x[:-1, :, 1::4] = np.array(extremes, dtype)[:, None, None]
    cases = Cases()
    first, second = cases.feed(x), cases.feed(x[:, ::-1])
    for name in BUILT_INS.split():
        cases.graph.output(cases.op(name, first), name)
    cases.graph.output(cases.op.Pow(first, second), "Pow")
    cases.graph.output(cases.op.Mod(first, second, fmod=1), "Mod")
    actual = run_on_opencl(cases.model, cases.feeds)
    for name, y in actual.items():
        for row in np.delete(y[:-1], np.s_[1::4], axis=2):
            np.testing.assert_array_equal(row, y[-1, :, :12], err_msg=name)
    with np.errstate(invalid="ignore"):
        for name, function in {"Sin": np.sin, "Cos": np.cos, "Tan": np.tan}.items():
            exact = function(x.astype(np.float64))
            np.testing.assert_allclose(actual[name], exact, 8 * limits.eps, limits.tiny)


def test_own_exp_erf_and_tanh_are_accurate_everywhere():
    tiny = np.geomspace(1e-30, 1, 500)
    x = np.concatenate([np.linspace(-110, 110, 20001), tiny, -tiny, [1e30, -1e30], SPECIAL])
    cases = Cases()
    fed = cases.feed(x.astype(np.float32))
    for name in ("Exp", "Erf", "Tanh", "Sigmoid"):
        cases.graph.output(cases.op(name, fed), name)
    actual = run_on_opencl(cases.model, cases.feeds)
    x = x.astype(np.float32).astype(np.float64)
    with np.errstate(over="ignore"):
        exact = {"Exp": np.exp(x), "Erf": np.vectorize(math.erf)(x), "Tanh": np.tanh(x)}
        exact["Sigmoid"] = 1 / (1 + np.exp(-x))
        for name, expected in exact.items():
            np.testing.assert_allclose(actual[name], expected.astype(np.float32), 6e-7, 2e-38)
    saturated = np.abs(x) > 10
    for name in ("Erf", "Tanh"):
        np.testing.assert_array_equal(actual[name][saturated], np.sign(x[saturated]))


def test_nan_passes_through_min_max_relu_and_clip(family):
    cases = Cases()
    a, b = SPECIAL[:, None], SPECIAL
    x, y = cases.feed(a), cases.feed(b)
    cases.add(cases.op.Max(x, y), np.maximum(a, b))
    cases.add(cases.op.Min(x, y), np.minimum(a, b))
    cases.add(cases.op.Clip(cases.op.Relu(y), None, np.float32(2)), np.clip(b, 0, 2))
    flags = cases.op.Or(cases.op.IsNaN(y), cases.op.IsInf(y, detect_positive=0))
    cases.add(flags, np.isnan(b) | np.isneginf(b))
    cases.check()


def test_broadcasting_and_awkward_shapes(family):
    cases = Cases()
    for left, right in [
        ((), ()),
        ((1,), (37,)),
        ((5, 1), (1, 19)),
        ((3, 1, 7), (2, 1, 4, 1)),
        ((1000, 3), (3,)),
        ((2, 9000), (2, 1)),
        ((0, 4), (4,)),
        ((2, 1) * 5, (1, 2) * 5),
    ]:
        cases.add(cases.random(*left) - cases.random(*right))
    cases.add(cases.op.Transpose(cases.random(70, 131)) - cases.random(131, 70))
    cases.check()


@pytest.mark.parametrize("dtype", ["int8", "uint16", "int32", "int64"])
def test_integer_arithmetic(dtype):
    cases = Cases()
    info = np.iinfo(dtype)
    a = np.array([info.min, info.max, 0, 1, 7, 100, *([-7, -1] if info.min else [])], dtype)[
        :, None
    ]
    b = a[a != 0]
    x, y = cases.feed(a), cases.feed(b)
    with np.errstate(over="ignore"):
        truncated = a // b + ((np.fmod(a, b) != 0) & ((a < 0) != (b < 0))).astype(dtype)
        cases.add(cases.op.Div(x, y), truncated)
        cases.add(cases.op.Mod(x, y) * cases.op.Mod(x, y, fmod=1), np.mod(a, b) * np.fmod(a, b))
        bits = cases.op.BitwiseXor(cases.op.Abs(x), cases.op.BitwiseNot(y))
        cases.add(cases.op.Where(x > y, bits, x - y), np.where(a > b, np.abs(a) ^ ~b, a - b))
    cases.check()


def test_integer_division_by_zero_names_its_node(family):
    cases = Cases()
    x, y = cases.feed(np.arange(20)), cases.feed(np.arange(20) - 19)
    cases.add(cases.op("Div", x + 1, y, name="ratio") + 1)
    with pytest.raises(gk.RunError, match=r"ratio.*division by zero"):
        run_on_opencl(cases.model, cases.feeds)


def test_powers_shifts_and_float_remainders():
    cases = Cases()
    op, x = cases.op, cases.random(3, 11)
    cases.add(op.Pow(x, np.float32(3)) + op.Pow(op.Abs(x), x))
    cases.add(op.Pow(cases.random(21, dtype="int64"), cases.random(21, dtype="int64", low=0)))
    cases.add(op.Mod(x, cases.random(11), fmod=1))
    amounts = np.arange(0, 40, 3, dtype=np.uint32)
    ones = np.full(14, 0x80000001, np.uint32)
    shifted = op.BitShift(cases.feed(ones), cases.feed(amounts), direction="LEFT")
    cases.add(shifted, ones << amounts)
    cases.check()


def test_casts_round_inside_a_chain(family):
    cases = Cases()
    values = sample(29) * 100
    x = cases.feed(values)
    half = values.astype(np.float16)
    cases.add(x.cast(np.float16).cast(np.float32) - x, half.astype(np.float32) - values)
    cases.add(
        x.cast(np.int32).cast(np.uint8).cast(np.float16),
        values.astype("i4").astype("u1").astype("f2"),
    )
    cases.add((x.cast(np.int64) - 1).cast(np.bool_), values.astype(np.int64) != 1)
    cases.check(tolerance=0)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_float_types(dtype):
    cases = Cases()
    a, b = sample((3, 13), dtype), sample(13, dtype, seed=1)
    x, y = cases.feed(a), cases.feed(b)
    chosen = cases.op.Where(x > y, cases.op.Tanh(x) * 0.1, cases.op.Exp(y))
    cases.add(chosen, np.where(a > b, np.tanh(a) * 0.1, np.exp(b)))
    cases.check()


def test_more_operands_and_nodes_than_one_kernel_takes():
    cases = Cases()
    parts = [cases.random(3, 5) for _ in range(19)]
    cases.add(cases.op.Mean(*parts))
    total = parts[0]
    for part in parts * 2:
        total = total * 0.5 + part
    cases.add(total)
    cases.check()


def test_a_chain_is_one_launch_and_a_value_read_elsewhere_survives():
    cases = Cases()
    x, y = cases.random(4, 9), cases.random(9)
    inner = (x + y).relu()
    cases.add(inner * inner.sigmoid() + x)
    assert launches(cases.model, cases.feeds) == [["Add", "Relu", "Sigmoid", "Mul", "Add"]]
    cases.add(cases.op.Transpose(inner))
    cases.add(inner.producer.inputs[0])
    cases.check()


def test_clip_with_attributes_in_an_old_opset():
    cases = Cases(opset=9)
    cases.add(cases.op.Clip(cases.random(17), min=-0.5))
    cases.check()
