"""The operators that prepare numeric features, which lie along the last axis."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.ml.estimators import Transformer, check_length, row_axes, sample_count
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.ops.support import costs
from graphkit.ops.support.axes import rank_of
from graphkit.ops.support.call import Call, Inferred, same_type
from graphkit.ops.support.dims import best_known, differ
from graphkit.types import FLOAT32, INT64, Array, Dim, TensorType, dims


def _check_per_feature(call: Call, name: str) -> None:
    """Raise unless an attribute has at most one number, or one for each feature."""
    shape = call.shape(0)
    features = None if shape is None else shape[-1] if shape else 1
    if isinstance(features, int):
        check_length(call.attrs, name, features, 1, 0)


def _per_feature(values: Sequence[float], dtype: Any) -> Array:
    return np.array(values[0] if len(values) == 1 else values, dtype)


def _infer_scaler(call: Call) -> Inferred:
    _check_per_feature(call, "offset")
    _check_per_feature(call, "scale")
    return TensorType(FLOAT32, call.shape(0))


@define("Scaler", domain=ML_DOMAIN, rule=_infer_scaler, axes="*#->*#", traits=Trait.PREPARED)
def scaler(*, offset: Sequence[float] = (), scale: Sequence[float] = ()) -> Transformer:
    """Subtract, then multiply."""
    offsets, scales = _per_feature(offset or [0], FLOAT32), _per_feature(scale or [1], FLOAT32)
    return lambda x: np.asarray((x - offsets) * scales, FLOAT32)


def _infer_imputer(call: Call) -> Inferred:
    data = call.tensor(0)
    name = "imputed_value_floats" if data.dtype.kind == "f" else "imputed_value_int64s"
    if not call.attrs.get(name):
        raise GraphError(f"its input is {data}, so it needs {name}.")
    _check_per_feature(call, name)
    return data


@define("Imputer", domain=ML_DOMAIN, rule=_infer_imputer, axes="*#->*#", traits=Trait.PREPARED)
def imputer(
    *,
    replaced_value_float: float,
    replaced_value_int64: int,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
) -> Transformer:
    """Replace the value that marks a gap, which may be NaN."""
    reals = _per_feature(imputed_value_floats, FLOAT32)
    integers = _per_feature(imputed_value_int64s, INT64)

    def run(x: Array) -> Array:
        if x.dtype.kind != "f":
            return np.where(x == replaced_value_int64, integers.astype(x.dtype), x)
        gap = np.float32(replaced_value_float)
        return np.where(np.isnan(x) if np.isnan(gap) else x == gap, reals, x)

    return run


@define("Binarizer", domain=ML_DOMAIN, rule=same_type, traits=Trait.ELEMENTWISE)
def binarizer(x: Array, *, threshold: float) -> Array:
    """One above the threshold, and zero elsewhere."""
    return np.asarray(x > np.float32(threshold), x.dtype)


def _infer_normalizer(call: Call) -> Inferred:
    sample_count(call)
    return TensorType(FLOAT32, call.shape(0))


@define(
    "Normalizer",
    domain=ML_DOMAIN,
    rule=_infer_normalizer,
    axes="*~->*~",
    choices={"norm": ("MAX", "L1", "L2")},
)
def normalizer(x: Array, *, norm: str) -> Array:
    """Divide each row by its norm, or by its largest value, unless that is zero."""
    wide = x.astype(np.float64)
    if norm == "MAX":
        sizes = wide.max(axis=-1, keepdims=True, initial=-np.inf)
    else:
        sizes = np.linalg.norm(wide, 1 if norm == "L1" else 2, axis=-1, keepdims=True)
    return np.asarray(wide / np.where(sizes == 0, 1, sizes), FLOAT32)


def _infer_extractor(call: Call) -> Inferred:
    data, indices = call.tensor(0), call.shape(1)
    if data.shape == ():
        raise GraphError("its input is a scalar, but needs at least one axis.")
    count = None if indices is None else dims.product(indices)
    return TensorType(data.dtype, data.shape and (*(data.shape[:-1] or (1,)), count))


def _extractor_axes(call: Call) -> str:
    if rank_of(call) > 1:
        return "*#,~->*#"
    # Exporters look up each sample's label in this way.
    indices = call.shape(1)
    return "#,n#->#n" if indices and all(size == 1 for size in indices[1:]) else "#,~->#"


@define(
    "ArrayFeatureExtractor",
    domain=ML_DOMAIN,
    rule=_infer_extractor,
    axes=_extractor_axes,
    cost=costs.selection,
)
def array_feature_extractor(x: Array, indices: Array) -> Array:
    """The features at some positions. A vector gives one row."""
    if (is_outside := (indices < 0) | (indices >= x.shape[-1])).any():
        raise IndexError(f"index {indices[is_outside][0]} is not one of {x.shape[-1]} features")
    return np.atleast_2d(x).take(indices.ravel(), axis=-1)


def _infer_vectorizer(call: Call) -> Inferred:
    check_length(call.attrs, "inputdimensions", len(call.inputs))
    call.listed_sizes("inputdimensions")
    rows: Dim = None
    for index in range(len(call.inputs)):
        shape = call.shape(index)
        own = None if shape is None else shape[0] if len(shape) > 1 else 1
        if differ(own, rows):
            raise GraphError(f"input {index} has {own} rows, but an earlier one has {rows}.")
        rows = best_known(rows, own)
    return TensorType(FLOAT32, (rows, sum(call.attrs["inputdimensions"])))


@define("FeatureVectorizer", domain=ML_DOMAIN, rule=_infer_vectorizer, axes=row_axes)
def feature_vectorizer(*inputs: Array, inputdimensions: Sequence[int]) -> Array:
    """The inputs side by side, each cut or padded with zeros to its width."""
    parts = []
    for x, width in zip(map(np.atleast_2d, inputs), inputdimensions, strict=True):
        part = x.reshape(len(x), math.prod(x.shape[1:]))[:, :width].astype(FLOAT32)
        parts.append(np.pad(part, ((0, 0), (0, width - part.shape[1]))))
    return np.concatenate(parts, axis=1)
