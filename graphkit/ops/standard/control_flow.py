"""The operators that hold graphs. They have no kernels: a provider runs their bodies."""

from __future__ import annotations

import math
from collections.abc import Sequence

from graphkit.errors import GraphError
from graphkit.ops.facts import UNKNOWN, Fact
from graphkit.ops.schema import Trait, define
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import checked_axis, numbers
from graphkit.types import (
    BOOL,
    INT64,
    Dim,
    OptionalType,
    SequenceType,
    TensorType,
    ValueType,
    dims,
    shape_of,
    static_shape,
    widen,
    with_shape,
)

Types = list[ValueType | None]

_MAX_TRIALS = 6


def _infer_if(call: Call) -> list[Fact]:
    condition = call.inputs[0]
    _check_single(condition, "the condition")
    branches = [_body(call, name, [], call.num_outputs) for name in ("then_branch", "else_branch")]
    known = numbers(condition.elements if condition else None)
    results = []
    for index, (first, second) in enumerate(zip(*branches, strict=True)):
        conflict = f"output {index} is {first.type} in one branch and {second.type} in the other"
        either = _either(first, second, conflict)
        taken = (first if known[0] else second) if known else either
        is_alike = taken.type and either.type and taken.type.signature == either.type.signature
        results.append(_contents(taken) if is_alike else either)
    return results


def _infer_loop(call: Call) -> list[Fact | ValueType | None]:
    _check_single(call.input(0), "the trip count")
    _check_single(call.input(1), "the condition")
    initial = [_contents(fact or UNKNOWN) for fact in call.inputs[2:]]
    if call.num_outputs < len(initial):
        raise GraphError(f"it has {len(initial)} state values but {call.num_outputs} outputs.")
    try:
        carried, goes_on = _try_loop(call, initial)
    except GraphError:
        carried, goes_on = _shapeless(initial), False
    arguments = [Fact(TensorType(INT64)), Fact(TensorType(BOOL)), *carried]
    condition, *results = _body(call, "body", arguments, 1 + call.num_outputs)
    if condition.type is not None and condition.type.signature != "tensor(bool)":
        raise GraphError(
            f"the body's first result is the condition, so bool, not {condition.type}."
        )
    trips, starts = call.input(0), call.input(1)
    length = None
    if goes_on and trips and trips.elements and (starts is None or starts.elements == (True,)):
        length = dims.maximum(trips.elements[0], 0)
    scanned = [_stacked(fact.type, 0, length) for fact in results[len(initial) :]]
    return [*_final_state(initial, results), *scanned]


def _try_loop(call: Call, state: list[Fact]) -> tuple[list[Fact], bool]:
    """Facts of the state that hold in every iteration, and whether the body never ends the loop."""
    # While the body runs, the condition holds.
    counters = [Fact(TensorType(INT64)), Fact(TensorType(BOOL), None, (True,))]
    for _ in range(_MAX_TRIALS):
        results = _body(call, "body", counters + state, 1 + call.num_outputs, trial=True)
        wider = [
            _either(*pair, "the state changes type")
            for pair in zip(state, results[1:], strict=False)
        ]
        if wider == state:
            return state, results[0].elements == (True,)
        state = wider
    return _shapeless(state), False


def _infer_batched_scan(call: Call) -> list[Fact]:
    return _shapeless(_body(call, "body", _shapeless(call.inputs[1:]), call.num_outputs))


def _infer_scan(call: Call) -> list[Fact | ValueType | None]:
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
    arguments = [Fact(type_) for type_ in (*types[:num_state], *(t for t, _ in pairs))]
    results = _body(call, "body", arguments, call.num_outputs)
    axes = _scan_axes(call, "scan_output_axes", call.num_outputs - num_state)
    steps = zip(_types(results[num_state:]), axes, strict=True)
    scanned = [_stacked(type_, axis, length) for type_, axis in steps]
    return [*_final_state(arguments[:num_state], results), *scanned]


def _infer_sequence_map(call: Call) -> Types:
    arguments = [Fact(t.element if isinstance(t, SequenceType) else t) for t in _types(call.inputs)]
    results = _body(call, "body", arguments, call.num_outputs)
    return [type_ and SequenceType(type_) for type_ in _types(results)]


def _types(facts: Sequence[Fact | None]) -> Types:
    return [fact.type if fact else None for fact in facts]


def _shapeless(facts: Sequence[Fact | None]) -> list[Fact]:
    return [Fact(type_ and with_shape(type_, None)) for type_ in _types(facts)]


def _contents(fact: Fact) -> Fact:
    """A fact that has passed into or out of a body, where it is no longer a constant."""
    return fact if fact.tensor is None else Fact(fact.type, None, fact.elements)


def _body(
    call: Call, name: str, arguments: list[Fact], num_results: int, trial: bool = False
) -> list[Fact]:
    results = list(call.infer_body(call.attrs[name], arguments, trial))
    if len(results) != num_results:
        raise GraphError(f"its {name} gives {len(results)} results where {num_results} are needed.")
    return results


def _check_single(fact: Fact | None, what: str) -> None:
    shape = static_shape(fact.type) if fact else None
    if shape is not None and math.prod(shape) != 1:
        raise GraphError(f"{what} must be a single value, not one of shape {list(shape)}.")


def _either(first: Fact, second: Fact, conflict: str) -> Fact:
    """What holds of a value that may be either of two."""
    first, second = _contents(first), _contents(second)
    if first == second:
        return first
    type_ = _wider_type(first.type, second.type, conflict)
    for empty, other in ((first, second), (second, first)):
        # An empty sequence has no tensors to be covered.
        if (
            empty.computed == ()
            and isinstance(empty.type, SequenceType)
            and isinstance(other.type, SequenceType)
        ):
            return Fact(other.type)
    return Fact(type_)


def _wider_type(
    first: ValueType | None, second: ValueType | None, conflict: str
) -> ValueType | None:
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


def _final_state(initial: list[Fact], results: list[Fact]) -> list[Fact]:
    final = []
    for index, (before, after) in enumerate(zip(initial, results, strict=False)):
        if isinstance(before.type, OptionalType) and not isinstance(after.type, OptionalType):
            before = Fact(before.type.element)
        conflict = f"state {index} enters as {before.type} and leaves as {after.type}"
        final.append(_either(before, after, conflict))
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
