"""Random operators. A node with a seed draws the same numbers at every run."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.ops.schema import Trait, define
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import as_scalar, widened
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import BOOL, Array, DType, TensorType, as_dtype, dtype_code

_series: list[np.random.SeedSequence] = []
"""Empty unless a program has asked for repeatable draws."""


def seed_unseeded_draws(seed: int) -> None:
    """Have the nodes without a seed draw from one repeatable series, throughout the process."""
    _series[:] = [np.random.SeedSequence(seed % 2**64)]


def next_seed() -> np.random.SeedSequence:
    """What a node without a seed draws from."""
    return _series[0].spawn(1)[0] if _series else np.random.SeedSequence()


def _generator(seed: float | None) -> np.random.RandomState | np.random.Generator:
    if seed is None:
        return np.random.default_rng(next_seed())
    # Unlike Generator's, RandomState's streams are the same in every version of numpy.
    return np.random.RandomState(int(seed) % 2**32)


@define("RandomNormal", traits=Trait.RANDOM)
def random_normal(
    *, shape: tuple[int, ...], dtype: int, mean: float, scale: float, seed: float | None = None
) -> Array:
    """Draws from a normal distribution."""
    return _generator(seed).normal(mean, scale, shape).astype(as_dtype(dtype))


@define("RandomUniform", traits=Trait.RANDOM)
def random_uniform(
    *, shape: tuple[int, ...], dtype: int, low: float, high: float, seed: float | None = None
) -> Array:
    """Draws from a uniform distribution."""
    return _generator(seed).uniform(low, high, shape).astype(as_dtype(dtype))


@define("RandomNormalLike", traits=Trait.RANDOM, axes="*->*")
def random_normal_like(like: Array, *, dtype: int | None = None, **options: Any) -> Array:
    """RandomNormal, in the shape of a tensor."""
    return random_normal(shape=like.shape, dtype=dtype or dtype_code(like.dtype), **options)


@define("RandomUniformLike", traits=Trait.RANDOM, axes="*->*")
def random_uniform_like(like: Array, *, dtype: int | None = None, **options: Any) -> Array:
    """RandomUniform, in the shape of a tensor."""
    return random_uniform(shape=like.shape, dtype=dtype or dtype_code(like.dtype), **options)


@define("Bernoulli", traits=Trait.RANDOM, axes="*->*")
def bernoulli(chance: Array, *, dtype: int | None = None, seed: float | None = None) -> Array:
    """One with each element's probability, and otherwise zero."""
    hits = np.asarray(_generator(seed).random(chance.shape) < widened(chance))
    return hits.astype(chance.dtype if dtype is None else as_dtype(dtype))


@define("Multinomial", traits=Trait.RANDOM, axes="n~->n#")
def multinomial(logits: Array, *, dtype: int, sample_size: int, seed: float | None = None) -> Array:
    """Classes drawn for each row of unnormalised log-probabilities."""
    if logits.ndim != 2 or not logits.shape[1]:
        raise ValueError(f"the input must have shape [batch, classes], not {list(logits.shape)}")
    scores = logits.astype(np.float64)
    totals = np.exp(scores - scores.max(1, keepdims=True)).cumsum(1)
    if not np.isfinite(totals).all():
        raise ValueError("each row needs a finite log-probability, and none that is NaN or +inf")
    batch, classes = logits.shape
    # Row r's distribution function is moved to [r, r + 1], so that one search serves all rows.
    rows = np.arange(batch)[:, None]
    bounds = totals / totals[:, -1:] + rows
    draws = _generator(seed).random((batch, sample_size)) + rows
    found: Array = np.searchsorted(bounds.ravel(), draws, side="right") - rows * classes
    return found.clip(0, classes - 1).astype(as_dtype(dtype))


@define("Dropout", since=10)
def dropout(
    x: Array,
    ratio: Array | float | None = None,
    training_mode: Array | None = None,
    *,
    seed: int | None = None,
) -> tuple[Array, Array]:
    """In training, zero a share of the elements and scale the rest; and which were kept."""
    if training_mode is None or not as_scalar(training_mode, "training_mode"):
        return _keep_all(x, BOOL)
    share = 0.5 if ratio is None else as_scalar(ratio, "ratio")
    if not 0 <= share < 1:
        raise ValueError(f"ratio is {share}, out of range [0, 1)")
    kept = np.asarray(_generator(seed).random(x.shape) >= share)
    return np.where(kept, widened(x) / (1 - share), 0).astype(x.dtype, copy=False), kept


def _infer_dropout(call: Call) -> list[Inferred]:
    data = call.tensor(0)
    call.check_single(1)
    call.check_single(2)
    return [data, TensorType(BOOL, data.shape) if call.schema.since_version >= 10 else data]


@define(
    "Dropout",
    rule=_infer_dropout,
    cost=costs.free,
    traits=Trait.RANDOM_IN_TRAINING,
    structural_inputs=(2,),
    became_inputs={"ratio": 1, "training_mode": 2},
    axes="*->*",
)
def dropout_with_numeric_mask(x: Array, *, ratio: float, is_test: int = 1) -> tuple[Array, Array]:
    """Dropout at inference, when the mask had the dtype of the data."""
    return _keep_all(x, x.dtype)


def _keep_all(x: Array, mask_dtype: DType) -> tuple[Array, Array]:
    return x, np.broadcast_to(np.ones((), mask_dtype), x.shape)
