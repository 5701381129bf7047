"""Classification losses."""

from __future__ import annotations

import numpy as np

from graphkit.ops.schema import define
from graphkit.ops.standard.softmax import log_softmax
from graphkit.ops.support.arrays import check_choice, widened
from graphkit.ops.support.axes import FIXED, term
from graphkit.ops.support.call import Call
from graphkit.types import Array


def _loss_axes(call: Call) -> str:
    scores, labels = term(call, [1], FIXED), term(call, [1], "")
    if call.attrs["reduction"] == "none":
        return f"{scores},{labels}->{labels},{scores}"
    return f"+#{scores[2:]},+{labels[1:]}->#,{scores}"


@define("NegativeLogLikelihoodLoss", axes=_loss_axes)
def negative_log_likelihood(
    x: Array,
    target: Array,
    weight: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> Array:
    """The weighted, negated log probability of each target class."""
    check_choice("reduction", reduction, ("none", "sum", "mean"))
    if x.ndim < 2 or target.shape != (len(x), *x.shape[2:]):
        raise ValueError(f"targets of shape {target.shape} do not fit scores of shape {x.shape}")
    classes = x.shape[1]
    if weight is not None and weight.shape != (classes,):
        raise ValueError(f"the weights have shape {weight.shape}, for {classes} classes")
    counted = np.ones(target.shape, bool) if ignore_index is None else target != ignore_index
    labels = np.where(counted, target, 0)
    outside = (labels < 0) | (labels >= classes)
    if outside.any():
        raise IndexError(f"target {labels[outside][0]} is not one of {classes} classes")
    picked = widened(np.take_along_axis(x, labels[:, None], axis=1)[:, 0])
    weights = np.where(counted, 1 if weight is None else widened(weight)[labels], 0)
    loss = np.where(counted, -picked * weights, 0)
    if reduction != "none":
        loss = loss.sum() / (weights.sum() if reduction == "mean" else 1)
    return np.asarray(loss, x.dtype)


@define("SoftmaxCrossEntropyLoss", axes=_loss_axes)
def softmax_cross_entropy(
    scores: Array,
    labels: Array,
    weights: Array | None = None,
    *,
    ignore_index: int | None = None,
    reduction: str = "mean",
) -> tuple[Array, Array]:
    """The cross entropy of softmax(scores) with the labels, and the log probabilities."""
    log_prob = log_softmax(widened(scores), axis=1)
    loss = negative_log_likelihood(
        log_prob, labels, weights, ignore_index=ignore_index, reduction=reduction
    )
    return loss.astype(scores.dtype, copy=False), log_prob.astype(scores.dtype, copy=False)
