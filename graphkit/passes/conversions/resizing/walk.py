"""Visits the nodes that a changed dimension reaches, knowing each value at the old and new size.

The inputs keep their old shapes until the walk ends, and a repair means the same at the old size.
So the graph's own inference tells the old facts throughout, and the walk keeps the new ones.
"""

from __future__ import annotations

import abc
import contextlib
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Generic, TypeVar

import numpy as np

from graphkit.edit.patch import Patch, remove_unused
from graphkit.edit.values import all_values
from graphkit.errors import GraphError
from graphkit.ir import Function, Module, Node, Outlet
from graphkit.ir.doors import editing, looking
from graphkit.ops import UNKNOWN, Axes, Call, Fact, axes_of, show
from graphkit.passes.conversions import whole_model
from graphkit.types import Dim, Shape, dims, shape_of, with_shape

Mark = TypeVar("Mark")
TO_THE_END = 2**31 - 1
"""The end of a slice that takes all that is left, in either integer type."""


class RefusalError(GraphError):
    """Something ties the model to its old shapes."""


class Walk(abc.ABC, Generic[Mark]):
    """What following a batch and following a length have in common."""

    subject: str
    """What changes, as it completes "Node X fixes"."""

    def __init__(self, module: Module, shapes: Mapping[Outlet, Shape]) -> None:
        self.module, self.shapes = module, shapes
        self.old_sizes = {
            new: old
            for value, shape in shapes.items()
            for old, new in zip(shape_of(value.type) or (), shape, strict=True)
            if isinstance(old, int) and isinstance(new, str)
        }
        """The names that the changing dimensions have during the walk, with their old sizes."""
        self.targets: Mapping[str, Dim] = {}
        """What those names become in the end."""
        self.faulty = set(whole_model.settle(module))
        self._old = {value: value.fact for value in all_values(module.graph)}
        self.new: dict[Outlet, Fact] = {}
        """The values that the change reaches, at the new size."""
        self.marks: dict[Outlet, dict[int, Mark]] = {}
        """What is known of each axis that the change has entered."""
        self.pooled: set[Outlet] = set()
        """The values that are computed from all the samples of a batch together."""
        self.warnings: list[tuple[Node, str]] = []
        self.patched: list[Node] = []
        self.computed: list[Outlet] = []
        """The lists of sizes that repairs compute."""
        self.inlined: set[Function] = set()
        self._built: dict[Hashable, Outlet] = {}
        self._sources = {
            dim: (value, axis)
            for value in reversed(module.graph.inputs)
            for axis, dim in enumerate(shapes.get(value) or value.shape or ())
            if isinstance(dim, str)
        }

    @abc.abstractmethod
    def visit(self, node: Node) -> None:
        """Repair a node that has no body, and note its outputs. Raises RefusalError."""

    @abc.abstractmethod
    def line_up(self, node: Node, index: int, axis: int, like: Outlet, like_axis: int) -> None:
        """Make an axis of a node's input match a changed axis of another value, one to one."""

    @abc.abstractmethod
    def before_body(self, node: Node) -> None:
        """Prepare the inputs of a node that runs subgraphs, or passes on a subgraph's result."""

    @abc.abstractmethod
    def step_along(self, node: Node) -> None:
        """Note that a Scan steps along a changed axis."""

    @abc.abstractmethod
    def is_proved(self, value: Outlet) -> bool:
        """Whether the change has entered a value, and its new shape is more than a guess."""

    # What is known

    def old(self, value: Outlet) -> Fact:
        """A value at the old size."""
        return self._old.get(value) or value.fact

    def fact(self, value: Outlet) -> Fact:
        """A value at the new size."""
        return self.new.get(value) or self.old(value)

    def old_shape(self, value: Outlet) -> Shape:
        """The old shape of a tensor, or of a container's tensors; empty if the rank is unknown."""
        return shape_of(self.old(value).type) or ()

    def shape(self, value: Outlet) -> Shape:
        """Like `old_shape`, at the new size."""
        return shape_of(self.fact(value).type) or ()

    def has_rank(self, value: Outlet) -> bool:
        """Whether a value's rank is known."""
        return shape_of(self.old(value).type) is not None

    def marks_of(self, value: Outlet | None) -> dict[int, Mark]:
        """The marks on a value's axes."""
        return {} if value is None else self.marks.get(value, {})

    def note(self, value: Outlet, sizes: Mapping[int, Dim], marks: dict[int, Mark]) -> None:
        """Record a value as having its old shape, but for some axes."""
        type_ = self.old(value).type
        if type_ is not None and self.has_rank(value):
            shape = tuple(sizes.get(axis, dim) for axis, dim in enumerate(self.old_shape(value)))
            type_ = with_shape(type_, shape)
        self.new[value], self.marks[value] = Fact(type_), marks

    def copy_notes(self, source: Outlet, target: Outlet) -> None:
        """Record of a value all that is known of an equal one."""
        if source in self.new:
            self.new[target], self.marks[target] = self.new[source], self.marks_of(source)
        if source in self.pooled:
            self.pooled.add(target)

    def forget(self, value: Outlet) -> None:
        """Drop what an earlier visit noted."""
        self.new.pop(value, None)
        self.marks.pop(value, None)
        self.pooled.discard(value)

    def adopt(self, value: Outlet, original: Outlet) -> None:
        """Record that a new value stands for an old one."""
        self._old[value] = Fact(self.old(original).type)

    def carry(self, source: Outlet, target: Outlet, place: Callable[[int], int] = int) -> None:
        """Record that a value has the changed axes of another, each at `place(axis)`."""
        if source in self.new:
            marks, sizes = self.marks_of(source), dict(enumerate(self.shape(source)))
            moved = {place(axis): mark for axis, mark in marks.items()}
            self.note(target, {place(axis): sizes.get(axis) for axis in marks}, moved)

    def infer(self, node: Node, fact_of: Callable[[Outlet], Fact]) -> Sequence[Fact]:
        """The outputs of a node, as it stands, for some facts of its inputs."""
        return editing.infer(
            node, [None if v is None else fact_of(v) for v in node.inputs], _no_body
        )

    def axes(self, node: Node) -> Axes | None:
        """How a node treats each axis, if that is known."""
        schema = node.schema
        if schema is None or any(self.marks_of(v) and not self.has_rank(v) for v in node.inputs):
            return None
        facts = [None if value is None else self.old(value) for value in node.inputs]
        call = Call(
            schema, facts, {**schema.defaults, **node.attrs.stored}, len(node.outputs), _no_body
        )
        ranks = [
            len(self.old_shape(value)) if value is not None and self.has_rank(value) else None
            for value in node.outputs
        ]
        return axes_of(call, ranks)

    def listed(self, node: Node, name: str) -> list[Dim] | None:
        """An argument that lists integers, at the old size; None if it is omitted or unknown."""
        if name in node.attrs:
            return list(node.attrs[name])
        index = node.schema.positions.get(name) if node.schema else None
        value = None if index is None else node.input(index)
        elements = None if value is None else self.old(value).elements
        return list(elements) if elements else None

    # Verdicts

    def refusal(self, node: Node | None, reason: str) -> RefusalError:
        """The error for a node that cannot take the change."""
        assert node is not None
        return RefusalError(f"Node {node.label!r} ({node.op_type}) fixes {self.subject}: {reason}.")

    def spelled(self, message: str) -> str:
        """A message with the caller's names and sizes in place of the walk's."""
        for name in sorted(self.targets, key=len, reverse=True):
            message = message.replace(name, str(self.targets[name] or "?"))
        return message

    def describe(self, value: Outlet) -> str:
        """An input for a message, by the name of the stored tensor that it comes from, if any."""
        source = value
        while source.producer is not None and source.producer.inputs:
            source = max(
                filter(_is_given, source.producer.inputs), key=self._weight, default=source
            )
        text = f"its input {value.name!r} {show(self.old_shape(value))}"
        is_stored = source is not value and not source.is_input
        return f"{text}, made from {source.name!r}," if is_stored else text

    def _weight(self, value: Outlet) -> int:
        count = dims.product(self.old_shape(value))
        return count if isinstance(count, int) else 2**63

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """A block that an exception undoes, with what it noted. UndoError goes no further."""
        lists: list[list[Any]] = [self.warnings, self.patched, self.computed]
        counts, is_done = [len(each) for each in lists], False
        try:
            with editing.attempt(*whole_model.roots(self.module)):
                yield
                is_done = True
        finally:
            for each, count in zip(lists, counts, strict=True) if not is_done else ():
                del each[count:]

    # Repairs

    def patch(self, node: Node) -> Patch:
        """A patch that repairs a node."""
        self.patched.append(node)
        return Patch(node)

    def set_input(self, node: Node, index: int, operand: Any) -> Outlet:
        """Replace an input, drop what only the old one needed, and return the new one."""
        before = node.input(index)
        self.patch(node).set_input(index, operand)
        remove_unused([before])
        value: Outlet = node.inputs[index]
        return value

    def recall(self, key: Hashable) -> Outlet | None:
        """A value that an earlier repair built, unless that was undone."""
        found = self._built.get(key)
        return found if found is not None and editing.is_present(found) else None

    def keep(self, key: Hashable, value: Outlet) -> Outlet:
        """Keep a value for later repairs."""
        self._built[key] = value
        return value

    def can_measure(self, dim: Dim) -> bool:
        """Whether a size can be computed from the shapes of the model's inputs."""
        return dim is not None and all(name in self._sources for name in dims.names(dim))

    def measure(self, patch: Patch, dim: Dim) -> Any:
        """A size as a list of one number, or as a vector that the graph computes."""
        if not self.can_measure(dim):
            raise self.refusal(
                patch.node if not patch.added else next(iter(patch.added)),
                "it needs a size that the inputs' shapes do not tell",
            )
        if not isinstance(dim, str):
            return [dim]
        found = self.recall((patch.graph, dim))
        if found is None:
            # At the start of the graph, it comes before every node that may want it.
            start = Patch(next(iter(patch.graph.nodes)))
            if dim in self._sources:
                source, axis = self._sources[dim]
                found = start.add("Gather", start.add("Shape", source), [axis])
            else:
                sizes = {name: self.measure(patch, name) for name in dims.names(dim)}
                last = max(sizes.values(), key=lambda size: looking.position(size.producer))
                with Patch.after(last).building():
                    found = dims.interpret(dim, sizes.__getitem__)
            self.keep((patch.graph, dim), found)
        return found

    def vector(self, patch: Patch, entries: Iterable[Dim | Outlet]) -> Any:
        """A list of sizes, each a dimension or a vector already."""
        parts: list[Any] = []
        for entry in entries:
            part = entry if isinstance(entry, Outlet) else self.measure(patch, entry)
            if isinstance(part, list) and parts and isinstance(parts[-1], list):
                parts[-1] += part
            else:
                parts.append(part)
        if len(parts) < 2 and not any(isinstance(part, Outlet) for part in parts):
            return parts[0] if parts else []
        joined = parts[0] if len(parts) == 1 else patch.add("Concat", *parts, axis=0)
        self.computed.append(joined)
        return joined

    def set_list(self, node: Node, name: str, entries: Sequence[Dim]) -> None:
        """Give an argument new sizes. An entry that cannot be computed stays what it was."""
        patch, index = self.patch(node), node.schema.positions.get(name) if node.schema else None
        if index is None:
            if not all(isinstance(entry, int) for entry in entries):
                raise self.refusal(node, f"its {name} cannot be computed until convert_opset(13)")
            patch.set(**{name: list(entries)})
            return
        given = node.inputs[index]
        parts = [
            entry if self.can_measure(entry) else patch.add("Gather", given, [at])
            for at, entry in enumerate(entries)
        ]
        sizes, dtype = self.vector(patch, parts), self.old(given).dtype
        if dtype is not None and dtype.itemsize < 8:
            sizes = patch.add("Cast", sizes, to=dtype)
        self.set_input(node, index, sizes)

    def positions(self, patch: Patch, size: Dim) -> Any:
        """The numbers from 0 up to a size."""
        if isinstance(size, int):
            return np.arange(size, dtype=np.int64)
        count = patch.add("Gather", self.measure(patch, size), np.int64(0))
        with patch.building():
            return editing.positions(count)

    def tiled(self, patch: Patch, part: Any, rank: int, axis: int, count: Dim) -> Outlet:
        """`part` over and over along an axis."""
        counts = [count if at == axis else 1 for at in range(rank)]
        return patch.add("Tile", part, self.vector(patch, counts))

    def is_uniform(self, value: Outlet, axis: int) -> bool:
        """Whether a value is certain to be the same all along an axis."""
        while (array := self.old(value).array) is None:
            producer = value.producer
            if producer is None or not producer.is_op("Cast", "ConstantOfShape", "Expand", "Tile"):
                return False
            if producer.op_type == "ConstantOfShape":
                return True
            rank, value = len(self.old_shape(value)), producer.inputs[0]
            axis -= rank - len(self.old_shape(value))
            if not self.has_rank(value) or axis < 0 or self.old_shape(value)[axis] == 1:
                return self.has_rank(value)
        return bool((array == array[(slice(None),) * axis + (slice(1),)]).all())

    def stretch_uniform(self, node: Node, index: int, axis: int, size: Dim) -> Outlet:
        """Give an input that is the same all along an axis another size there."""
        patch, value = self.patch(node), node.inputs[index]
        part, array = value, self.old(value).array
        if self.old_shape(value)[axis] != 1:
            part = (
                patch.add("Gather", value, [0], axis=axis)
                if array is None
                else array.take([0], axis)
            )
        if size != 1:
            part = self.tiled(patch, part, len(self.old_shape(value)), axis, size)
        sizes, marks = dict(enumerate(self.shape(value))), self.marks_of(value)
        stretched = self.set_input(node, index, part)
        self.note(stretched, sizes | {axis: size}, {at: m for at, m in marks.items() if at != axis})
        return stretched


def _is_given(value: Outlet | None) -> bool:
    return value is not None


def _no_body(body: Any, arguments: Sequence[Fact], trial: bool) -> Sequence[Fact]:
    return [UNKNOWN] * len(body.outputs)
