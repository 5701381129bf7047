"""What classifiers and regressors share: rows of samples, labels, and transforms of scores.

The specification leaves open what a lone column of scores means. Exporters are tested on ONNX
Runtime, so its conventions hold here.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.support.axes import rank_of
from graphkit.ops.support.call import Call
from graphkit.ops.support.costs import Work
from graphkit.ops.support.dims import differ, show
from graphkit.types import FLOAT32, INT64, STRING, Array, Dim, DType, TensorType

Attributes: TypeAlias = Mapping[str, Any]
Transformer: TypeAlias = Callable[[Array], Array]

TRANSFORMS = ("NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT")
"""In the order of TreeEnsemble's codes."""
_BLOCK_ELEMENTS = 1 << 17


@attrs.frozen(eq=False)
class Verdict:
    """How rows of scores become a node's outputs."""

    transform: str = "NONE"
    """A `post_transform`, or SIGN."""
    labels: Array | None = None
    """A classifier's. The best score chooses one, unless there is a `threshold`."""
    threshold: tuple[int, float] | None = None
    """A column, and the value above which it chooses the second label."""
    total: float | None = None
    """Where the one score is the second class's, what it and the first's add up to."""
    dtype: DType = FLOAT32

    @classmethod
    def of(cls, columns: int, transform: str, **others: Any) -> Verdict:
        """For scores that all go out. Only PROBIT applies to a lone column."""
        return cls(transform if columns > 1 or transform == "PROBIT" else "NONE", **others)

    @classmethod
    def of_second(cls, transform: str, is_probability: bool, **others: Any) -> Verdict:
        """For two classes and the second's score, which is a probability or else a margin."""
        if transform == "LOGISTIC":
            return cls(transform, total=0, **others)
        return cls.of(1, transform, total=float(is_probability), **others)

    def __call__(self, scores: Array, ranks: Array | None = None) -> tuple[Array, ...]:
        """`ranks` choose the labels in place of the scores."""
        shown = scores
        if self.total is not None:
            shown = np.stack([self.total - scores[:, 0], scores[:, 0]], axis=1)
        shown = _transformed(shown, self.transform).astype(self.dtype, copy=False)
        if self.labels is None:
            return (shown,)
        if self.threshold is None:
            return self.labels[(scores if ranks is None else ranks).argmax(axis=1)], shown
        column, limit = self.threshold
        return self.labels[(scores[:, column] > limit).astype(INT64)], shown


@attrs.frozen(eq=False)
class Estimator:
    """A prepared kernel. Providers with kernels of their own read its tables."""

    score: Callable[[Array], Array | tuple[Array, Array]]
    """From rows of features to scores, and perhaps ranks."""
    verdict: Verdict

    def __call__(self, x: Array) -> tuple[Array, ...]:
        scored = self.score(np.atleast_2d(x))
        return self.verdict(*scored) if isinstance(scored, tuple) else self.verdict(scored)


def sample_count(call: Call, features: int | None = None) -> Dim:
    """The number of rows of the input, where a vector is one row."""
    shape = call.shape(0)
    if shape is None:
        return None
    if len(shape) not in (1, 2) or differ(shape[-1], features):
        wanted = "features" if features is None else features
        raise GraphError(
            f"its input has shape {show(shape)}, but needs [N,{wanted}] or [{wanted}]."
        )
    return shape[0] if len(shape) == 2 else 1


def rows_in(work: Work) -> int:
    """The same, for a cost."""
    shape = work.inputs[0]
    return shape[0] if shape and len(shape) == 2 else 1


def row_axes(call: Call) -> str:
    """The axes of an operator that takes each row by itself."""
    return "n#->n#" if rank_of(call) > 1 else "#->#"


def row_length(attributes: Attributes, name: str, rows: int) -> int:
    """The width of a matrix that an attribute holds as a flat list."""
    size = len(attributes.get(name, ()))
    if rows < 1 or not size or size % rows:
        raise GraphError(f"{name} has {size} numbers, which do not make {rows} equal rows.")
    return size // rows


def check_length(attributes: Attributes, name: str, *lengths: int) -> None:
    """Raise unless a list attribute has one of these lengths. An unset one has none."""
    size = len(attributes.get(name, ()))
    if size not in lengths:
        wanted = " or ".join(map(str, dict.fromkeys(lengths)))
        raise GraphError(f"{name} has {size} items, but needs {wanted}.")


def class_labels(attributes: Attributes) -> Array:
    """A classifier's labels, which are strings or integers."""
    if strings := attributes.get("classlabels_strings"):
        return np.array(strings, STRING)
    if numbers := attributes.get("classlabels_ints") or attributes.get("classlabels_int64s"):
        return np.array(numbers, INT64)
    raise GraphError("it needs class labels, as strings or as integers.")


def classified(rows: Dim, labels: Array, columns: int) -> list[TensorType]:
    """The types of a classifier's labels and scores."""
    return [TensorType(labels.dtype, (rows,)), TensorType(FLOAT32, (rows, columns))]


def floats(attributes: Attributes, name: str) -> Array:
    """An attribute's real numbers, from its list or from its more precise tensor."""
    tensor = attributes.get(f"{name}_as_tensor")
    return np.array(attributes.get(name, ()), FLOAT32) if tensor is None else np.ravel(tensor)


def in_blocks(function: Transformer, rows: Array, elements_per_row: int) -> Array:
    """Apply a function to a few rows at a time, so that its temporaries stay in the cache."""
    step = max(_BLOCK_ELEMENTS // max(elements_per_row, 1), 1)
    starts = range(0, max(len(rows), 1), step)
    return np.concatenate([function(rows[start : start + step]) for start in starts])


def logistic(x: Array) -> Array:
    """The sigmoid."""
    result: Array = 1 / (1 + np.exp(-x))
    return result


def _transformed(scores: Array, transform: str) -> Array:
    if transform == "NONE":
        return scores
    if transform == "PROBIT":
        return _probit(scores)
    if transform == "SIGN":
        return np.where(scores > 0, 1, -1)
    if transform == "LOGISTIC":
        return logistic(scores)
    powers: Array = np.exp(scores - scores.max(axis=1, keepdims=True))
    if transform == "SOFTMAX_ZERO":
        powers[np.abs(scores) <= 1e-7] = 0
    powers /= powers.sum(axis=1, keepdims=True)
    return powers


def _probit(p: Array) -> Array:
    """The normal quantile by Winitzki's inverse of erf, as in ONNX Runtime and onnx.reference."""
    a = 0.147
    log = np.log(4 * p.astype(np.float64) * (1 - p))
    middle = 2 / (np.pi * a) + log / 2
    quantile: Array = np.sign(p - 0.5) * np.sqrt(2 * (np.sqrt(middle**2 - log / a) - middle))
    return quantile
