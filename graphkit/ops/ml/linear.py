"""Linear models."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.ml import estimators
from graphkit.ops.ml.estimators import TRANSFORMS, Attributes, Estimator, Transformer, Verdict
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.costs import Work
from graphkit.types import FLOAT32, Array, Dim, TensorType


def _rows(call: Call, columns: int) -> Dim:
    estimators.check_length(call.attrs, "intercepts", 0, columns)
    return estimators.sample_count(call, estimators.row_length(call.attrs, "coefficients", columns))


def _cost(work: Work) -> int:
    return 2 * estimators.rows_in(work) * len(work.attrs.get("coefficients", ()))


def _affine(attributes: Attributes, columns: int) -> Transformer:
    weights = estimators.floats(attributes, "coefficients").reshape(columns, -1).T
    intercepts = np.array(attributes.get("intercepts") or 0, FLOAT32)
    return lambda x: x.astype(FLOAT32, copy=False) @ weights + intercepts


def _infer_regressor(call: Call) -> Inferred:
    targets = call.positive_attribute("targets")
    return TensorType(FLOAT32, (_rows(call, targets), targets))


@define(
    "LinearRegressor", domain=ML_DOMAIN, rule=_infer_regressor, cost=_cost, traits=Trait.PREPARED,
    axes=estimators.row_axes, choices={"post_transform": TRANSFORMS},
)  # fmt: skip
def linear_regressor(*, targets: int, post_transform: str, **attributes: Any) -> Estimator:
    """A weighted sum of the features for each target."""
    return Estimator(_affine(attributes, targets), Verdict.of(targets, post_transform))


def _score_count(attributes: Attributes, labels: Array) -> int:
    return len(attributes.get("intercepts") or labels)


def _infer_classifier(call: Call) -> list[TensorType]:
    labels = estimators.class_labels(call.attrs)
    scores = _score_count(call.attrs, labels)
    if len(labels) < 2:
        raise GraphError("it needs at least two classes.")
    if scores != len(labels) and (scores, len(labels)) != (1, 2):
        raise GraphError(f"it has {scores} intercepts for {len(labels)} classes.")
    return estimators.classified(_rows(call, scores), labels, len(labels))


@define(
    "LinearClassifier", domain=ML_DOMAIN, rule=_infer_classifier, cost=_cost, traits=Trait.PREPARED,
    axes=estimators.row_axes, choices={"post_transform": TRANSFORMS},
)  # fmt: skip
def linear_classifier(*, post_transform: str, **attributes: Any) -> Estimator:
    """The class with the highest weighted sum. A lone sum chooses by its sign."""
    labels = estimators.class_labels(attributes)
    columns = _score_count(attributes, labels)
    if columns > 1:
        verdict = Verdict(post_transform, labels)
    else:
        verdict = Verdict.of_second(post_transform, True, labels=labels, threshold=(0, 0))
    return Estimator(_affine(attributes, columns), verdict)
