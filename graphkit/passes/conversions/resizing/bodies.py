"""Takes a walk through a graph, and into the subgraphs and functions that its nodes run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Sequence
from typing import Any

from graphkit.edit.function_bodies import build_body
from graphkit.edit.patch import Patch
from graphkit.edit.values import all_values, declare_shape, stated_shape
from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.ops import Trait, has_trait
from graphkit.passes.conversions.resizing.walk import RefusalError, Walk
from graphkit.passes.conversions.standard import opset_needed
from graphkit.passes.inline_functions import inline_call


def visit_all(walk: Walk[Any], nodes: Iterable[Node]) -> None:
    """Visit, in order, those of some nodes that the change reaches."""
    for node in list(nodes):
        if not editing.is_live(node) or node in walk.faulty:
            continue
        if not any(value in walk.new for value in node.reads):
            continue
        for value in node.outputs:
            if value is not None:
                walk.forget(value)
        if node.function is not None:
            _call(walk, node, node.function)
        elif not has_trait(node.schema, Trait.CONTROL_FLOW):
            if not _through_standard_form(walk, node):
                walk.visit(node)
        else:
            walk.before_body(node)
            (_branches if node.op_type == "If" else _iterations)(walk, node)


def _call(walk: Walk[Any], call: Node, function: Function) -> None:
    """Visit a function's body in place of its call. The call returns if nothing needed repair.

    A repair suits one call only, and needs sizes from the main graph's inputs.
    """
    graph, outputs, count = call.graph, call.outputs, len(walk.patched)
    before = len(walk.warnings)
    with walk.trial():
        copies, results = inline_call(call)
        visit_all(walk, [node for node in copies if node.graph is graph])
        if len(walk.patched) > count:
            walk.inlined.add(function)
            return
        warnings = walk.warnings[before:]
        raise editing.UndoError
    _stand_for(walk, call, zip(outputs, results, strict=False), warnings)
    _forget_sizes(function)


def _stand_for(
    walk: Walk[Any],
    node: Node,
    pairs: Iterable[tuple[Outlet | None, Outlet | None]],
    warnings: list[tuple[Node, str]],
) -> None:
    """Give a node what was found of the nodes that took its place for a while."""
    walk.warnings += [
        (node, f"holds the node {inner.label!r} ({inner.op_type}), which {reason}")
        for inner, reason in warnings
    ]
    for output, result in pairs:
        if output is not None and result is not None:
            walk.copy_notes(result, output)


def _through_standard_form(walk: Walk[Any], node: Node) -> bool:
    """Judge an operator by its body, if it has one and its record does not describe its axes.

    The node stays unless the body needed more than other sizes. False if nothing was proved.
    """
    schema, graph, outputs = node.schema, node.graph, node.outputs
    if schema is None or schema.body is None or walk.axes(node) is not None:
        return False
    count, before, given = len(walk.patched), len(walk.warnings), set(node.inputs)
    try:
        opset = opset_needed(node)
        with walk.trial():
            can_stay = opset == graph.opset
            editing.assume_opset(graph, opset)
            patch = Patch(node)
            with patch.building():
                results = build_body(node, node.inputs, node.attrs.stored)
            # The builder has written the old sizes into the body, where the operator has none.
            sized = {
                n for n in patch.added if n.is_op("Reshape", "Expand") and n.input(1) not in given
            }
            visit_all(walk, patch.added)
            is_repaired = not sized.issuperset(walk.patched[count:])
            if is_repaired and can_stay:
                patch.replace(zip(outputs, results, strict=False))
                return True
            warnings = walk.warnings[before:]
            raise editing.UndoError
    except GraphError:
        return False
    if not is_repaired:
        _stand_for(walk, node, zip(outputs, results, strict=False), warnings)
    return not is_repaired


def _forget_sizes(function: Function) -> None:
    for value in all_values(function):
        if shape := stated_shape(value):
            declare_shape(value, (None,) * len(shape))
    for callee in {node.function for node in function.all_nodes()}:
        if callee is not None:
            _forget_sizes(callee)


def _branches(walk: Walk[Any], node: Node) -> None:
    if walk.marks_of(node.inputs[0]):
        raise walk.refusal(node, "its condition has the changed dimension")
    branches = [node.attrs["else_branch"], node.attrs["then_branch"]]
    condition = walk.fact(node.inputs[0]).elements
    if condition and isinstance(condition[0], int):
        # The branch that is never taken need not make sense.
        with contextlib.suppress(RefusalError), walk.trial():
            visit_all(walk, branches[not condition[0]].nodes)
        branches = [branches[bool(condition[0])]]
    for branch in branches:
        _visit_body(walk, branch)
    for index, output in enumerate(node.outputs):
        for branch, other in zip(branches, reversed(branches), strict=True):
            _match_result(walk, branch, index, other.outputs[index])
        for branch in branches if output is not None else ():
            walk.carry(branch.outputs[index], output)


def _iterations(walk: Walk[Any], node: Node) -> None:
    """Loop, Scan and SequenceMap. A state takes on every changed axis that the body gives it."""
    if node.op_type == "Scan" and "sequence_lens" in (node.schema.positions if node.schema else ()):
        raise walk.refusal(node, "before opset 9, Scan has a batch axis of its own")
    skipped = 2 if node.op_type == "Loop" else 0
    if any(walk.marks_of(value) for value in node.inputs[:skipped]):
        raise walk.refusal(node, "its trip count or condition has the changed dimension")
    end = len(node.inputs) - node.attrs.get("num_scan_inputs", 0)
    states = range(skipped, 0 if node.op_type == "SequenceMap" else end)
    try:
        with walk.trial():
            _follow_states(walk, node, states, end)
    except RefusalError as error:
        # The body may have refused a state only for not knowing how it starts.
        if not _widen_states(walk, node, states):
            raise
        try:
            _follow_states(walk, node, states, end)
        except RefusalError:
            raise error from None


def _widen_states(walk: Walk[Any], node: Node, states: range) -> bool:
    """Have each first state follow a changed axis of its size that the node reads."""
    changed = [(v, axis) for v in node.reads if walk.has_rank(v) for axis in walk.marks_of(v)]
    count = len(walk.patched)
    for index in states:
        shape = walk.old_shape(node.inputs[index])
        for axis, size in enumerate(shape):
            # Of several axes of one size, the likeliest is the one that broadcasting would pair.
            alike = {
                at - len(walk.old_shape(value)): (value, at)
                for value, at in changed
                if walk.old_shape(value)[at] == size != 1
                and len(walk.marks_of(node.inputs[index])) < len(walk.marks_of(value))
            }
            if like := alike.get(axis - len(shape)) or next(iter(alike.values()), None):
                with contextlib.suppress(RefusalError):
                    walk.line_up(node, index, axis, *like)
    return len(walk.patched) > count


def _follow_states(walk: Walk[Any], node: Node, states: range, end: int) -> None:
    (body,), skipped = node.subgraphs, states.start
    first = skipped // 2
    while True:
        lacking: list[tuple[int, int, Outlet]] = []
        with walk.trial():
            steps = _enter(walk, node, body, skipped, end)
            _visit_body(walk, body)
            lacking = [
                (index, axis, result)
                for index, result in zip(states, body.outputs[first:], strict=False)
                for axis in walk.marks_of(result)
                if axis not in walk.marks_of(node.inputs[index])
            ]
            if not lacking:
                break
            raise editing.UndoError
        for index, axis, result in lacking:
            walk.line_up(node, index, axis, result, axis)
            if axis not in walk.marks_of(node.inputs[index]):
                raise walk.refusal(node, f"its state {result.name!r} changes its shape")
    if skipped and walk.marks_of(body.outputs[0]):
        raise walk.refusal(node, "its condition has the changed dimension")
    for place, index in enumerate(states, first):
        _match_result(walk, body, place, body.inputs[index])
    _leave(walk, node, body.outputs[first:], len(states), steps)


def _enter(
    walk: Walk[Any], node: Node, body: Graph, start: int, end: int
) -> tuple[Outlet, int] | None:
    """Note a body's inputs. Returns the changed axis that a Scan steps along, if there is one."""
    axes, steps = node.attrs.get("scan_input_axes"), None
    for index in range(start, len(node.inputs)):
        given, formal = node.inputs[index], body.inputs[index]
        walk.forget(formal)
        if index < end:
            walk.carry(given, formal)
        elif given in walk.new:
            axis = axes[index - end] % max(len(walk.shape(given)), 1) if axes else 0
            marks, sizes = dict(walk.marks_of(given)), dict(enumerate(walk.shape(given)))
            if marks.pop(axis, None) is not None:
                walk.step_along(node)
                steps = given, axis
            moved = {at - (at > axis): mark for at, mark in marks.items()}
            walk.note(formal, {at - (at > axis): sizes.get(at) for at in marks}, moved)
    return steps


def _leave(
    walk: Walk[Any],
    node: Node,
    results: Sequence[Outlet],
    count: int,
    steps: tuple[Outlet, int] | None,
) -> None:
    """Note the outputs: `count` states, and then results that are stacked over the iterations."""
    axes = node.attrs.get("scan_output_axes")
    for index, (result, output) in enumerate(zip(results, node.outputs, strict=False)):
        if output is None:
            continue
        walk.note(output, {}, {})
        if index < count or node.op_type == "SequenceMap":
            walk.carry(result, output)
            continue
        axis = axes[index - count] % (len(walk.shape(result)) + 1) if axes else 0
        walk.carry(result, output, lambda at, axis=axis: at + (at >= axis))  # type: ignore[misc]
        sizes, marks = dict(enumerate(walk.shape(output))), walk.marks_of(output)
        if steps is not None:
            sizes[axis], marks[axis] = (
                walk.shape(steps[0])[steps[1]],
                walk.marks[steps[0]][steps[1]],
            )
        elif node.op_type == "Loop" and node.input(0) in walk.new:
            sizes[axis] = (
                (walk.fact(node.inputs[0]).elements or (None,))[0] if sizes.get(axis) else None
            )
        walk.note(output, sizes, marks)


def _visit_body(walk: Walk[Any], body: Graph) -> None:
    visit_all(walk, body.nodes)
    for index, result in enumerate(body.outputs):
        if result in walk.new and walk.new[result].computed is not None:
            walk.before_body(_copy_result(walk, body, index))


def _match_result(walk: Walk[Any], body: Graph, index: int, like: Outlet) -> None:
    """Give a body's result the changed axes of another value."""
    for axis, mark in walk.marks_of(like).items():
        if walk.marks_of(body.outputs[index]).get(axis) != mark:
            copy = _copy_result(walk, body, index)
            walk.line_up(copy, 0, axis, like, axis)
            walk.carry(copy.inputs[0], copy.outputs[0])


def _copy_result(walk: Walk[Any], body: Graph, index: int) -> Node:
    """An Identity that ends a body, so that a result can be repaired as a node's input is."""
    result = body.outputs[index]
    copy = Patch(body).add("Identity", result)
    unchecked.set_declared(copy, walk.old(result).type)
    unchecked.splice_outputs(body, index, index + 1, [copy])
    walk.note(copy, dict(enumerate(walk.shape(result))), walk.marks_of(result))
    assert copy.producer is not None
    return copy.producer
