"""The operators that hold graphs. They have no kernels: a provider runs their bodies."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact
from graphkit.ops.schema import Trait, define
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import checked_axis
from graphkit.types import (
    BOOL,
    INT64,
    Dim,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    shape_of,
    static_shape,
    widen,
    with_shape,
)

Types = list[ValueType | None]


def _infer_if(call: Call) -> Types:
    _check_single(call.inputs[0], "the condition")
    branches = [_body(call, name, [], call.num_outputs) for name in ("then_branch", "else_branch")]
    return [
        _either(first, second, f"output {index} is {first} in one branch and {second} in the other")
        for index, (first, second) in enumerate(zip(*branches, strict=True))
    ]


def _infer_loop(call: Call) -> Types:
    _check_single(call.input(0), "the trip count")
    _check_single(call.input(1), "the condition")
    initial = _types(call.inputs[2:])
    if call.num_outputs < len(initial):
        raise GraphError(f"it has {len(initial)} state values but {call.num_outputs} outputs.")
    # State may change shape between iterations, so only the body's own declarations can fix it.
    carried = [type_ and with_shape(type_, None) for type_ in initial]
    arguments = [TensorType(INT64), TensorType(BOOL), *carried]
    condition, *results = _body(call, "body", arguments, 1 + call.num_outputs)
    if condition is not None and condition.signature != "tensor(bool)":
        raise GraphError(f"the body's first result is the condition, so bool, not {condition}.")
    scanned = [_stacked(type_, 0, None) for type_ in results[len(initial) :]]
    return _final_state(initial, results) + scanned


def _infer_batched_scan(call: Call) -> Types:
    arguments = [type_ and with_shape(type_, None) for type_ in _types(call.inputs[1:])]
    results = _body(call, "body", arguments, call.num_outputs)
    return [type_ and with_shape(type_, None) for type_ in results]


def _infer_scan(call: Call) -> Types:
    types = _types(call.inputs)
    count = call.attrs["num_scan_inputs"]
    num_state = len(types) - count
    if count < 1 or not 0 <= num_state <= call.num_outputs:
        raise GraphError(
            f"it cannot scan {count} of {len(types)} inputs into {call.num_outputs} outputs."
        )
    axes = _scan_axes(call, "scan_input_axes", count)
    pairs = [_sliced(type_, axis) for type_, axis in zip(types[num_state:], axes, strict=True)]
    lengths = [length for _, length in pairs if length is not None]
    sizes = sorted({length for length in lengths if isinstance(length, int)})
    if len(sizes) > 1:
        raise GraphError(f"its scanned inputs have different lengths: {sizes}.")
    length = next(iter([*sizes, *lengths]), None)
    arguments = types[:num_state] + [type_ for type_, _ in pairs]
    results = _body(call, "body", arguments, call.num_outputs)
    axes = _scan_axes(call, "scan_output_axes", call.num_outputs - num_state)
    scanned = [_stacked(t, axis, length) for t, axis in zip(results[num_state:], axes, strict=True)]
    return _final_state(types[:num_state], results) + scanned


def _infer_sequence_map(call: Call) -> Types:
    arguments = [t.element if isinstance(t, SequenceType) else t for t in _types(call.inputs)]
    return [t and SequenceType(t) for t in _body(call, "body", arguments, call.num_outputs)]


def _types(facts: Sequence[Fact | None]) -> Types:
    return [fact.type if fact else None for fact in facts]


def _body(call: Call, name: str, arguments: Types, num_results: int) -> Types:
    results = list(call.infer_body(call.attrs[name], arguments))
    if len(results) != num_results:
        raise GraphError(f"its {name} gives {len(results)} results where {num_results} are needed.")
    return results


def _check_single(fact: Fact | None, what: str) -> None:
    shape = static_shape(fact.type) if fact else None
    if shape is not None and math.prod(shape) != 1:
        raise GraphError(f"{what} must be a single value, not one of shape {list(shape)}.")


def _either(first: ValueType | None, second: ValueType | None, conflict: str) -> ValueType | None:
    if first is None or second is None:
        known = first or second
        return known and with_shape(known, None)
    if isinstance(first, OptionalType) != isinstance(second, OptionalType):
        first, second = (
            t if isinstance(t, OptionalType) else OptionalType(t) for t in (first, second)
        )
    if first.signature != second.signature:
        raise GraphError(conflict + ".")
    return widen(first, second)


def _final_state(initial: Types, results: Types) -> Types:
    final = []
    for index, (before, after) in enumerate(zip(initial, results, strict=False)):
        if isinstance(before, OptionalType) and not isinstance(after, OptionalType):
            before = before.element
        final.append(
            _either(before, after, f"state {index} enters as {before} and leaves as {after}")
        )
    return final


def _scan_axes(call: Call, name: str, count: int) -> Sequence[int]:
    axes: Sequence[int] = call.attrs.get(name) or [0] * count
    if len(axes) != count:
        raise GraphError(f"{name} has {len(axes)} entries where {count} are needed.")
    return axes


def _sliced(type_: ValueType | None, axis: int) -> tuple[ValueType | None, Dim]:
    shape = shape_of(type_)
    if type_ is None or shape is None:
        return type_, None
    axis = checked_axis(axis, len(shape))
    return with_shape(type_, shape[:axis] + shape[axis + 1 :]), shape[axis]


def _stacked(type_: ValueType | None, axis: int, length: Dim) -> ValueType | None:
    if type_ is not None and not isinstance(type_, TensorType):
        raise GraphError(f"only tensors can be stacked over the iterations, not {type_}.")
    if type_ is None or type_.shape is None:
        return type_
    axis = checked_axis(axis, len(type_.shape) + 1)
    return TensorType(type_.dtype, (*type_.shape[:axis], length, *type_.shape[axis:]))


_TRAITS = Trait.CONTROL_FLOW | Trait.DATA_DEPENDENT_SHAPE | Trait.INFERS_UNTYPED
define("If", rule=_infer_if, traits=_TRAITS)
define("Loop", rule=_infer_loop, traits=_TRAITS)
define("Scan", rule=_infer_batched_scan, traits=_TRAITS)
define("Scan", since=9, rule=_infer_scan)
define("SequenceMap", rule=_infer_sequence_map, traits=_TRAITS)
