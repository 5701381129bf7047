"""Ends a walk: declares the new shapes, checks them against inference, and gives the warnings."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from graphkit.edit.calls import call_graph
from graphkit.edit.patch import Patch, remove_unused
from graphkit.edit.values import (
    all_values,
    declare_shape,
    defined_values,
    dimension_names,
    stated_shape,
)
from graphkit.errors import GraphError, warn
from graphkit.ir import Module, Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import show
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.resizing.walk import Walk
from graphkit.passes.conversions.shapes import bind
from graphkit.types import Dim, dims, shape_of, shapes_conflict


def unused_names(module: Module, stem: str, count: int) -> list[str]:
    """Names for the changing dimensions to have until the walk is finished."""
    taken = dimension_names(all_values(module))
    names = (f"{stem}{number or ''}" for number in itertools.count())
    return list(itertools.islice((name for name in names if name not in taken), count))


def open_inputs(walk: Walk[Any], trials: Sequence[Mapping[str, int]]) -> Mapping[str, int]:
    """Give the inputs the walk's shapes. Returns the first trial sizes that every node takes."""
    module = walk.module
    called = call_graph(module, module.graph.nodes)
    for function in walk.inlined.difference(called):
        unchecked.remove_function(module.graph, function)
    expected = {value: walk.shape(value) for value in module.graph.outputs if value in walk.new}
    for value in filter(editing.is_present, walk.new):
        _forget_sizes(value)
    for value, shape in walk.shapes.items():
        declare_shape(value, shape)
    whole_model.settle(module)
    for value, shape in expected.items():
        if shape and not value.is_input:
            declare_shape(value, _completed(value, shape))
    whole_model.trust_declarations(module)
    errors = []
    for sizes in trials:
        if (error := _fault_at(walk, sizes)) is None:
            return sizes
        errors.append(error)
    raise errors[0]


def finish(walk: Walk[Any]) -> None:
    """Give the changing dimensions their sizes or names."""
    bind(walk.module, walk.targets)
    for value in filter(editing.is_present, walk.computed):
        if (array := value.fact.array) is not None:
            for node, index in list(looking.uses(value)):
                Patch(node).set_input(index, array)
            remove_unused([value])
    whole_model.trust_declarations(walk.module)
    alike: dict[tuple[str, str], list[Node]] = {}
    for node, reason in dict.fromkeys(walk.warnings):
        alike.setdefault((node.op_type, reason), []).append(node)
    for (op_type, reason), (first, *others) in alike.items():
        more = f" The same goes for {len(others)} more of its kind." if others else ""
        warn(f"Node {first.label!r} ({op_type}) {reason}.{more}")


def _forget_sizes(value: Outlet) -> None:
    if editing.stated_type(value) is None:
        return
    is_interface = value.is_input or value.is_output
    if shape_of(editing.last_inferred_type(value)) is not None and not is_interface:
        unchecked.set_declared(value, None)
    elif shape := stated_shape(value):
        declare_shape(value, (None,) * len(shape))


def _completed(value: Outlet, expected: Sequence[Dim]) -> tuple[Dim, ...]:
    """The walk's spelling of each size is the simpler, since it takes divisions to be exact."""
    inferred = shape_of(value.type)
    if inferred is None or len(inferred) != len(expected):
        return tuple(expected) if inferred is None else inferred
    pairs = zip(inferred, expected, strict=True)
    return tuple(
        b if a is None or (isinstance(a, str) and isinstance(b, str)) else a for a, b in pairs
    )


def _fault_at(walk: Walk[Any], sizes: Mapping[str, int]) -> GraphError | None:
    """The error for the first node that fails at some sizes, or contradicts the walk."""
    module, error = walk.module, None
    with editing.attempt(*whole_model.roots(module)):
        bind(module, sizes)
        shapes = ", ".join(
            f"{value.name!r} {show(shape_of(value.type) or ())}" for value in walk.shapes
        )
        if fault := whole_model.first_new_fault(module, walk.faulty):
            error = walk.refusal(
                fault[0], f"with {shapes}, {fault[1].partition(': ')[2].rstrip('.')}"
            )
        for value in defined_values(module.graph) if error is None else ():
            if value.producer is None or not walk.is_proved(value):
                continue
            wanted = tuple(dims.substitute(dim, sizes) for dim in walk.shape(value))
            if shapes_conflict(shape_of(value.type), wanted):
                found = show(shape_of(value.type) or ())
                error = walk.refusal(
                    value.producer, f"with {shapes}, it gives {found} and not {show(wanted)}"
                )
                break
        raise editing.UndoError
    return error
