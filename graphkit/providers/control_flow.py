"""Runs If, Loop, Scan and SequenceMap for any provider.

In the graphs that providers see, a graph attribute is a `Subgraph`, which the session plans and
runs like a model of its own. The outer values that it reads follow the node's own inputs.
"""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from graphkit.errors import RunError
from graphkit.ir import Graph, Node
from graphkit.ops import Body, Trait, has_trait
from graphkit.providers.base import Executable, RunContext, Value, blame, to_host
from graphkit.types import Array, TensorType, ValueType


class Subgraph(Body, ABC):
    """A graph attribute, ready to run."""

    num_captures: int
    output_types: Sequence[ValueType | None]

    @abstractmethod
    def run(
        self, arguments: Sequence[Value], captures: Sequence[Value], context: RunContext
    ) -> list[Value]:
        """The subgraph's results, each on the host or on a device."""


def is_control_flow(node: Node) -> bool:
    """Whether `compile_control_flow` runs this node."""
    return node.op_type in _RUNNERS and has_trait(node.schema, Trait.CONTROL_FLOW)


def compile_control_flow(region: Graph) -> Executable:
    """Compile a region that is a single control-flow node."""
    return _ControlFlow(region)


class _Bodies:
    """A node's subgraphs during one run of it."""

    def __init__(
        self, attrs: Mapping[str, Any], captures: Sequence[Value], context: RunContext
    ) -> None:
        self.attrs, self._captures, self._context = attrs, captures, context

    def run(self, name: str, *arguments: Value) -> list[Value]:
        self._context.raise_if_cancelled()
        subgraph: Subgraph = self.attrs[name]
        return subgraph.run(arguments, self._captures, self._context)

    def stack(self, steps: Sequence[Sequence[Value]], first: int) -> list[Array]:
        """The body's results from position `first` on, each stacked over the iterations."""
        if not steps:
            return [_no_iterations(type_) for type_ in self.attrs["body"].output_types[first:]]
        return [
            np.stack([to_host(value) for value in column]) for column in zip(*steps, strict=True)
        ]


class _ControlFlow(Executable):
    def __init__(self, region: Graph) -> None:
        (node,) = region.nodes
        assert node.schema is not None
        self._subject = node.label, node.op_type
        self._attrs = node.attrs.with_defaults()
        body = next(value for value in self._attrs.values() if isinstance(value, Subgraph))
        self._num_inputs = len(node.inputs) - body.num_captures
        is_batched_scan = node.op_type == "Scan" and node.schema.since_version < 9
        self._run = _batched_scan if is_batched_scan else _RUNNERS[node.op_type]
        self._constants = [None if value is None else value.value for value in node.inputs]
        positions = {value: index for index, value in enumerate(region.inputs)}
        self._fed = [
            (i, positions[value]) for i, value in enumerate(node.inputs) if value in positions
        ]
        self._kept = [node.outputs.index(value) for value in region.outputs]

    def run(self, inputs: Sequence[Value], context: RunContext) -> list[Value]:
        values: list[Value] = list(self._constants)
        for index, position in self._fed:
            values[index] = inputs[position]
        bodies = _Bodies(self._attrs, values[self._num_inputs :], context)
        try:
            results = self._run(bodies, values[: self._num_inputs])
        except RunError:
            raise
        except (ValueError, IndexError, MemoryError) as error:
            raise blame(*self._subject, error) from error
        return [results[index] for index in self._kept]


def _if(bodies: _Bodies, inputs: list[Value]) -> list[Value]:
    return bodies.run("then_branch" if _single(inputs[0], "condition") else "else_branch")


def _loop(bodies: _Bodies, inputs: list[Value]) -> list[Value]:
    trips, condition, *state = [*inputs, None, None][: max(len(inputs), 2)]
    indices = itertools.count() if trips is None else range(_single(trips, "trip count"))
    condition = np.array(True) if condition is None else condition
    steps = []
    for index in indices:
        if not _single(condition, "condition"):
            break
        condition, *results = bodies.run("body", np.array(index, np.int64), condition, *state)
        state, scanned = results[: len(state)], results[len(state) :]
        if scanned:
            steps.append(scanned)
    return [*state, *bodies.stack(steps, 1 + len(state))]


def _scan(bodies: _Bodies, inputs: list[Value]) -> list[Value]:
    attrs = bodies.attrs
    split = len(inputs) - attrs["num_scan_inputs"]
    sequences = [
        np.moveaxis(to_host(value), axis, 0)[:: -1 if backward else 1]
        for value, axis, backward in _with_settings(inputs[split:], attrs, "scan_input")
    ]
    state, stacked = _iterate(bodies, inputs[:split], sequences)
    return state + [
        np.moveaxis(value[:: -1 if backward else 1], 0, axis)
        for value, axis, backward in _with_settings(stacked, attrs, "scan_output")
    ]


def _batched_scan(bodies: _Bodies, inputs: list[Value]) -> list[Value]:
    """Opset 8's Scan, where axis 0 is a batch and each item may have its own length."""
    lengths, *operands = map(to_host, inputs)
    split = len(operands) - bodies.attrs["num_scan_inputs"]
    directions = bodies.attrs.get("directions") or [0] * (len(operands) - split)
    batch, longest = operands[split].shape[:2]
    items = []
    for item in range(batch):
        length = longest if lengths is None else int(lengths[item])
        sequences = [
            value[item, :length][:: -1 if backward else 1]
            for value, backward in zip(operands[split:], directions, strict=True)
        ]
        state, stacked = _iterate(
            bodies, [value[item, ...] for value in operands[:split]], sequences
        )
        padded = [np.pad(v, [(0, longest - length)] + [(0, 0)] * (v.ndim - 1)) for v in stacked]
        items.append([*state, *padded])
    return bodies.stack(items, 0)


def _sequence_map(bodies: _Bodies, inputs: list[Value]) -> list[Value]:
    count = _common_length([value for value in inputs if isinstance(value, list)])
    steps = [
        bodies.run("body", *(value[i] if isinstance(value, list) else value for value in inputs))
        for i in range(count)
    ]
    return [
        [to_host(step[i]) for step in steps] for i in range(len(bodies.attrs["body"].output_types))
    ]


def _iterate(
    bodies: _Bodies, state: list[Value], sequences: list[Array]
) -> tuple[list[Value], list[Array]]:
    steps = []
    for index in range(_common_length(sequences)):
        results = bodies.run("body", *state, *(sequence[index, ...] for sequence in sequences))
        state = results[: len(state)]
        steps.append(results[len(state) :])
    return state, bodies.stack(steps, len(state))


def _with_settings(
    values: Sequence[Value], attrs: Mapping[str, Any], prefix: str
) -> list[tuple[Value, int, int]]:
    axes, directions = (
        attrs.get(f"{prefix}_{key}") or [0] * len(values) for key in ("axes", "directions")
    )
    return list(zip(values, axes, directions, strict=True))


def _common_length(sequences: Sequence[Value]) -> int:
    lengths = sorted({len(sequence) for sequence in sequences})
    if len(lengths) != 1:
        raise ValueError(f"its inputs have different lengths: {lengths}")
    return lengths[0]


def _single(value: Value, role: str) -> int:
    array = to_host(value)
    if array.size != 1:
        raise ValueError(f"the {role} must be a single value, not one of shape {list(array.shape)}")
    return int(array.item())


def _no_iterations(type_: ValueType | None) -> Array:
    if not isinstance(type_, TensorType):
        raise ValueError("it ran no iteration, and the type of a scanned output is not declared")
    return np.empty(
        [0, *(dim if isinstance(dim, int) else 0 for dim in type_.shape or ())], type_.dtype
    )


_RUNNERS: dict[str, Callable[[_Bodies, list[Value]], list[Value]]] = {
    "If": _if,
    "Loop": _loop,
    "Scan": _scan,
    "SequenceMap": _sequence_map,
}
