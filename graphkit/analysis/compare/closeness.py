"""Judges whether two computed values are the same but for rounding."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Mapping
from typing import Any

import attrs
import ml_dtypes
import numpy as np

from graphkit.ir import Module
from graphkit.types import Array, DType, SparseTensor, dtype_name, is_float

_RELATIVE: dict[DType, float] = {
    np.dtype(ml_dtypes.bfloat16): 1e-1,
    np.dtype(np.float16): 2e-2,
    np.dtype(np.float32): 1e-4,
    np.dtype(np.complex64): 1e-4,
    np.dtype(np.float64): 1e-9,
}
_SENTINEL = 1e9
"""Numbers beyond this usually stand for infinity, and say nothing of a tensor's scale."""
_NOISE_FLOOR = 1e-3
"""The least scale assumed, so that rounding noise around a result of zero passes."""


@attrs.frozen
class Verdict:
    """The largest absolute error, and what is wrong if that is too much."""

    error: float = 0.0
    problem: str | None = None
    cosine: float = math.nan
    snr: float = math.nan
    """In decibels. It and `cosine` are NaN unless floats were measured."""
    is_vacuous: bool = False
    """Whether there was nothing to compare but NaN and infinity, or nothing at all."""

    def worst_with(self, other: Verdict) -> Verdict:
        """The worse of each figure; vacuous only if both are."""
        return Verdict(
            max(self.error, other.error),
            self.problem or other.problem,
            float(np.fmin(self.cosine, other.cosine)),
            float(np.fmin(self.snr, other.snr)),
            self.is_vacuous and other.is_vacuous,
        )


@attrs.frozen
class Tolerance:
    """Elements agree within `atol + rtol * |expected|`. Integers and strings must be equal.

    With no `atol`, it is `rtol` times the mean magnitude of the expected tensor.
    """

    rtol: float
    atol: float | None = None
    skips_overflow: bool = False
    """Whether anything will do where the expected element is NaN, or stands for infinity."""
    measures: bool = False
    """Whether verdicts have their cosine and signal-to-noise ratio."""

    @classmethod
    def suiting(
        cls, modules: Iterable[Module], rtol: float | None, atol: float | None
    ) -> Tolerance:
        """The given limits, with `rtol` by default for the narrowest type that is computed in."""
        if rtol is None:
            graphs = [graph for module in modules for graph in module.all_graphs()]
            values = [v for g in graphs for node in g.nodes for v in (*node.inputs, *node.outputs)]
            dtypes = {value.dtype for value in values if value is not None}
            rtol = max((_RELATIVE[d] for d in dtypes if d in _RELATIVE), default=1e-4)
        return cls(rtol, atol)

    def floor(self, expected: Array) -> float:
        """The absolute error allowed anywhere in a tensor."""
        if self.atol is not None:
            return self.atol
        magnitudes = np.abs(as_numbers(expected))
        ordinary = magnitudes[magnitudes < _SENTINEL]
        return self.rtol * max(float(ordinary.mean()) if ordinary.size else 0.0, _NOISE_FLOOR)

    def judge(self, expected: Any, actual: Any) -> Verdict:
        """Compare two tensors, sequences, maps or optionals."""
        verdicts = []
        pending = [(expected, actual)]
        for first, second in pending:
            if _outline(first) != _outline(second):
                return Verdict(math.inf, f"is {_outline(second)}, but was {_outline(first)}")
            if isinstance(first, Mapping):
                pending += [(first[key], second[key]) for key in first]
            elif isinstance(first, list | tuple):
                pending += zip(first, second, strict=True)
            elif first is not None:
                verdicts.append(self._judge_tensors(_dense(first), _dense(second)))
        return functools.reduce(Verdict.worst_with, verdicts) if verdicts else Verdict()

    def _judge_tensors(self, expected: Array, actual: Array) -> Verdict:
        if expected.shape != actual.shape:
            return Verdict(
                math.inf, f"has shape {list(actual.shape)}, but had {list(expected.shape)}"
            )
        is_inexact = _is_inexact(expected) and _is_inexact(actual)
        if not are_same_kind(expected, actual):
            now, was = dtype_name(actual.dtype), dtype_name(expected.dtype)
            return Verdict(math.inf, f"is {now}, but was {was}")
        if is_inexact:
            first, second = as_numbers(expected), as_numbers(actual)
            errors, is_finite = _errors(first, second), np.isfinite(first)
            if self.skips_overflow:
                errors = np.where(np.abs(first) < _SENTINEL, errors, 0.0)
            magnitudes = np.nan_to_num(np.abs(first), posinf=0.0)
            verdict = Verdict(is_vacuous=not is_finite.any())
            if self.measures and is_finite.any():
                verdict = _likeness(first[is_finite], second[is_finite])
            wrong = errors > self.floor(expected) + self.rtol * magnitudes
        else:
            verdict = Verdict(is_vacuous=not expected.size)
            wrong = np.asarray(expected != actual)
            errors = np.where(wrong, math.inf, 0.0)
            if expected.dtype != object:
                errors = np.maximum(_errors(as_numbers(expected), as_numbers(actual)), wrong)
        verdict = attrs.evolve(verdict, error=float(errors.max(initial=0.0)))
        if not wrong.any():
            return verdict
        at = np.unravel_index(np.argmax(np.where(wrong, errors, -1)), wrong.shape)
        return attrs.evolve(
            verdict,
            problem=f"differs in {int(wrong.sum()):,} of {wrong.size:,} elements, most at "
            f"{[int(i) for i in at]}: {actual[at]!s}, but was {expected[at]!s}",
        )


def as_numbers(array: Array) -> Array:
    """An array in a type that numpy can do arithmetic in."""
    return array.astype(np.complex128 if array.dtype.kind == "c" else np.float64, copy=False)


def are_same_kind(first: Any, second: Any) -> bool:
    """False for two tensors whose elements cannot stand for each other, such as uint8 and float."""
    if not isinstance(first, np.ndarray) or not isinstance(second, np.ndarray):
        return True
    return first.dtype == second.dtype or (_is_inexact(first) and _is_inexact(second))


def _likeness(expected: Array, actual: Array) -> Verdict:
    """The cosine and the signal-to-noise ratio against some finite elements."""
    if not np.isfinite(actual).all():
        return Verdict(cosine=0.0, snr=-math.inf)
    # Scaled so that squares neither overflow nor vanish.
    largest = max(np.abs(expected).max(), np.abs(actual).max()) or 1.0
    expected, actual = expected / largest, actual / largest
    signal, other, noise = (float(np.linalg.norm(x)) for x in (expected, actual, actual - expected))
    if not noise:
        return Verdict(cosine=1.0, snr=math.inf)
    cosine = float(np.vdot(expected, actual).real) / (signal * other or 1.0)
    snr = 20 * math.log10(signal / noise) if signal else -math.inf
    return Verdict(cosine=min(cosine, 1.0), snr=snr)


def _errors(expected: Array, actual: Array) -> Array:
    """Absolute errors: none between equal infinities or two NaNs, and infinite against one NaN."""
    with np.errstate(invalid="ignore", over="ignore"):
        errors = np.nan_to_num(np.abs(actual - expected), nan=math.inf, posinf=math.inf)
    return np.where((expected == actual) | (np.isnan(expected) & np.isnan(actual)), 0.0, errors)


def _is_inexact(array: Array) -> bool:
    return is_float(array.dtype) or array.dtype.kind == "c"


def _dense(value: Any) -> Array:
    if isinstance(value, SparseTensor):
        return value.to_dense()
    array = np.asarray(value)
    return array.astype(object) if array.dtype.kind in "SU" else array


def _outline(value: Any) -> str:
    if isinstance(value, Mapping):
        return f"a map with keys {sorted(value)}"
    if isinstance(value, list | tuple):
        return f"a sequence of {len(value)}"
    return "absent" if value is None else "a tensor"
