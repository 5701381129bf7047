"""Gathers, scatters and searches."""

import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, ints, run_kernel, sample

X = sample(4, 3, 2).T
WORDS = np.array([["b", "a", "b"], ["", "é", ""]], object)


@pytest.mark.parametrize(
    ("op_type", "opset", "inputs", "attrs"),
    [
        ("Gather", 7, [X, np.int32(-1)], {"axis": 1}),
        ("Gather", 11, [X, ints(3, -4, 0, 0).reshape(2, 2)], {"axis": -1}),
        ("Gather", 13, [X, ints()], {}),
        ("Gather", 13, [WORDS[0], np.int64(1)], {}),
        ("GatherElements", 11, [X, ints(-1, 0, 1, 2, 2, 0, 1, 1).reshape(1, 4, 2)], {"axis": 1}),
        ("GatherND", 11, [WORDS, ints(1, -2)], {}),
        ("GatherND", 12, [X, ints(2, 0, -1, 1).reshape(2, 2, 1)], {"batch_dims": 1}),
        ("Compress", 9, [X, np.array([False, True])], {"axis": 2}),
        ("Compress", 11, [WORDS, np.array([True, False, True, True])], {}),
        ("OneHot", 11, [ints(0, -1, 3, -4), np.int64(3), sample(2)], {"axis": 0}),
        ("OneHot", 9, [ints(1, 2)[None], ints(3), WORDS[0, :2]], {"axis": 1}),
        ("Scatter", 9, [X, ints(2, 0).reshape(1, 1, 2), sample(1, 1, 2)], {"axis": 1}),
        ("ScatterElements", 11, [WORDS, ints(-1)[None], WORDS[:1, :1]], {}),
        ("ScatterND", 11, [WORDS, ints(1, -1), np.array("z", object)], {}),
        ("ScatterND", 13, [X, ints().reshape(0, 1), sample(0, 3, 4)], {}),
        ("NonZero", 9, [X > 0], {}),
        ("NonZero", 13, [sample(0, 2)], {}),
    ],
)
def test_matches_onnxruntime(op_type, opset, inputs, attrs):
    (result,) = check(op_type, opset, *inputs, **attrs)
    assert result.dtype != object or all(type(word) is str for word in result.flat)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
@pytest.mark.parametrize("dtype", [np.float32, np.int32])
def test_scatters_combine_repeated_indices(reduction, dtype):
    data = X.astype(dtype)
    tuples = ints(1, 2, -1, -1, 0, 0).reshape(3, 2)
    check("ScatterND", 18, data, tuples, sample(3, 4, dtype=dtype), reduction=reduction)
    indices, updates = tuples.reshape(1, 3, 2), sample(1, 3, 2, dtype=dtype)
    check("ScatterElements", 18, data, indices, updates, axis=2, reduction=reduction)


def test_integer_scatter_mean_is_exact_and_rounds_down():
    big = 2**63 - 1
    inputs = ints(big, -1, 9), ints(0, 0, 1), ints(big, big - 3, -2)
    assert_same(
        run_kernel("ScatterElements", 29, *inputs, reduction="mean"), [ints(big - 1, -2, 9)]
    )


@pytest.mark.parametrize("k", [0, 1, 5, 40])
@pytest.mark.parametrize("largest", [0, 1])
def test_top_k_prefers_the_first_of_equal_values(k, largest):
    for x in (sample(2, 40, 3, dtype=np.int64), sample(2, 40, 3), sample(0, 40)):
        check("TopK", 11, x, ints(k), outputs=2, axis=1, largest=largest)


def test_top_k_in_old_opsets_and_with_nan():
    check("TopK", 7, X, outputs=2, k=2)
    check("TopK", 10, X, ints(1), outputs=2, axis=0)
    x = np.array([1, np.nan, 5, 0, 0, 0, 0, 0], np.float32)
    assert_same(run_kernel("TopK", 11, x, ints(2), outputs=2), [x[1:3], ints(1, 2)])


@pytest.mark.parametrize("ordered", [0, 1])
@pytest.mark.parametrize("attrs", [{}, {"axis": 0}, {"axis": -1}])
def test_unique(ordered, attrs):
    for x in (WORDS, ints(3, -1, 3, 0), ints(2, 1, 2, 0, 5, 0, 2, 1, 2).reshape(3, 3)):
        check("Unique", 11, x, outputs=4, sorted=ordered, **attrs)


def test_unique_of_nothing():
    assert_same(run_kernel("Unique", 11, sample(0), outputs=4), [sample(0), *[ints()] * 3])


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Gather", [X, ints(0, 2)], r"index 2 is out of range \[-2, 1\] for axis 0"),
        ("Gather", [X, np.int64(-3)], r"index -3 is out of range \[-2, 1\]"),
        ("Gather", [sample(0), ints(0)], "for axis 0 of size 0"),
        ("GatherElements", [sample(3), ints(3)], r"index 3 is out of range \[-3, 2\]"),
        ("GatherElements", [X, ints(0)], "do not fit data"),
        ("GatherND", [X, ints(0, 3)], "index 3 .* for axis 1"),
        ("GatherND", [X, ints(0, 0, 0, 0)], "are not tuples that address"),
        ("ScatterElements", [sample(3), ints(-4), sample(1)], "index -4"),
        ("ScatterND", [X, ints(2), sample(3, 4)], "index 2"),
        ("ScatterND", [X, ints(0), sample(4)], r"updates must have shape \[3, 4\]"),
        ("TensorScatter", [X, X[:, :2], ints(0, 2)], r"step 3 is out of range \[0, 2\]"),
        ("TopK", [X, ints(5)], r"K is 5, out of range \[0, 4\]"),
        ("OneHot", [ints(0), ints(1, 2), sample(2)], "depth must be a single value"),
    ],
)
def test_errors_name_the_cause(op_type, inputs, message):
    with pytest.raises((IndexError, ValueError), match=message):
        run_kernel(op_type, 24, *inputs)
