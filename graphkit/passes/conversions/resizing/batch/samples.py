"""Where the samples lie in each value, and how to line up values that hold them differently.

Every value is of one of four kinds. It holds the old value of each sample along one axis; it is
the same as before; it is a size that follows the batch; or it pools the batch, with a warning.
"""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from graphkit.edit.patch import Patch
from graphkit.ir import Module, Node, Outlet
from graphkit.ops import Fact
from graphkit.passes.conversions.resizing.walk import Walk
from graphkit.types import Dim, Shape, dims, static_shape, with_shape


@attrs.frozen
class Samples:
    """An axis that holds the batch, perhaps merged with other axes."""

    outer: Dim = 1
    """The size of what was merged in ahead of the batch."""
    step: tuple[Dim, ...] = ()
    """Of indices that count the samples: what each sample adds, to all or to each coordinate."""
    squeezed_by: Node | None = attrs.field(default=None, eq=False)
    """The node that removed the batch's own axis, if none has given it back."""
    is_guess: bool = attrs.field(default=False, eq=False)
    """Whether a warning has said that the batch could not be followed this far."""


def with_batch(axes: Mapping[Outlet, int], batch: Dim) -> dict[Outlet, Shape]:
    """The shapes of some values with another size on the batch axis of each."""
    return {
        value: tuple(batch if at == axis else dim for at, dim in enumerate(value.shape or ()))
        for value, axis in axes.items()
    }


class SampleWalk(Walk[Samples]):
    """The state of a walk that follows a batch."""

    subject = "the batch size"

    def __init__(self, module: Module, axes: Mapping[Outlet, int], old: int, name: str) -> None:
        shapes = with_batch(axes, name)
        super().__init__(module, shapes)
        self.batch, self.name = old, name
        self._numbers = itertools.count()
        self.met: set[Dim] = set()
        """The sizes of the axes that did not hold the samples, but had to line up with them."""
        for value, axis in axes.items():
            self.place(value, axis, Samples())

    def scaled(self, size: Dim) -> Dim:
        """What becomes of a size that holds the batch."""
        return dims.multiply(dims.floor_divide(size, self.batch), self.name)

    def place(self, value: Outlet, axis: int, samples: Samples) -> None:
        """Record where a value holds the samples."""
        size = dict(enumerate(self.old_shape(value))).get(axis)
        self.note(value, {axis: self.scaled(size)}, {axis: samples})

    def where(self, value: Outlet | None) -> tuple[int, Samples] | None:
        """The axis along which a value holds the samples, if it does."""
        return next(iter(self.marks_of(value).items()), None)

    def reshape(self, value: Outlet, like: Outlet, shape: Shape | None) -> None:
        """Record that an output has the elements of another value, under a new shape."""
        type_ = self.old(like).type
        self.new[value], self.marks[value] = Fact(type_ and with_shape(type_, shape)), {}

    def is_proved(self, value: Outlet) -> bool:
        """Whether a value is known to hold the samples."""
        where = self.where(value)
        return where is not None and self.has_rank(value) and not where[1].is_guess

    def inner(self, value: Outlet) -> Dim:
        """The size of what was merged in behind the batch."""
        ((axis, samples),) = self.marks[value].items()
        return dims.floor_divide(
            self.old_shape(value)[axis], dims.multiply(samples.outer, self.batch)
        )

    # Sizes that follow the batch

    def is_size(self, value: Outlet | None) -> bool:
        """Whether a value is computed from the batch size."""
        return value in self.new and self.new[value].computed is not None

    def follows_batch(self, element: Any) -> bool:
        """Whether an element of a size may depend on the batch size."""
        size = getattr(element, "numerator", element)
        return size is None or (isinstance(size, str) and self.name in dims.names(size))

    def named(self, value: Outlet) -> Fact:
        """A value's new fact, with names for the unknown sizes that the batch does not affect."""
        fact, where = self.fact(value), self.where(value)
        if (
            self.is_size(value)
            or fact.type is None
            or fact.shape is None
            or fact.tensor is not None
        ):
            return fact
        shape = static_shape(fact.type)
        if where is None and shape is not None and len(shape) < 2 and fact.dtype == np.int64:
            elements = fact.elements or (None,) * min(int(np.prod(shape)), 64)
            return Fact(fact.type, None, self._filled(elements)) if len(elements) < 64 else fact
        sizes = list(self._filled(fact.shape))
        if where is not None:
            sizes[where[0]] = fact.shape[where[0]]
        return attrs.evolve(fact, type=with_shape(fact.type, tuple(sizes)))

    def _filled(self, sizes: Shape) -> Shape:
        return tuple(f"_open{next(self._numbers)}" if size is None else size for size in sizes)

    def pinned(self, patch: Patch, reader: Node, value: Outlet) -> Any:
        """What a value that is computed from the batch size was at the old size."""
        old = self.old(value)
        if old.array is not None:
            return old.array
        if old.elements is None or old.shape is None:
            raise self.refusal(reader, f"its input {value.name!r} is computed from the batch size")
        flat = patch.add("Cast", patch.add("Reshape", value, [-1]), to=np.dtype(np.int64))
        entries = [
            before if self.follows_batch(now) else patch.add("Gather", flat, [at])
            for at, (before, now) in enumerate(
                zip(old.elements, self.new[value].computed or (), strict=True)
            )
        ]
        sizes = patch.add("Cast", self.vector(patch, entries), to=old.dtype)
        return patch.add("Reshape", sizes, np.array(old.shape, np.int64))

    def pin(self, node: Node, index: int) -> None:
        """Have an input that is computed from the batch size stay what it was."""
        self.set_input(node, index, self.pinned(self.patch(node), node, node.inputs[index]))

    def before_body(self, node: Node) -> None:
        """Pin every size, unless it meets a pooled value, as the count under a sum does."""
        if not any(value in self.pooled for value in node.inputs):
            for index, value in enumerate(list(node.inputs)):
                if self.is_size(value):
                    self.pin(node, index)

    def step_along(self, node: Node) -> None:
        """Refuse."""
        raise self.refusal(node, "it steps from sample to sample")

    # Lining up

    def sample_numbers(self, patch: Patch, size: Dim, outer: Dim) -> Outlet:
        """The sample at each position of an axis whose old size is `size`."""
        numbers = self.positions(patch, self.scaled(size))
        inner = dims.floor_divide(size, dims.multiply(outer, self.batch))
        if inner != 1:
            numbers = patch.add("Div", numbers, self.measure(patch, inner))
        return numbers if outer == 1 else remainder(patch, numbers, self.measure(patch, self.name))

    def line_up(
        self,
        node: Node,
        index: int,
        axis: int,
        like: Outlet,
        like_axis: int,
        stretches: bool = False,
    ) -> None:
        """Make an input hold the samples as `like` does, or if it `stretches`, broadcast to it."""
        samples = self.marks[like][like_axis]
        size = dict(enumerate(self.old_shape(like))).get(like_axis)
        self.spread(node, index, axis, size, Samples(samples.outer), stretches)

    def spread(
        self,
        node: Node,
        index: int,
        axis: int,
        size: Dim,
        samples: Samples,
        stretches: bool = False,
    ) -> None:
        """Like `line_up`, for an axis whose old size is `size`."""
        value = node.inputs[index]
        if axis >= len(self.old_shape(value)):
            if value.producer is not None and value.producer.is_op("SequenceEmpty"):
                self.place(value, axis, samples)
            elif axis not in self.marks_of(value):
                raise self.refusal(node, f"the shape of its input {value.name!r} is not known")
            return
        own, where = self.old_shape(value)[axis], self.where(value)
        if where is None:
            self.met.add(own)
        if where is not None:
            self._regroup(node, index, axis, size, samples)
        elif own == 1 and stretches:
            return
        elif self.old(value).shape is None or (
            own != size and own != 1 and None not in (own, size)
        ):
            raise self.refusal(node, f"{self.describe(value)} does not line up with the batch")
        elif own == 1 or self.is_uniform(value, axis):
            stretched = self.stretch_uniform(
                node, index, axis, 1 if stretches else self.scaled(size)
            )
            if stretches:
                del self.new[stretched]
            else:
                self.marks[stretched] = {axis: samples}
        else:
            self._repeat_blocks(node, index, axis, samples)

    def _regroup(self, node: Node, index: int, axis: int, size: Dim, samples: Samples) -> None:
        """Line up an input that holds the samples already."""
        value = node.inputs[index]
        shape, ((at, held),) = self.old_shape(value), self.marks[value].items()
        own = shape[axis]
        if at == axis and own == 1 and size not in (1, None):
            patch = self.patch(node)
            moved = patch.add(
                "Gather", value, self.sample_numbers(patch, size, samples.outer), axis=axis
            )
            self.set_input(node, index, moved)
            self.note(
                moved, {axis: self.scaled(size)}, {axis: attrs.evolve(held, outer=samples.outer)}
            )
        elif isinstance(own, int) and isinstance(size, int) and own != size:
            raise self.refusal(node, f"{self.describe(value)} does not line up with the batch")
        elif (at, held.outer) != (axis, samples.outer):
            if not self.can_move(value, axis, samples.outer):
                raise self.refusal(node, "it combines each sample with the others")
            patch = self.patch(node)
            target = [self.scaled(dim) if each == axis else dim for each, dim in enumerate(shape)]
            ordered = self.reordered(patch, value, dims.product([*shape[:axis], samples.outer]))
            moved = self.set_input(
                node, index, patch.add("Reshape", ordered, self.vector(patch, target))
            )
            self.place(moved, axis, attrs.evolve(held, outer=samples.outer))
            self._regroup(node, index, axis, size, samples)

    def ahead(self, value: Outlet) -> Dim:
        """The product of the sizes that come before the batch."""
        ((at, held),) = self.marks[value].items()
        return dims.product([*self.old_shape(value)[:at], held.outer])

    def can_move(self, value: Outlet, axis: int, outer: Dim = 1) -> bool:
        """Whether the batch can go to an axis. One of 1 has no definite place in a shape."""
        shape = self.old_shape(value)
        is_plain = self.batch == 1 and self.old(value).shape is not None and None not in shape
        ahead = dims.product([*shape[:axis], outer])
        return is_plain and (ahead == self.ahead(value) or self.can_reorder(value, ahead))

    def can_reorder(self, value: Outlet, ahead: Dim) -> bool:
        """Whether `reordered` can be built."""
        return self._blocks(value, ahead) is not None

    def reordered(self, patch: Patch, value: Outlet, ahead: Dim) -> Outlet:
        """A value's elements, with what was a batch of 1 behind `ahead` of each sample's."""
        if ahead == self.ahead(value):
            return value
        blocks = self._blocks(value, ahead)
        assert blocks is not None
        apart = patch.add("Reshape", value, self.vector(patch, blocks))
        return patch.add("Transpose", apart, perm=[0, 2, 1, 3])

    def _blocks(self, value: Outlet, ahead: Dim) -> Shape | None:
        """A shape whose middle axes are the batch and what it has to pass."""
        now, total = self.ahead(value), dims.product(self.old_shape(value))
        if self.batch != 1 or self.old(value).shape is None or not (now and ahead and total):
            return None
        blocks: Shape
        if (between := dims.exact_divide(ahead, now)) is not None:
            blocks = (now, self.name, between, dims.exact_divide(total, ahead))
        else:
            blocks = (
                ahead,
                dims.exact_divide(now, ahead),
                self.name,
                dims.exact_divide(total, now),
            )
        return blocks if all(map(self.can_measure, blocks)) else None

    def _repeat_blocks(self, node: Node, index: int, axis: int, samples: Samples) -> None:
        """Repeat an input that has a block for each sample, as a mask over windows does."""
        value, patch = node.inputs[index], self.patch(node)
        shape, array, block = self.old_shape(value), self.old(value).array, value
        if self.batch > 1:
            parts = (
                np.split(array, self.batch, axis)
                if array is not None and samples.outer == 1
                else []
            )
            if not parts or not all(np.array_equal(parts[0], part) for part in parts):
                raise self.refusal(node, f"{self.describe(value)} differs from sample to sample")
            block = parts[0]
        if samples.outer == 1:
            repeated = self.tiled(patch, block, len(shape), axis, self.name)
        else:
            rows = patch.add(
                "Reshape",
                self.positions(patch, shape[axis]),
                self.vector(patch, [samples.outer, -1]),
            )
            picks = patch.add("Reshape", self.tiled(patch, rows, 2, 1, self.name), [-1])
            repeated = patch.add("Gather", block, picks, axis=axis)
        self.place(self.set_input(node, index, repeated), axis, samples)


def remainder(patch: Patch, numbers: Any, divisor: Any) -> Outlet:
    """Mod for numbers that are not negative, which older opsets lack."""
    return patch.add("Sub", numbers, patch.add("Mul", patch.add("Div", numbers, divisor), divisor))
