"""How an operator treats each axis of its inputs, which tells whether that size may change.

A record's `axes` is written like an einsum, with a term for each input and each output, as in
"n#~,#->n#~" for a convolution. It may also be a function that gives such a text for a `Call`.

    a letter   Axes with one letter line up. Each position is computed apart from the others if
               the outputs have the letter too. A capital also stretches from size 1.
    *          Any number of axes that broadcast, lined up from the last.
    ~          The operator works along the axis, and is right at any size.
    +          Likewise, for a statistic that a loss may take over a batch on purpose.
    #          The size is part of what the node means. So it is wherever a term is missing.
    _          The operator reads nothing along the axis.

A term without `*` is cut short, or its last sign repeated, to fit the rank.
"""

from __future__ import annotations

import string
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import attrs

from graphkit.errors import GraphError
from graphkit.ops.schema.traits import Trait
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import checked_axis, numbers
from graphkit.types import Dim, shape_of

ALONG, POOLED, FIXED, UNREAD = "~", "+", "#", "_"
Roles: TypeAlias = tuple[str, ...]


@attrs.frozen
class Axes:
    """The role of each axis of a node's inputs and outputs: one of the signs, or a label."""

    inputs: Sequence[Roles]
    outputs: Sequence[Roles]
    """These labels are in lower case."""


def axes_of(call: Call, output_ranks: Sequence[int | None]) -> Axes | None:
    """None if the operator has no description, or it rests on an unknown rank or argument."""
    try:
        text = _description(call)
    except GraphError:
        return None
    if text is None:
        return None
    given, results = (side.split(",") for side in text.split("->"))
    is_variadic = call.schema.input_at(len(call.inputs)).variadic
    given += [given[-1] if is_variadic else FIXED] * (len(call.inputs) - len(given))
    results += results[-1:] * (len(output_ranks) - len(results))
    shapes = [shape_of(None if fact is None else fact.type) for fact in call.inputs]
    inputs = [_fitted(term, len(shape or ())) for term, shape in zip(given, shapes, strict=False)]
    leading = max((sum(len(role) > 1 for role in roles) for roles in inputs), default=0)
    outputs = [
        _fitted(term, len(term) + ("*" in term) * (leading - 1) if rank is None else rank)
        for term, rank in zip(results, output_ranks, strict=False)
    ]
    return Axes(inputs, [tuple(role.lower() for role in roles) for roles in outputs])


def _description(call: Call) -> str | None:
    described, traits = call.schema.axes, call.schema.traits
    if described is not None:
        return described if isinstance(described, str) else described(call)
    if Trait.OLD_BROADCAST in traits:
        own, count = term(call), rank_of(call, 1)
        start = call.attrs.get("axis", len(own) - count)
        other = own[start : start + count].upper() if "broadcast" in call.schema.attributes else ""
        return f"{own},{other or FIXED}->{own}"
    if Trait.ELEMENTWISE in traits:
        return ",".join("*" * len(call.inputs)) + "->*"
    return None


def _fitted(text: str, rank: int) -> Roles:
    before, star, after = text.partition("*")
    count = rank - len(before) - len(after)
    if not star:
        return tuple((text + (FIXED if text[-1:].isalpha() else text[-1:]) * rank)[:rank])
    return (*before, *(f"X{place}" for place in range(count, 0, -1)), *after)[max(-count, 0) :]


def rank_of(call: Call, index: int = 0) -> int:
    """The rank of an input, or of its tensors, which a description needs."""
    fact = call.input(index)
    shape = shape_of(None if fact is None else fact.type)
    if shape is None or len(shape) > len(string.ascii_lowercase) // 2:
        raise GraphError(f"the rank of {call.describe(index)} is not known.")
    return len(shape)


def known(values: Sequence[Dim] | None) -> list[int]:
    """An argument that a description needs."""
    found = numbers(values)
    if found is None:
        raise GraphError("an argument is computed at run time.")
    return found


def term(call: Call, axes: Iterable[int] = (), sign: str = ALONG, index: int = 0) -> str:
    """A letter for each axis of an input, but `sign` for some. With "" those are left out."""
    rank = rank_of(call, index)
    marked = {checked_axis(axis, rank) for axis in axes}
    return "".join(sign if at in marked else string.ascii_lowercase[at] for at in range(rank))


def spare_letters(count: int) -> str:
    """Letters that `term` never uses."""
    return string.ascii_lowercase[::-1][:count]


def inserted(text: str, axis: int, sign: str) -> str:
    """A term with one more axis."""
    at = checked_axis(axis, len(text) + 1)
    return text[:at] + sign + text[at:]


def on_axis(sign: str = ALONG, default: int = -1, inputs: int = 1) -> Callable[[Call], str]:
    """For an operator that works along its argument `axis`, on its first `inputs` inputs."""

    def describe(call: Call) -> str:
        own = term(call, known(call.listed("axis")) or [default], sign)
        return ",".join([own] * inputs) + f"->{own}"

    return describe


def from_axis(sign: str) -> Callable[[Call], str]:
    """For an operator that works along every axis from its attribute `axis` on."""

    def describe(call: Call) -> str:
        rank, first = rank_of(call), call.attrs["axis"]
        own = term(call, range(first + rank * (first < 0), rank), sign)
        return f"{own},{_weights(call, 1, own)},{_weights(call, 2, own)}->{own}"

    return describe


def _weights(call: Call, index: int, own: str) -> str:
    shape = call.shape(index)
    return own[-len(shape) :].upper() if shape else FIXED


def reducing(call: Call) -> str:
    """For an operator that folds the axes that its argument `axes` or `axis` names."""
    axes = known(call.listed("axes")) or known(call.listed("axis"))
    if not axes and not call.attrs.get("noop_with_empty_axes"):
        axes = list(range(rank_of(call)))
    return f"{term(call, axes, POOLED)}->{term(call, axes, FIXED * call.attrs['keepdims'])}"


def changing(call: Call, axes: Iterable[int]) -> str:
    """For an operator that works along some axes of its first input, and keeps its rank."""
    own = term(call, axes)
    return f"{own}->{own}"
