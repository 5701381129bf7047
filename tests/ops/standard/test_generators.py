"""Constants, ranges and random operators."""

import numpy as np
import pytest
from onnx import TensorProto

from graphkit.types import SparseTensor
from tests.ops.oracle import assert_same, check, ints, run_kernel, sample


@pytest.mark.parametrize(
    "attrs",
    [
        {"value_float": 1.5},
        {"value_floats": [1.0, 2.0]},
        {"value_int": 3},
        {"value_ints": [3, 4]},
        {"value_string": "a"},
        {"value_strings": ["a", "bc"]},
        {"value": sample(2, 2, dtype=np.int8)},
    ],
)
def test_constant_forms(attrs):
    check("Constant", 13, **attrs)


def test_sparse_constant_becomes_dense():
    sparse = SparseTensor(ints(7), [[1, 0]], (2, 2))
    assert_same(run_kernel("Constant", 13, sparse_value=sparse), [ints(0, 0, 7, 0).reshape(2, 2)])


def test_filled_tensors():
    check("ConstantOfShape", 9, ints())
    check("ConstantOfShape", 9, ints(2, 0), value=ints(1))
    check("ConstantOfShape", 9, ints(2), value=ints(2**62 + 1))
    check("EyeLike", 9, sample(2, 4), k=-1, dtype=TensorProto.INT64)


@pytest.mark.parametrize(
    ("dtype", "bounds"),
    [
        (np.int16, (-30000, 30000, 7000)),
        (np.int32, (5, -4, -3)),
        (np.int64, (5, 5, 1)),
        (np.int64, (5, 0, 1)),
        (np.float32, (0, 1, 0.1)),
        (np.float32, (0.1, 0.4, 0.1)),
        (np.float64, (1, -1, -0.3)),
    ],
)
def test_range(dtype, bounds):
    check("Range", 11, *map(dtype, bounds))


def test_range_of_large_integers_is_exact():
    first = 2**62
    result = run_kernel("Range", 11, *ints(first, first + 5, 2))
    assert_same(result, [ints(first, first + 2, first + 4)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "attrs", "dtype", "mean", "deviation"),
    [
        ("RandomNormal", [], {"shape": [9000], "mean": 2.0, "scale": 0.5}, np.float32, 2, 0.5),
        ("RandomUniform", [], {"shape": [9000], "low": -1.0, "dtype": 11}, np.float64, 0, 0.577),
        ("RandomNormalLike", [np.zeros(9000, np.float16)], {}, np.float16, 0, 1),
        ("RandomUniformLike", [np.zeros(9000, int)], {"dtype": 1}, np.float32, 0.5, 0.289),
        ("Bernoulli", [np.full(9000, 0.2)], {"dtype": 9}, np.bool_, 0.2, 0.4),
        ("Multinomial", [np.log([[1, 4]] * 3)], {"sample_size": 3000}, np.int32, 0.8, 0.4),
        ("Dropout", [np.ones(9000), np.float32(0.2), np.True_], {}, np.float64, 1, 0.5),
    ],
)
def test_random_distributions_and_seeds(op_type, inputs, attrs, dtype, mean, deviation):
    def draw(**seed):
        return run_kernel(op_type, 22, *inputs, **attrs, **seed)[0]

    values = draw(seed=1)
    assert (values.dtype, values.size) == (dtype, 9000)
    assert values.astype(float).mean() == pytest.approx(mean, abs=0.04)
    assert values.astype(float).std() == pytest.approx(deviation, abs=0.04)
    assert np.array_equal(values, draw(seed=1))
    assert not np.array_equal(values, draw(seed=-2))
    assert not np.array_equal(draw(), draw())


def test_multinomial_never_draws_an_impossible_class():
    logits = np.where(np.eye(3), 1000, -np.inf)
    (classes,) = run_kernel("Multinomial", 7, logits, sample_size=50)
    assert (classes == np.arange(3)[:, None]).all()


@pytest.mark.parametrize(("opset", "mask_dtype"), [(7, np.float32), (10, bool), (12, bool)])
def test_dropout_keeps_everything_at_inference(opset, mask_dtype):
    x = sample(2, 3)
    assert_same(run_kernel("Dropout", opset, x, outputs=2), [x, np.ones((2, 3), mask_dtype)])


@pytest.mark.parametrize(
    ("op_type", "inputs", "message"),
    [
        ("Constant", [], "exactly one value attribute"),
        ("ConstantOfShape", [ints(2, -1)], "negative size"),
        ("Range", ints(0, 5, 0), "delta cannot be 0"),
        ("Range", np.array([0, np.inf, 1]), "has no end"),
        ("Dropout", [sample(2), np.float32(1), np.True_], r"out of range \[0, 1\)"),
        ("Multinomial", [np.full((1, 2), -np.inf)], "finite log-probability"),
    ],
)
def test_errors_name_the_cause(op_type, inputs, message):
    with pytest.raises(ValueError, match=message):
        run_kernel(op_type, 13, *inputs)
