"""The operators of ai.onnx.ml that make or read a map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ops.ml.estimators import row_axes
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import FLOAT32, INT64, STRING, Array, DType, MapType, SequenceType, TensorType

_CASTS = {"TO_FLOAT": FLOAT32, "TO_INT64": INT64, "TO_STRING": STRING}


def _infer_zip_map(call: Call) -> Inferred:
    keys = STRING if call.attrs.get("classlabels_strings") else INT64
    return SequenceType(MapType(keys, TensorType(FLOAT32, ())))


@define("ZipMap", domain=ML_DOMAIN, rule=_infer_zip_map, axes=row_axes)
def zip_map(
    scores: Array,
    *,
    classlabels_int64s: Sequence[int] = (),
    classlabels_strings: Sequence[str] = (),
) -> list[dict[Any, float]]:
    """A map from label to score for each row."""
    labels: Sequence[Any] = classlabels_strings or classlabels_int64s
    if scores.ndim not in (1, 2) or scores.shape[-1] != len(labels):
        raise ValueError(f"scores of shape {list(scores.shape)} do not fit {len(labels)} labels")
    return [dict(zip(labels, row, strict=True)) for row in np.atleast_2d(scores).tolist()]


def _infer_cast_map(call: Call) -> Inferred:
    length = None if call.attrs["map_form"] == "DENSE" else call.positive_attribute("max_map")
    return TensorType(_CASTS[call.attrs["cast_to"]], (1, length))


@define(
    "CastMap",
    domain=ML_DOMAIN,
    rule=_infer_cast_map,
    traits=Trait.DATA_DEPENDENT_SHAPE,
    choices={"cast_to": tuple(_CASTS), "map_form": ("DENSE", "SPARSE")},
)
def cast_map(entries: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    """A map's values as one row, in the order of their keys."""
    keys = sorted(entries) if map_form == "DENSE" else range(max_map)
    if cast_to == "TO_STRING":
        texts = (entries.get(key, "0.f") for key in keys)
        return np.array([[t if isinstance(t, str) else f"{t:f}" for t in texts]], STRING)
    numbers = np.array([[float(entries.get(key, 0)) for key in keys]])
    return numbers.astype(_CASTS[cast_to])


def _infer_dict_vectorizer(call: Call) -> Inferred:
    entries = call.inputs[0] and call.inputs[0].type
    assert isinstance(entries, MapType)
    assert isinstance(entries.element, TensorType)
    vocabulary = call.attrs.get("string_vocabulary") or call.attrs.get("int64_vocabulary", ())
    return TensorType(entries.element.dtype, (1, len(vocabulary)))


@define("DictVectorizer", domain=ML_DOMAIN, rule=_infer_dict_vectorizer)
def dict_vectorizer(
    entries: Mapping[Any, Any],
    *,
    int64_vocabulary: Sequence[int] = (),
    string_vocabulary: Sequence[str] = (),
    result_dtype: DType | None = None,
) -> Array:
    """A map's values as one row, in the order of a vocabulary."""
    vocabulary: Sequence[Any] = string_vocabulary or int64_vocabulary
    if any(isinstance(value, str) for value in entries.values()):
        return np.array([[entries.get(word, "") for word in vocabulary]], STRING)
    return np.array([[entries.get(word, 0) for word in vocabulary]], result_dtype)
