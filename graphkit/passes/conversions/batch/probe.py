"""Follows the batch through a graph by comparing its shapes at two batch sizes."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import attrs

from graphkit.edit.patch import Patch
from graphkit.edit.values import declare_shape, defined_values, stated_shape
from graphkit.errors import GraphError
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import UNKNOWN, Fact
from graphkit.types import Shape, dims, shape_of

PROBE_SIZE = 7919
"""A prime that no real model has as a dimension, so that its multiples give the batch away."""


@attrs.define
class Probe:
    """A main graph or function as it was at its own batch size, while it is at `PROBE_SIZE`."""

    root: Graph
    batch: int
    before: dict[Outlet, Fact]
    dependent: set[Outlet]
    """The values that are computed from inputs with a batch axis."""
    outer_sizes: dict[int, int] = attrs.Factory(dict)
    """By the size of a merged axis, the size of what is ahead of the batch in it."""
    rebuilt: list[tuple[Node, int]] = attrs.Factory(list)
    """The inputs that are now computed from the batch size."""

    @classmethod
    def start(cls, root: Graph, batch: int, sources: Iterable[Outlet]) -> Probe:
        """Record a graph's facts, and forget the declared sizes that another batch outdates."""
        values = [v for graph in root.all_graphs() for v in defined_values(graph)]
        probe = cls(root, batch, {value: value.fact for value in values}, set(sources))
        for node in in_program_order(root, holders_first=True):
            if any(value in probe.dependent for value in node.reads):
                bodies = [value for body in node.subgraphs for value in body.inputs]
                for value in (*(v for v in node.outputs if v is not None), *bodies):
                    probe.dependent.add(value)
                    _forget_sizes(value)
        return probe

    def old(self, value: Outlet) -> Fact:
        """What was known of a value at the model's own batch size."""
        return self.before.get(value, UNKNOWN)

    def old_shape(self, value: Outlet) -> Shape:
        """A value's shape at the model's own batch size; empty if its rank is unknown."""
        return self.old(value).shape or ()

    def axis(self, value: Outlet | None) -> int | None:
        """The first axis of a value that is seen to grow with the batch."""
        shape = None if value is None else value.shape
        for axis, dim in enumerate(shape or ()):
            if isinstance(dim, int) and dim and dim % PROBE_SIZE == 0:
                return axis
        return None

    def has_samples_in_turn(self, value: Outlet, axis: int) -> bool:
        """Whether an axis is known to hold all of one sample, then all of the next."""
        size = (value.shape or ())[axis]
        return size == PROBE_SIZE or (isinstance(size, int) and self.outer_sizes.get(size) == 1)

    def may_hide_batch(self, value: Outlet) -> bool:
        """Whether a value could have the batch in an axis of unknown size."""
        shape = (None,) if value.shape is None else value.shape
        return value in self.dependent and not all(
            isinstance(d, int) or dims.is_name(d) for d in shape
        )

    def scaled(self, patch: Patch, size: int) -> Outlet:
        """A vector of one element: what an axis that had `size` has at any batch size."""
        for source in self.root.inputs:
            axis = self.axis(source)
            if axis is not None and (source.shape or ())[axis] == PROBE_SIZE:
                batch = patch.add("Gather", patch.add("Shape", source), [axis])
                factor = size // self.batch
                return batch if factor == 1 else patch.add("Mul", batch, [factor])
        raise refusal(patch.node, "it needs the batch size, which no input of its function gives")


def refusal(node: Node, reason: str) -> GraphError:
    """The error for a node that ties the model to its batch size."""
    return GraphError(f"Node {node.label!r} ({node.op_type}) fixes the batch size: {reason}.")


def in_program_order(root: Graph, holders_first: bool = False) -> Iterator[Node]:
    """Every node, with those of a subgraph next to the node that holds it."""
    last = [] if holders_first else [float("inf")]
    return iter(sorted(root.all_nodes(), key=lambda node: [*looking.position(node), *last]))


def _forget_sizes(value: Outlet) -> None:
    if editing.stated_type(value) is None:
        return
    is_interface = value.is_input or value.is_output
    if shape_of(editing.last_inferred_type(value)) is not None and not is_interface:
        unchecked.set_declared(value, None)
    elif shape := stated_shape(value):
        declare_shape(value, (None,) * len(shape))
