"""Python's slices, in every opset and without relying on the present sizes."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, TypeAlias

import attrs

from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.arguments import as_int, as_int64, axis_for, size_list
from graphkit.ir.fluent.base import is_outlet, outlet_like
from graphkit.ir.fluent.constructors import positions
from graphkit.ir.fluent.emit import emit

Bound: TypeAlias = "int | Outlet"

_FIRST_WITH_STEPS = 10
_LAST = 2**63 - 1
_FIRST = -(2**63)


@attrs.frozen
class _Span:
    """A slice with its defaults filled in."""

    start: Bound
    stop: Bound
    step: Bound = 1


def sliced(x: Outlet, slices: Mapping[int, slice]) -> Outlet:
    """`x` with each of these axes sliced."""
    spans: dict[int, _Span] = {}
    strides: dict[int, int] = {}
    for axis, given in slices.items():
        span = _span(x, given)
        if isinstance(span.step, int) and _strides_separately(x, span.start, span.step):
            strides[axis] = span.step
            span = _Span(span.start, span.stop) if span.step > 0 else _forwards(span)
        if span != _Span(0, _LAST):
            spans[axis] = span
    x = _apply(x, spans)
    if x.graph.opset >= _FIRST_WITH_STEPS:
        return _apply(x, {axis: _Span(-1, _FIRST, step) for axis, step in strides.items()})
    for axis, step in strides.items():
        size = x.dim(axis)
        offsets = positions(emit("Div", size + (abs(step) - 1), abs(step))) * step
        x = x.gather(offsets if step > 0 else offsets + (size - 1), axis)
    return x


def _strides_separately(x: Outlet, start: Bound, step: int) -> bool:
    if x.graph.opset < _FIRST_WITH_STEPS:
        return step != 1
    # Walking backwards from before the first element, ONNX takes it and Python does not.
    return step < 0 and not (isinstance(start, int) and start >= -1)


def _span(x: Outlet, given: slice) -> _Span:
    start, stop, step = (_bound(x, bound) for bound in (given.start, given.stop, given.step))
    step = 1 if step is None else step
    if not isinstance(step, int):
        start = (step > 0).cast("int64") - 1 if start is None else start
        stop = (step > 0).where(outlet_like(_LAST, step), _FIRST) if stop is None else stop
        return _Span(start, stop, step)
    if step == 0:
        raise GraphError("A slice's step cannot be 0.")
    if step > 0:
        return _Span(0 if start is None else start, _LAST if stop is None else stop, step)
    if isinstance(stop, int) and stop >= 2**31 - 1:
        stop = -1  # Nothing lies beyond either, but ONNX Runtime reads a huge stop as "none".
    return _Span(-1 if start is None else start, _FIRST if stop is None else stop, step)


def _bound(x: Outlet, bound: Any) -> Bound | None:
    if bound is None:
        return None
    if isinstance(bound, str):
        bound = size_list(x, bound, "A slice")
    if not is_outlet(bound):
        return max(_FIRST, min(_LAST, as_int(bound, "A slice")))
    if bound.shape is not None and any(isinstance(d, int) and d != 1 for d in bound.shape):
        raise GraphError(f"A slice's bound is one number, but {bound.name!r} is {bound.type}.")
    if bound.value is not None and x.graph.opset < _FIRST_WITH_STEPS:
        return as_int(bound.value.item(), "A slice")
    return as_int64(bound if bound.shape == () else bound.reshape([]))


def _forwards(span: _Span) -> _Span:
    """The elements that a backward slice walks over, in their own order."""
    return _Span(0 if span.stop == _FIRST else _after(span.stop), _after(span.start))


def _after(bound: Bound) -> Bound:
    if isinstance(bound, int):
        return _LAST if bound in (-1, _LAST) else bound + 1
    return (bound.equal(-1) | bound.equal(_LAST)).where(_LAST, bound + 1)


def _apply(x: Outlet, spans: Mapping[int, _Span]) -> Outlet:
    if x.graph.opset < _FIRST_WITH_STEPS:
        fixed = {axis: span for axis, span in spans.items() if _is_fixed(span)}
        for axis, span in spans.items():
            x = x if axis in fixed else _gathered(x, axis, span)
        spans = fixed
    if not spans:
        return x
    steps = [span.step for span in spans.values()]
    return emit(
        "Slice",
        x,
        starts=size_list(x, [span.start for span in spans.values()], "A slice"),
        ends=size_list(x, [span.stop for span in spans.values()], "A slice"),
        axes=[axis_for(x, axis) for axis in spans],
        steps=None if steps == [1] * len(steps) else size_list(x, steps, "A slice"),
    )


def _is_fixed(span: _Span) -> bool:
    return all(isinstance(bound, int) for bound in (span.start, span.stop, span.step))


def _gathered(x: Outlet, axis: int, span: _Span) -> Outlet:
    """A slice with computed bounds, for opsets whose Slice takes only attributes."""
    if not isinstance(span.step, int):
        raise OpsetTooOldError(
            f"A slice with a computed step needs opset {_FIRST_WITH_STEPS} or later."
        )
    size = x.dim(axis)
    bounds = [outlet_like(bound, size) for bound in (span.start, span.stop)]
    start, stop = ((bound + (bound < 0).cast_like(size) * size).clip(0, size) for bound in bounds)
    return x.gather(positions((stop - start).maximum(0)) + start, axis)
