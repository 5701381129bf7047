import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, ints, run_kernel, sample

KINDS = ["L1", "L2", "LogSum", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]
REDUCTIONS = [f"Reduce{kind}" for kind in KINDS]


@pytest.mark.parametrize("op_type", REDUCTIONS)
@pytest.mark.parametrize("keepdims", [0, 1])
def test_axes_as_attribute_and_as_input(op_type, keepdims):
    x = np.abs(sample(4, 3, 2)).T
    check(op_type, 7, x, keepdims=keepdims)
    check(op_type, 11, x, axes=[-1, 0], keepdims=keepdims)
    check(op_type, 18, x, ints(1), keepdims=keepdims)
    check(op_type, 18, x, ints(), keepdims=keepdims)
    check(op_type, 18, x, ints(), keepdims=keepdims, noop_with_empty_axes=1)
    check(op_type, 18, np.float32(2), keepdims=keepdims)
    check(op_type, 18, sample(0, 3), ints(1), keepdims=keepdims)


@pytest.mark.parametrize("op_type", REDUCTIONS)
@pytest.mark.parametrize("dtype", [np.int32, np.int64])
def test_integers_stay_integers(op_type, dtype):
    check(op_type, 13, np.array([[5, -2, 4], [9, 9, -7]], dtype))


def test_integer_mean_truncates_toward_zero():
    check("ReduceMean", 13, np.array([[-5, -2], [5, 2]], np.int32), axes=[1])


def test_float16_sums_do_not_stall():
    ones = np.ones((5000, 2), np.float16)
    assert_same(run_kernel("ReduceMean", 13, ones, axes=[0]), [ones[:1]])
    (totals,) = run_kernel("CumSum", 14, ones, np.int64(0))
    assert totals[-1, 0] == 5000


def test_log_sum_exp_of_large_and_infinite_values():
    x = np.array([[1000, 1000], [-np.inf, -np.inf], [np.inf, 0]], np.float32)
    expected = np.array([1000 + np.log(2), -np.inf, np.inf], np.float32)
    assert_same(run_kernel("ReduceLogSumExp", 13, x, axes=[1], keepdims=0), [expected])


@pytest.mark.parametrize("op_type", ["ArgMax", "ArgMin"])
def test_arg_extremes_break_ties(op_type):
    x = np.array([[1, 3, 3, 1], [2, 2, 2, 2]], np.int32)
    check(op_type, 7, x)
    check(op_type, 11, x[0], keepdims=0)
    check(op_type, 12, x, axis=-1, select_last_index=1)
    with pytest.raises(ValueError, match="axis 0 is empty"):
        run_kernel(op_type, 13, sample(0, 2))


@pytest.mark.parametrize("exclusive", [0, 1])
@pytest.mark.parametrize("reverse", [0, 1])
def test_cumulative_sum(exclusive, reverse):
    for x in (sample(2, 4, 3, dtype=np.int32), sample(2, 1, 3), sample(2, 0, 3)):
        check("CumSum", 11, x, np.int32(-2), exclusive=exclusive, reverse=reverse)
