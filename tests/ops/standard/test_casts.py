import itertools

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto

from graphkit.types import STRING, dtype_code
from graphkit.types.dtypes import DTYPES_BY_NAME
from tests.ops.oracle import assert_same, check, ints, run_kernel


def test_every_pair_of_real_types_converts_vectors_and_scalars():
    dtypes = [dtype for dtype in DTYPES_BY_NAME.values() if dtype.kind != "c"]
    for source, target, shape in itertools.product(dtypes, dtypes, [(), (2,), (0,)]):
        one = np.full(shape, "1" if source == STRING else 1).astype(source)
        expected = np.full(shape, "1" if target == STRING else 1).astype(target)
        assert_same(run_kernel("Cast", 28, one, to=dtype_code(target)), [expected])


def test_numbers_narrow_as_in_onnxruntime():
    floats = np.array([-2.7, -0.0, 0.5, 2.5, 100.9], np.float32)
    check("Cast", 7, floats, to=TensorProto.INT32)
    check("Cast", 7, np.append(floats, np.float32("nan")), to=TensorProto.BOOL)
    check("Cast", 7, ints(200, -129, 2**40 + 3), to=TensorProto.INT8)
    check("Cast", 13, np.array([1e6, -1e6, 1e-9]), to=TensorProto.FLOAT16)


@pytest.mark.parametrize(
    "x",
    [
        np.array([0.1, -3, 314.15926, 1e-7, 1e20, np.nan, np.inf, -np.inf], np.float32),
        np.array([1 / 3, 2.0]),
        np.array([True, False]),
        ints(-(2**63), 7),
        np.uint64(2**64 - 1),
    ],
)
def test_numbers_to_strings(x):
    check("Cast", 9, x, to=TensorProto.STRING)


@pytest.mark.parametrize(
    ("texts", "to"),
    [
        (["3.14", "1e-5", "1E8", "+INF", "-inf", "NaN"], TensorProto.FLOAT),
        (["9007199254740993", "-5", "100.5"], TensorProto.INT64),
        (["18446744073709551615"], TensorProto.UINT64),
        (["0", "2"], TensorProto.BOOL),
    ],
)
def test_strings_to_numbers(texts, to):
    check("Cast", 9, np.array(texts, object), to=to)


@pytest.mark.parametrize("to", [TensorProto.FLOAT, TensorProto.INT32])
def test_a_string_that_is_no_number_is_quoted(to):
    with pytest.raises(ValueError, match=r"cannot read a string as .*'pear'"):
        run_kernel("Cast", 13, np.array(["1", "pear"], object), to=to)


@pytest.mark.parametrize(
    ("round_mode", "expected"),
    [("up", [1, 2, 2, 4]), ("down", [1, 1, 1, 2]), ("nearest", [1, 1, 2, 2])],
)
def test_powers_of_two_round_and_saturate(round_mode, expected):
    x = np.array([1, 1.49, 1.5, 2.1, 0, 1e-45, np.inf, np.nan], np.float32)
    ends = {1: [2.0**-127, 2.0**-127, 2.0**127, np.nan], 0: [np.nan] * 4}
    for saturate, tail in ends.items():
        attrs = {"to": TensorProto.FLOAT8E8M0, "round_mode": round_mode, "saturate": saturate}
        (result,) = run_kernel("Cast", 24, x, **attrs)
        np.testing.assert_array_equal(result.astype(float), expected + tail)


def test_integers_saturate_in_float8_and_wrap_in_int4():
    (result,) = run_kernel("Cast", 21, ints(1000, -1000), to=TensorProto.FLOAT8E4M3FN)
    assert result.astype(float).tolist() == [448, -448]
    (result,) = run_kernel("Cast", 21, ints(9, -9), to=TensorProto.INT4)
    assert result.astype(int).tolist() == [-7, 7]


def test_bit_cast_needs_equal_widths():
    nibbles = np.array([-1, 3], ml_dtypes.int4)
    (result,) = run_kernel("BitCast", 26, nibbles, to=TensorProto.UINT4)
    assert result.astype(int).tolist() == [15, 3]
    with pytest.raises(ValueError, match="int4 and int8 are not numbers of the same width"):
        run_kernel("BitCast", 26, nibbles, to=TensorProto.INT8)
