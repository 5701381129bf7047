"""Resizing, which takes pixels by their centres in every opset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from graphkit.errors import GraphError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import (
    Axes,
    Sizes,
    as_ints,
    as_list,
    from_front,
    rank_of,
    size_vector,
)
from graphkit.ir.fluent.base import OutletMixin, atomic, is_outlet
from graphkit.ir.fluent.constructors import positions
from graphkit.ir.fluent.emit import emit, has_operator
from graphkit.types import FLOAT32, INT64

_FIRST_WITH_HALF_PIXEL = 11
_FIRST_WITH_OMITTED_INPUTS = 13
_FIRST_WITH_AXES = 18
_NOTHING = np.zeros(0, FLOAT32)


class Resizing(OutletMixin):
    """Resize, as it is defined from opset 11 on."""

    __slots__ = ()

    @atomic
    def resize(
        self,
        scales: float | Sequence[float] | None = None,
        *,
        sizes: Sizes | None = None,
        mode: Literal["nearest", "linear", "cubic"] = "nearest",
        axes: Axes | None = None,
        **attributes: Any,
    ) -> Outlet:
        """Resampled by `scales` or to `sizes`, along `axes` or else along the last axes.

        A single scale applies to every spatial axis. Resize's other attributes pass through.
        """
        x = self._outlet
        if (scales is None) == (sizes is None):
            raise GraphError("resize takes either scales or sizes.")
        rank = rank_of(x, "resize")
        factors = None if scales is None else _factors(scales, rank, axes)
        targets = None if sizes is None else size_vector(x, sizes, "resize")
        count = len(factors or ()) if targets is None else (targets.shape or (None,))[0]
        chosen = _resized_axes(axes, count, rank)
        if x.graph.opset < _FIRST_WITH_HALF_PIXEL:
            return _resize_early(x, chosen, factors, targets, mode, attributes)
        # Runtimes are surest of a value for every axis, but then a policy would cover them all.
        if "keep_aspect_ratio_policy" in attributes and x.graph.opset >= _FIRST_WITH_AXES:
            return emit(
                "Resize", x, scales=factors, sizes=targets, axes=chosen, mode=mode, **attributes
            )
        omitted = None if x.graph.opset >= _FIRST_WITH_OMITTED_INPUTS else _NOTHING
        options = {"roi": omitted, "scales": omitted, "mode": mode, **attributes}
        if factors is not None:
            options["scales"] = _every_scale(factors, chosen, rank)
        if targets is not None:
            options["sizes"] = _every_size(x, targets, chosen, rank)
        return emit("Resize", x, **options)


def _factors(scales: Any, rank: int, axes: Axes | None) -> list[float]:
    factors = as_list(scales.value if is_outlet(scales) else scales)
    if not all(isinstance(f, int | float | np.number) and 0 < f < np.inf for f in factors):
        raise GraphError(f"resize takes scales that are positive constants, not {scales!r}.")
    if isinstance(scales, int | float | np.number):
        factors *= max(rank - 2, 1) if axes is None else len(as_list(axes))
    return [float(factor) for factor in factors]


def _resized_axes(axes: Axes | None, count: object, rank: int) -> list[int]:
    if axes is None:
        axes = range(-count, 0) if isinstance(count, int) else range(rank)
    chosen = [from_front(axis, rank) for axis in as_ints(axes, "axes")]
    if len(set(chosen)) != len(chosen) or (isinstance(count, int) and count != len(chosen)):
        raise GraphError(
            f"resize needs distinct axes and a value for each, not {count} for {chosen}."
        )
    return chosen


def _every_scale(factors: list[float], axes: list[int], rank: int) -> Any:
    scales = np.ones(rank, FLOAT32)
    scales[axes] = factors
    return scales


def _every_size(x: Outlet, targets: Outlet, axes: list[int], rank: int) -> Outlet:
    if axes == list(range(rank)):
        return targets
    order = [rank + axes.index(axis) if axis in axes else axis for axis in range(rank)]
    return x.shape_of().concat(targets).gather(order)


def _resize_early(
    x: Outlet,
    axes: list[int],
    factors: list[float] | None,
    targets: Outlet | None,
    mode: str,
    attributes: dict[str, Any],
) -> Outlet:
    """Resize for opsets whose own operators take pixels by their corners."""
    if attributes or mode not in ("nearest", "linear"):
        raise GraphError(
            f"Before opset {_FIRST_WITH_HALF_PIXEL}, resize takes only mode='nearest' or 'linear' "
            "and no other attribute."
        )
    if mode == "nearest" and factors is not None and all(f.is_integer() for f in factors):
        op_type = "Resize" if has_operator(x, "Resize") else "Upsample"
        return emit(op_type, x, scales=_every_scale(factors, axes, rank_of(x, "resize")).tolist())
    for position, axis in enumerate(axes):
        size = x.dim(axis).cast(FLOAT32)
        if targets is not None:
            count = targets[position]
            x = _resampled(x, axis, count, count.cast(FLOAT32) / size, mode)
        elif factors is not None and factors[position] != 1:
            x = _resampled(x, axis, (size * factors[position]).cast(INT64), factors[position], mode)
    return x


def _resampled(x: Outlet, axis: int, count: Outlet, scale: Outlet | float, mode: str) -> Outlet:
    last = (x.dim(axis) - 1).cast(FLOAT32)
    source = ((positions(count).cast(FLOAT32) + 0.5) / scale - 0.5).clip(0, last)
    if mode == "nearest":
        return x.gather((source - 0.5).ceil().cast(INT64), axis)
    below, above = (x.gather(edge.cast(INT64), axis) for edge in (source.floor(), source.ceil()))
    weight = (source - source.floor()).unsqueeze(range(1, rank_of(x, "resize") - axis))
    return below + (above - below) * weight.cast_like(x)
