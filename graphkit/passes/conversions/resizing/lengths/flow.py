"""Accepts a node that a changed size reaches only if its record allows any size there."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.edit.values import results_of
from graphkit.errors import GraphError
from graphkit.ir import Node, Outlet
from graphkit.ops import FIXED, Axes, Fact, Trait, has_trait
from graphkit.passes.conversions.resizing.lengths.constants import extend_input
from graphkit.passes.conversions.resizing.lengths.repairs import REPAIRS
from graphkit.passes.conversions.resizing.lengths.reshapes import follow_reshape
from graphkit.passes.conversions.resizing.lengths.sizes import Size, SizeWalk
from graphkit.passes.conversions.resizing.walk import RefusalError
from graphkit.types import Dim, shape_of, with_shape


class LengthWalk(SizeWalk):
    """Follows a resolution or a length through a model."""

    def visit(self, node: Node) -> None:
        """Repair a node, and note the new sizes of its outputs."""
        if any(value in self.guessed for value in node.inputs):
            self.guessed.update(results_of(node))
        try:
            self._visit(node)
        except RefusalError:
            raise
        except GraphError as error:
            raise self.refusal(node, self.spelled(str(error)).rstrip(".")) from None

    def _visit(self, node: Node) -> None:
        schema, first = node.schema, node.input(0)
        is_changed = any(map(self.marks_of, node.inputs))
        if self.marks_of(first) and has_trait(schema, Trait.RESHAPES):
            if not follow_reshape(self, node):
                self._infer(node, {}, None)
            return
        if self.marks_of(first) and node.is_op(*REPAIRS):
            REPAIRS[node.op_type](self, node)
        if not is_changed or has_trait(schema, Trait.READS_ONLY_SHAPE) or node.is_op("Expand"):
            self._infer(node, {}, None)
        elif (axes := self.axes(node)) is not None:
            self._infer(node, self._line_up_all(node, axes), axes)
        elif (
            schema is not None
            and schema.is_standard
            and all(self.has_rank(v) for v in node.inputs if v is not None)
        ):
            raise self.refusal(node, "it is not known to work at another size")
        else:
            self._guess(node)
        if node.is_op("Concat") and self.marks_of(result := node.outputs[0]):
            axis = node.attrs.get("axis", 1)
            self.parts[self.size(result, axis)] = tuple(self.size(v, axis) for v in node.inputs)

    def _line_up_all(self, node: Node, axes: Axes) -> dict[str, Size]:
        """Extend the inputs that have to match a changed axis. Returns the size of each label."""
        labels: dict[str, Size] = {}
        for value, roles in zip(node.inputs, axes.inputs, strict=True):
            for axis in self.marks_of(value):
                size, label = self.size(value, axis), roles[axis].lower()
                if label == FIXED:
                    raise self.refusal(
                        node, f"axis {axis} of {self.describe(value)} has to keep its size"
                    )
                if label[0].isalpha() and labels.setdefault(label, size).old != size.old:
                    raise self.refusal(node, "it stretches an axis whose size is no longer 1")
        for index, roles in enumerate(axes.inputs):
            value, stale = node.input(index), {}
            for axis, role in enumerate(roles) if value is not None else ():
                own, wanted = self.size(node.inputs[index], axis), labels.get(role.lower())
                if wanted is None or own.changes or not isinstance(own.old, int):
                    continue
                if own.old == wanted.old and (own.old != 1 or role.islower()):
                    stale[axis] = wanted.new
                elif wanted.old == 1 != own.old:
                    raise self.refusal(node, "it stretches an axis whose size is no longer 1")
            if stale:
                self._extend(node, index, stale | self._twins(node, axes, index, stale))
        return labels

    def _twins(self, node: Node, axes: Axes, index: int, stale: dict[int, Dim]) -> dict[int, Dim]:
        """The other side of a square, such as a mask that multiplies, if nothing else sizes it."""
        value = node.inputs[index]
        sizes = {self.old_shape(value)[axis]: size for axis, size in stale.items()}
        taken = {
            role.lower()
            for at, (other, roles) in enumerate(zip(node.inputs, axes.inputs, strict=True))
            for axis, role in enumerate(roles)
            if at != index and self.old_shape(other)[axis] != 1
        }
        twins = {
            axis: sizes[dim]
            for axis, dim in enumerate(self.old_shape(value))
            if dim != 1
            and dim in sizes
            and axis not in stale
            and axes.inputs[index][axis].lower() not in taken
        }
        if any(self.is_uniform(value, axis) for axis in twins):
            raise self.refusal(node, f"{self.describe(value)} has two axes of the old size")
        return twins

    def _extend(self, node: Node, index: int, sizes: dict[int, Dim]) -> None:
        value = node.inputs[index]
        if not extend_input(self, node, index, sizes):
            hint = ", so resize it too" if value.is_input and value.graph.parent is None else ""
            raise self.refusal(node, f"{self.describe(value)} has the old size{hint}")

    def line_up(self, node: Node, index: int, axis: int, like: Outlet, like_axis: int) -> None:
        """Make an axis of a node's input match a changed axis of another value."""
        value = node.inputs[index]
        if axis >= len(self.old_shape(value)):
            self.carry(like, value)
        elif axis not in self.marks_of(value):
            self._extend(node, index, {axis: self.shape(like)[like_axis]})

    def _infer(self, node: Node, labels: dict[str, Size], axes: Axes | None) -> None:
        """Note a node's outputs. Its record fills in what inference does not tell."""
        for index, (value, fact) in enumerate(
            zip(node.outputs, self.infer(node, self.fact), strict=True)
        ):
            if value is None:
                continue
            old, shape = self.old_shape(value), shape_of(fact.type)
            if not self.has_rank(value) or (shape is not None and len(shape) != len(old)):
                self.new[value], self.marks[value] = fact, {}
                if any(map(self.marks_of, node.inputs)):
                    self._warn_unknown(node, "gives a value whose shape is not known")
                continue
            roles: Sequence[str] = axes.outputs[index] if axes else "~" * len(old)
            sizes = [
                labels[role].new
                if role in labels
                else was
                if role == FIXED or role[0].isalpha()
                else None
                for was, role in zip(old, roles, strict=True)
            ]
            # A broadcast of two spellings of one size is that size.
            found = [
                filled if now is None or (role in labels and self.old(value).shape) else now
                for now, filled, role in zip(shape or [None] * len(old), sizes, roles, strict=True)
            ]
            type_ = self.old(value).type
            assert type_ is not None
            self.record(value, Fact(with_shape(type_, tuple(found)), None, fact.computed))

    def _warn_unknown(self, node: Node, reason: str) -> None:
        if not any(value in self.guessed for value in node.inputs) or node.schema is None:
            self.warnings.append((node, f"{reason}, so check the result at the new size"))
        self.guessed.update(results_of(node))

    def _guess(self, node: Node) -> None:
        """Warn, and go on as if an axis of the result followed an input's axis of the same size."""
        self._warn_unknown(node, "is not known to work at another size")
        sizes = {
            (axis, self.old_shape(v)[axis]): self.shape(v)[axis]
            for v in node.inputs
            for axis in self.marks_of(v)
        }
        kept = {
            dim
            for v in node.inputs
            if v is not None
            for at, dim in enumerate(self.old_shape(v))
            if at not in self.marks_of(v)
        }
        for value in node.outputs:
            if value is not None:
                old = self.old_shape(value)
                is_like = any((axis, dim) in sizes for axis, dim in enumerate(old))
                self.resize(
                    value,
                    [
                        sizes.get((axis, dim), dim if is_like or dim in kept else None)
                        for axis, dim in enumerate(old)
                    ],
                )
