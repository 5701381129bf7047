"""Element types, and their three spellings: numpy dtype, ONNX code and ONNX text name."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
import numpy.typing as npt
from onnx import TensorProto, helper

from graphkit.errors import GraphError, suggest

DType: TypeAlias = np.dtype[Any]
Array: TypeAlias = npt.NDArray[Any]
DTypeLike: TypeAlias = npt.DTypeLike | int

BOOL: DType = np.dtype(np.bool_)
FLOAT16: DType = np.dtype(np.float16)
FLOAT32: DType = np.dtype(np.float32)
FLOAT64: DType = np.dtype(np.float64)
UINT8: DType = np.dtype(np.uint8)
INT32: DType = np.dtype(np.int32)
INT64: DType = np.dtype(np.int64)
STRING: DType = np.dtype(object)

_BY_CODE: dict[int, DType] = {
    code: np.dtype(helper.tensor_dtype_to_np_dtype(code)) for code in helper.get_all_tensor_dtypes()
}
_CODES = {dtype: code for code, dtype in _BY_CODE.items()}
_NAMES: dict[DType, str] = {
    dtype: TensorProto.DataType.Name(code).lower() for dtype, code in _CODES.items()
}
DTYPES_BY_NAME: dict[str, DType] = {name: dtype for dtype, name in _NAMES.items()}

_FLOATS = frozenset(dtype for dtype, name in _NAMES.items() if "float" in name or name == "double")
_INTEGERS = frozenset(dtype for dtype, name in _NAMES.items() if "int" in name)


def as_dtype(spec: DTypeLike) -> DType:
    """The dtype for a numpy dtype, an ONNX code or a name. As in ONNX, "float" is float32."""
    if isinstance(spec, np.dtype) and spec in _CODES:
        return _BY_CODE[_CODES[spec]]
    if isinstance(spec, int | np.integer):
        if spec not in _BY_CODE:
            raise GraphError(f"{spec} is not the code of an ONNX element type.")
        return _BY_CODE[int(spec)]
    if isinstance(spec, str) and spec in DTYPES_BY_NAME:
        return DTYPES_BY_NAME[spec]
    try:
        dtype = None if spec is None else np.dtype(spec)
    except (TypeError, ValueError, SyntaxError):
        dtype = None
    if dtype is None:
        raise GraphError(f"{spec!r} is not an element type.{suggest(str(spec), DTYPES_BY_NAME)}")
    if dtype.kind in "SUT":
        return STRING
    if not dtype.isnative:
        dtype = dtype.newbyteorder("=")
    if dtype not in _CODES:
        raise GraphError(f"ONNX has no element type for numpy's {dtype}.")
    return _BY_CODE[_CODES[dtype]]


def dtype_code(dtype: DType) -> int:
    """The `TensorProto.DataType` of a dtype."""
    return _CODES[dtype]


def dtype_name(dtype: DType) -> str:
    """A dtype's name in ONNX text, such as "float" or "int64"."""
    return _NAMES[dtype]


def is_float(dtype: DType) -> bool:
    """Whether a dtype is a real floating type, the narrow ones included."""
    return dtype in _FLOATS


def is_integer(dtype: DType) -> bool:
    """Whether a dtype is a signed or unsigned integer type, the narrow ones included."""
    return dtype in _INTEGERS


def limits_of(dtype: DType) -> Any:
    """numpy's `finfo` or `iinfo`, for the narrow types too."""
    describe: Callable[[DType], Any] = ml_dtypes.finfo if is_float(dtype) else ml_dtypes.iinfo
    return describe(dtype)


def extremes_of(dtype: DType) -> tuple[Any, Any]:
    """The values from which a maximum and a minimum start: infinities, for floats."""
    if dtype == BOOL:
        return False, True
    if dtype.kind in "iu":
        return np.iinfo(dtype).min, np.iinfo(dtype).max
    return -np.inf, np.inf


def convert_literal(literal: object, dtype: DType) -> Array:
    """Python scalars or nested lists as a new array; ValueError if `dtype` cannot hold them."""
    if isinstance(literal, float | int) and dtype == FLOAT32 and abs(literal) < 1e38:
        return np.array(literal, dtype)
    natural = np.array(literal, dtype=object if dtype == STRING else None)
    if dtype == STRING:
        if not all(isinstance(item, str | bytes) for item in natural.flat):
            raise ValueError("expected strings")
        return natural
    if natural.dtype.kind in "SU" or (natural.dtype.kind == "c" and dtype.kind != "c"):
        raise ValueError(f"{dtype_name(dtype)} cannot hold {natural.dtype} values")
    if natural.size and (is_integer(dtype) or dtype == BOOL):
        # numpy turns a mix of small and huge integers into floats, so compare them as objects.
        exact = natural if natural.dtype.kind in "biu" else np.array(literal, dtype=object)
        info = None if dtype == BOOL else limits_of(dtype)
        low, high = (0, 1) if info is None else (int(info.min), int(info.max))
        with np.errstate(invalid="ignore"):
            fits = np.asarray((exact >= low) & (exact <= high) & (exact % 1 == 0), dtype=bool)
        if not fits.all():
            raise ValueError(f"{dtype_name(dtype)} cannot hold {exact[~fits].flat[0]}")
        natural = exact
    elif natural.dtype == object and not all(isinstance(x, int | float) for x in natural.flat):
        raise ValueError("expected numbers")
    with np.errstate(over="ignore"):
        return natural.astype(dtype)
