"""Writes out each iteration of a Loop or Scan whose length is known. It runs only if asked for."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from graphkit.edit.patch import Patch, with_nested
from graphkit.errors import warn
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites
from graphkit.types import Array, OptionalType, Tensor

MAX_NODES = 50_000
"""The most nodes that unrolling may leave in one graph."""


@rewrites("Loop")
def _counted_loop(rewriter: Rewriter, node: Node) -> bool:
    trips, condition = node.input(0), node.input(1)
    limit = None if trips is None else _number(rewriter, trips)
    if not _can_unroll(node) or (trips is not None and limit is None):
        return False
    with editing.attempt(node.graph):
        copier = _Copier(rewriter, node)
        counter, flag = copier.body.inputs[:2]
        state, rows = list(node.inputs[2:]), []
        # Runtimes differ on whether the body's condition counts where the node has none.
        is_counted = condition is None
        condition = copier.constant(np.array(True), flag) if condition is None else condition
        for index in itertools.count() if limit is None else range(limit):
            goes_on = _number(rewriter, condition)
            if goes_on is None or (is_counted and not goes_on):
                raise editing.UndoError
            if not goes_on:
                break
            step = copier.constant(np.array(index, np.int64), counter)
            condition, *results = copier.iteration([step, condition, *state])
            state = results[: len(state)]
            rows.append(results[len(state) :])
        return copier.finish(state, rows)
    return False


@rewrites("Scan")
def _sized_scan(rewriter: Rewriter, node: Node) -> bool:
    # Before opset 9, Scan also loops over a batch.
    if node.graph.opset < 9 or not _can_unroll(node):
        return False
    count = node.attrs["num_scan_inputs"]
    state, scanned = list(node.inputs[:-count]), node.inputs[-count:]
    axes = node.attrs.get("scan_input_axes") or [0] * count
    backwards = node.attrs.get("scan_input_directions") or [0] * count
    shapes = [rewriter.shape(value) for value in scanned]
    lengths = {shape and shape[axis] for shape, axis in zip(shapes, axes, strict=True)}
    length = lengths.pop()
    if lengths or not isinstance(length, int):
        return False
    with editing.attempt(node.graph):
        copier, rows = _Copier(rewriter, node), []
        for index in range(length):
            places = [
                np.array(length - 1 - index if back else index, np.int64) for back in backwards
            ]
            slices = [
                copier.add("Gather", value, copier.constant(place), axis=axis)
                for value, place, axis in zip(scanned, places, axes, strict=True)
            ]
            results = copier.iteration([*state, *slices])
            state = results[: len(state)]
            rows.append(results[len(state) :])
        return copier.finish(state, rows)
    return False


def _number(rewriter: Rewriter, value: Outlet) -> int | None:
    array = rewriter.array(value)
    return None if array is None or array.size != 1 else int(array.item())


def _can_unroll(node: Node) -> bool:
    body = node.attrs.get("body")
    if not isinstance(body, Graph) or len(body.inputs) != len(node.inputs):
        return False
    return (
        all(isinstance(value.initializer, Tensor) for value in body.initializers)
        and not any(isinstance(value.type, OptionalType) for value in (*body.inputs, *body.outputs))
        # Copies of a seeded node would all draw the same numbers.
        and not any("seed" in inner.attrs or inner.is_op("Dropout") for inner in body.all_nodes())
    )


class _Copier:
    """Adds copies of a node's body before the node, and works out their facts on the way."""

    def __init__(self, rewriter: Rewriter, node: Node) -> None:
        self._rewriter, self._node, self._patch = rewriter, node, Patch(node)
        self.body: Graph = node.attrs["body"]
        self._constants: dict[Outlet, Outlet | None] = {
            value: self._inferred(self._patch.add_constant(value.initializer, value.name))
            for value in self.body.initializers
            if isinstance(value.initializer, Tensor)
        }
        self._size = len(node.graph.nodes)
        self._step = 1 + len(self.body.outputs) + len(list(self.body.all_nodes()))

    def constant(self, array: Array, formal: Outlet | None = None) -> Outlet:
        """A number, as a vector if the body's input for it is declared as one."""
        is_vector = formal is not None and getattr(editing.stated_type(formal), "shape", None)
        tensor = Tensor.wrap(array.reshape(1) if is_vector else array)
        return self._inferred(self._patch.add_constant(tensor))

    def add(self, op_type: str, *operands: Any, **arguments: Any) -> Outlet:
        schema = editing.find_schema(self._node.graph, op_type)
        if schema is None:
            raise editing.UndoError
        inputs, attributes = editing.place_options(schema, operands, arguments)
        return self._inferred(self._patch.add(op_type, *inputs, **attributes))

    def iteration(self, arguments: Sequence[Outlet]) -> list[Any]:
        """Add the body once, and return its results."""
        node, graph = self._node, self._node.graph
        self._size += self._step
        if self._size > MAX_NODES:
            warn(f"Did not unroll {node.label!r}: its graph would have over {MAX_NODES:,} nodes.")
            raise editing.UndoError
        known = self._constants | dict(zip(self.body.inputs, arguments, strict=True))
        cloner = unchecked.Cloner(known, outside=lambda value: value)
        copies = [cloner.node(member, graph, node) for member in self.body.nodes]
        self._patch.added.update(dict.fromkeys(copies))
        for copy in with_nested(copies):
            editing.admit(copy, copy.inputs)
            if copy.name:
                copy.name = editing.free_node_name(graph, copy.name)
        for copy in copies:
            # What a body declares may hold for its first iteration only.
            for value in copy.outputs if copy.is_op(copy.op_type) else ():
                if value is not None:
                    unchecked.set_declared(value, None)
            self._rewriter.facts.infer(copy)
        return [cloner.value(result) for result in self.body.outputs]

    def finish(self, state: Sequence[Outlet], rows: Sequence[Sequence[Outlet]]) -> bool:
        """Replace the node with the final state, and the stacked results of each iteration."""
        node, results = self._node, list(state)
        for index in range(len(node.outputs) - len(state)):
            # The shape of an empty stack is the runtime's choice.
            if not rows:
                raise editing.UndoError
            axis, backwards = (
                values[index] if (values := node.attrs.get(name)) else 0
                for name in ("scan_output_axes", "scan_output_directions")
            )
            ordered = rows[::-1] if backwards else rows
            column = [self.add("Unsqueeze", row[index], axes=[axis]) for row in ordered]
            results.append(self.add("Concat", *column, axis=axis))
        self._patch.replace(zip(node.outputs, results, strict=False))
        self._rewriter.revisit([copy for copy in self._patch.added if editing.is_live(copy)])
        if editing.is_live(node):
            raise editing.UndoError
        return True

    def _inferred(self, value: Outlet) -> Outlet:
        if value.producer is not None:
            self._rewriter.facts.infer(value.producer)
        return value
