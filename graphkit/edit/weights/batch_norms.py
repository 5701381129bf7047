"""Finds the convolution and the batch norm that an exporter folded into one Conv node."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence

import attrs
import numpy as np

from graphkit.edit.weights.origins import Arrays, Origin
from graphkit.types import Array

_EPSILONS = (1e-5, 1e-3, 1e-4, 1e-6, 2e-5, 1.001e-5, 1e-2, 1e-7, 1e-8)
"""A checkpoint does not hold the epsilon. These are the ones that libraries use."""
_FIELDS = ("weight", "bias", "running_mean", "running_var")


@attrs.frozen
class _Fold:
    kernel: str
    offset: str | None
    """The convolution's own bias."""
    norm: str
    epsilon: float

    def scale(self, checkpoint: Arrays) -> Array:
        gain, variance = (_wide(checkpoint, f"{self.norm}.{f}") for f in ("weight", "running_var"))
        return gain / np.sqrt(variance + self.epsilon)

    def weight(self, checkpoint: Arrays) -> Array:
        return (_wide(checkpoint, self.kernel).T * self.scale(checkpoint)).T

    def bias(self, checkpoint: Arrays) -> Array:
        shift, mean = (_wide(checkpoint, f"{self.norm}.{f}") for f in ("bias", "running_mean"))
        own = _wide(checkpoint, self.offset) if self.offset else 0.0
        return shift + (own - mean) * self.scale(checkpoint)


def find_folds(
    weight: Array, bias: Array | None, checkpoint: Arrays, names: Sequence[str]
) -> list[tuple[Origin, Origin]]:
    """Each pair of a kernel and a norm, among some tensors, that gives a Conv's weight and bias."""
    tolerance = 4 * max(float(np.finfo(weight.dtype).eps), 2.0**-23)
    channels = weight.shape[:1]
    norms = [
        norm
        for norm in (n.removesuffix(".running_var") for n in names if n.endswith(".running_var"))
        if all(np.shape(checkpoint.get(f"{norm}.{field}", 0)) == channels for field in _FIELDS)
    ]
    kernels = [name for name in names if checkpoint[name].shape == weight.shape]
    is_close = functools.partial(_is_close, tolerance)
    first = weight.reshape(len(weight), -1)[:, 0]
    found = []
    for kernel, norm in itertools.product(kernels, norms):
        offset = kernel.removesuffix("weight") + "bias"
        own = offset if np.shape(checkpoint.get(offset, 0)) == channels else None
        column = checkpoint[kernel].reshape(len(weight), -1)[:, 0].astype(np.float64)
        folds = [_Fold(kernel, own, norm, epsilon) for epsilon in _EPSILONS]
        with np.errstate(all="ignore"):
            near = [fold for fold in folds if is_close(column * fold.scale(checkpoint), first)]
            fold = min(
                near, key=lambda f: np.abs(f.weight(checkpoint) - weight).sum(), default=None
            )
            if fold is None or not is_close(fold.weight(checkpoint), weight):
                continue
            if is_close(fold.bias(checkpoint), np.zeros(channels) if bias is None else bias, 16):
                used = (kernel, *(f"{norm}.{field}" for field in _FIELDS), *filter(None, [own]))
                found.append((Origin(used, fold.weight), Origin(used, fold.bias)))
    return found


def _wide(checkpoint: Arrays, name: str) -> Array:
    return checkpoint[name].astype(np.float64)


def _is_close(tolerance: float, computed: Array, actual: Array, slack: int = 1) -> bool:
    error = np.abs(computed - actual.astype(np.float64)).max()
    return bool(error <= slack * tolerance * np.abs(computed).max())
