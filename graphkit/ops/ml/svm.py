"""Support vector machines, laid out as in libsvm."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.ml import estimators
from graphkit.ops.ml.estimators import TRANSFORMS, Attributes, Estimator, Verdict, check_length
from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import ML_DOMAIN
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.costs import Work
from graphkit.types import FLOAT32, Array, TensorType

_CHOICES = {"post_transform": TRANSFORMS, "kernel_type": ("LINEAR", "POLY", "RBF", "SIGMOID")}
LEAST_PROBABILITY = 1e-7
# libsvm stops early, so its probabilities are met only by stopping where it does.
COUPLING_TOLERANCE = 0.005
COUPLING_ROUNDS = 100


def _doubles(attributes: Attributes, name: str) -> Array:
    return estimators.floats(attributes, name).astype(np.float64)


def _cost(work: Work) -> int:
    numbers = sum(len(work.attrs.get(name, ())) for name in ("support_vectors", "coefficients"))
    return 2 * estimators.rows_in(work) * numbers


def _without_vectors(attributes: Attributes, columns: int) -> estimators.Transformer:
    """The scores of a model whose coefficients weigh the features themselves."""
    weights = _doubles(attributes, "coefficients").reshape(columns, -1).T
    offset = attributes["rho"][0]
    return lambda x: x @ weights + offset


def _feature_count(attributes: Attributes, vector_count: int, columns: int) -> int:
    check_length(attributes, "kernel_params", 0, 3)
    if not attributes.get("rho"):
        raise GraphError("it needs rho.")
    if not vector_count:
        return estimators.row_length(attributes, "coefficients", columns)
    return estimators.row_length(attributes, "support_vectors", vector_count)


def _infer_regressor(call: Call) -> Inferred:
    vector_count = call.attrs["n_supports"]
    features = _feature_count(call.attrs, vector_count, 1)
    check_length(call.attrs, "coefficients", vector_count or features)
    return TensorType(FLOAT32, (estimators.sample_count(call, features), 1))


@define(
    "SVMRegressor", domain=ML_DOMAIN, rule=_infer_regressor, cost=_cost, traits=Trait.PREPARED,
    axes=estimators.row_axes, choices=_CHOICES,
)  # fmt: skip
def svm_regressor(*, n_supports: int, one_class: int, **attributes: Any) -> Estimator:
    """A weighted sum of likenesses, or for `one_class` its sign. No transform applies to it."""
    # That is the margin over a second class that has no vectors.
    score = Duels(attributes, (n_supports, 0)) if n_supports else _without_vectors(attributes, 1)
    return Estimator(score, Verdict("SIGN" if one_class else "NONE"))


def _infer_classifier(call: Call) -> list[TensorType]:
    labels, counts = estimators.class_labels(call.attrs), call.attrs.get("vectors_per_class", ())
    columns = classes = len(labels)
    if min(counts, default=0) < 0:
        raise GraphError("vectors_per_class cannot hold a negative number.")
    rows = estimators.sample_count(call, _feature_count(call.attrs, sum(counts), classes))
    if any(counts):
        if classes < 2:
            raise GraphError("it has support vectors, so it needs at least two classes.")
        pairs = math.comb(classes, 2)
        check_length(call.attrs, "vectors_per_class", classes)
        check_length(call.attrs, "coefficients", (classes - 1) * sum(counts))
        check_length(call.attrs, "rho", pairs)
        check_length(call.attrs, "prob_a", 0, pairs)
        check_length(call.attrs, "prob_b", len(call.attrs.get("prob_a", ())))
        columns = classes if call.attrs.get("prob_a") else max(pairs, 2)
    return estimators.classified(rows, labels, columns)


@define(
    "SVMClassifier", domain=ML_DOMAIN, rule=_infer_classifier, cost=_cost, traits=Trait.PREPARED,
    axes=estimators.row_axes, choices=_CHOICES,
)  # fmt: skip
def svm_classifier(*, post_transform: str, **attributes: Any) -> Estimator:
    """The class that wins most duels, with each duel's margin or each class's probability."""
    labels, counts = estimators.class_labels(attributes), attributes.get("vectors_per_class", ())
    verdict = Verdict.of(len(labels), post_transform, labels=labels)
    if not any(counts):
        return Estimator(_without_vectors(attributes, len(labels)), verdict)
    if len(labels) == 2 and not attributes.get("prob_a"):
        verdict = Verdict.of_second(post_transform, post_transform != "NONE", labels=labels)
    return Estimator(Duels(attributes, counts), verdict)


class Duels:
    """A machine for each pair of classes, where a positive margin is a win for the first."""

    def __init__(self, attributes: Attributes, counts: Sequence[int]) -> None:
        """`counts` are how many of the support vectors each class has."""
        bounds = [0, *itertools.accumulate(counts)]
        self.spans = [slice(*pair) for pair in itertools.pairwise(bounds)]
        self.classes = len(counts)
        self.kind: str = attributes["kernel_type"]
        parameters: list[float] = _doubles(attributes, "kernel_params").tolist() or [0.0] * 3
        self.gamma, self.constant, self.degree = parameters
        self.vectors = _doubles(attributes, "support_vectors").reshape(bounds[-1], -1)
        self.weights = _doubles(attributes, "coefficients").reshape(-1, bounds[-1]).T
        """For each vector, its weight against each other class, in order."""
        self._first, self._second = np.triu_indices(self.classes, 1)
        self.offsets = _doubles(attributes, "rho")[: len(self._first)]
        self.slopes, self.shifts = _doubles(attributes, "prob_a"), _doubles(attributes, "prob_b")
        self._lengths = np.square(self.vectors).sum(axis=1)

    def __call__(self, x: Array) -> tuple[Array, Array]:
        """Each row's margins or probabilities, and how many duels each class wins."""
        margins = estimators.in_blocks(self._margins, x, len(self.vectors) + self.classes**2)
        winners = np.where(margins > 0, self._first, self._second)
        cells = winners + np.arange(len(x))[:, None] * self.classes
        wins = np.bincount(cells.ravel(), minlength=len(x) * self.classes)
        if self.slopes.size:
            margins = estimators.in_blocks(self._probabilities, margins, self.classes**2)
        return margins, wins.reshape(len(x), self.classes)

    def _likeness(self, x: Array) -> Array:
        """The kernel function of each row with each support vector."""
        result: Array = x @ self.vectors.T
        if self.kind == "RBF":
            distances = np.square(x).sum(axis=1, keepdims=True) + self._lengths - 2 * result
            result = np.exp(-self.gamma * np.maximum(distances, 0))
        elif self.kind == "POLY":
            result = (self.gamma * result + self.constant) ** self.degree
        elif self.kind == "SIGMOID":
            result = np.tanh(self.gamma * result + self.constant)
        return result

    def _margins(self, x: Array) -> Array:
        likeness = self._likeness(x.astype(np.float64))
        sides = np.stack([likeness[:, span] @ self.weights[span] for span in self.spans], axis=1)
        margins: Array = sides[:, self._first, self._second - 1] + self.offsets
        margins += sides[:, self._second, self._first]
        return margins

    def _probabilities(self, margins: Array) -> Array:
        chances = estimators.logistic(-(margins * self.slopes + self.shifts))
        chances = chances.clip(LEAST_PROBABILITY, 1 - LEAST_PROBABILITY).T
        beats = np.zeros((self.classes, self.classes, len(margins)))
        beats[self._first, self._second], beats[self._second, self._first] = chances, 1 - chances
        return _coupled(beats).T


def _coupled(beats: Array) -> Array:
    """Class probabilities that fit pairwise ones, by Wu, Lin and Weng's second method.

    It minimises p'Qp one class at a time. Samples lie along the last axis of every array.
    """
    classes, _, samples = beats.shape
    q = -beats * beats.swapaxes(0, 1)
    q[range(classes), range(classes)] = np.square(beats).sum(axis=0)
    result = np.full((classes, samples), 1 / classes)
    unsettled = np.arange(samples)
    for _ in range(COUPLING_ROUNDS):
        p = result[:, unsettled]
        slopes = np.einsum("ijn,jn->in", q, p)
        error = np.abs(slopes - (p * slopes).sum(axis=0)).max(axis=0)
        goes_on = ~(error < COUPLING_TOLERANCE / classes)
        if not goes_on.any():
            break
        unsettled, p, slopes = unsettled[goes_on], p[:, goes_on], slopes[:, goes_on]
        q = q[:, :, goes_on]
        for index in range(classes):
            step = ((p * slopes).sum(axis=0) - slopes[index]) / q[index, index]
            p[index] += step
            p, slopes = p / (1 + step), (slopes + step * q[index]) / (1 + step)
        result[:, unsettled] = p
    return result
