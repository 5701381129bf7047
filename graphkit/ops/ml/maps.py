"""The operators of ai.onnx.ml that make, read or apply a map."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.ops.schema import define
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.types import FLOAT32, INT64, STRING, Array, DType


@define("ZipMap", domain=ML_DOMAIN)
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


@define("CategoryMapper", domain=ML_DOMAIN)
def category_mapper(
    x: Array,
    *,
    cats_int64s: Sequence[int],
    cats_strings: Sequence[str],
    default_int64: int,
    default_string: str,
) -> Array:
    """Strings as their numbers, or numbers as their strings."""
    if x.dtype == STRING:
        table = dict(zip(cats_strings, cats_int64s, strict=True))
        return _look_up(x, table, default_int64).astype(INT64)
    return _look_up(x, dict(zip(cats_int64s, cats_strings, strict=True)), default_string)


def _look_up(keys: Array, table: Mapping[Any, Any], default: object) -> Array:
    return np.asarray(np.frompyfunc(lambda key: table.get(key, default), 1, 1)(keys), STRING)


@define("CastMap", domain=ML_DOMAIN)
def cast_map(entries: Mapping[int, Any], *, cast_to: str, map_form: str, max_map: int) -> Array:
    """A map's values as one row, in the order of their keys."""
    keys = sorted(entries) if map_form == "DENSE" else range(max_map)
    if cast_to == "TO_STRING":
        texts = (entries.get(key, "0.f") for key in keys)
        return np.array([[t if isinstance(t, str) else f"{t:f}" for t in texts]], STRING)
    numbers = np.array([[float(entries.get(key, 0)) for key in keys]])
    return numbers.astype(FLOAT32 if cast_to == "TO_FLOAT" else INT64)


@define("DictVectorizer", domain=ML_DOMAIN)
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
