"""Chooses the dtype of a Python scalar or list that is passed where a tensor is wanted."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops import Parameter
from graphkit.types import (
    BOOL,
    FLOAT32,
    INT64,
    STRING,
    DType,
    SparseTensor,
    Tensor,
    TensorType,
    as_dtype,
    convert_literal,
    dtype_name,
    is_float,
)

LITERAL_TYPES = (float, int, list, tuple, str, bytes, complex, range, np.generic)
_MAX_RANK = 64  # numpy refuses a list that nests deeper.
_NATURAL = {"b": BOOL, "i": INT64, "u": INT64, "f": FLOAT32, "c": np.dtype(np.complex64)}
_PREFERRED = tuple(map(as_dtype, ("int64", "int32", "float", "double", "float16", "uint8", "bool")))


def is_literal(operand: object) -> bool:
    """Whether an operand takes its dtype from its surroundings."""
    return isinstance(operand, LITERAL_TYPES)


def as_tensor(data: Any, dtype: DType | None = None) -> Tensor | SparseTensor:
    """An array as it is, copied, or a literal in `dtype`: by default float32, int64 or the like."""
    if isinstance(data, Tensor | SparseTensor):
        return data
    _refuse_outlets(data)
    if not is_literal(data) or (dtype is None and isinstance(data, np.generic)):
        return Tensor.copy_of(data)
    dtype = dtype or natural_dtype([data])
    try:
        return Tensor.wrap(convert_literal(data, dtype))
    except (ValueError, TypeError, OverflowError) as error:
        advice = (
            "" if is_float(dtype) else " Convert the other operand first, as in .cast(np.float32)."
        )
        if isinstance(data, str):
            advice = f" A name is not an operand: write g[{data[:60]!r}]."
        raise GraphError(
            f"Cannot use {repr(data)[:60]} as {dtype_name(dtype)}: {error}.{advice}"
        ) from None


def natural_dtype(literals: Sequence[Any], formal: Parameter | None = None) -> DType:
    """The one dtype for some literals, among those that an operator's input allows."""
    kinds = {_kind(literal) for literal in literals}
    natural = next((_NATURAL[kind] for kind in "cfiub" if kind in kinds), STRING)
    own = [literal.dtype for literal in literals if isinstance(literal, np.generic)]
    candidates = [*map(as_dtype, own), natural, *_PREFERRED]
    if natural == FLOAT32 and all(np.size(literal) for literal in literals):
        candidates.sort(key=lambda dtype: not is_float(dtype))
    return next(
        (d for d in candidates if not formal or formal.accepts(TensorType(d).signature)), natural
    )


def holds_outlets(literal: Any, depth: int = 0) -> bool:
    """Whether a list has an outlet inside. numpy would compute with it, and so add nodes."""
    if not isinstance(literal, list | tuple) or depth > _MAX_RANK:
        return False
    kinds = set(map(type, literal))
    if any(hasattr(kind, "_uses") for kind in kinds):
        return True
    is_nested = any(issubclass(kind, list | tuple) for kind in kinds)
    return is_nested and any(holds_outlets(item, depth + 1) for item in literal)


def _refuse_outlets(literal: Any) -> None:
    if isinstance(literal, list | tuple) and holds_outlets(literal):
        raise GraphError(
            "A list of outlets is not one input. Pass them one by one, as in Concat(*parts)."
        )


def _kind(literal: Any) -> str:
    _refuse_outlets(literal)
    try:
        array = np.asarray(literal)
    except ValueError as error:
        raise GraphError(f"Cannot make a tensor of {repr(literal)[:60]}: {error}") from None
    return array.dtype.kind if array.size else "i"
