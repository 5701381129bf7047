"""What a walk knows of each changed axis: the factors whose product is its size."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

from graphkit.edit.patch import Patch
from graphkit.ir import Module, Node, Outlet
from graphkit.ops import Fact
from graphkit.passes.conversions.resizing.walk import Walk
from graphkit.types import INT64, Dim, Shape, TensorType, dims, shape_of


class Size(NamedTuple):
    """A size before and after the change."""

    old: Dim
    new: Dim

    @property
    def changes(self) -> bool:
        """Whether it follows the changed dimension."""
        return self.old != self.new


Factors: TypeAlias = tuple[Size, ...]
"""The axes that were merged into one, such as the rows and the columns of a grid of tokens."""


class SizeWalk(Walk[Factors]):
    """The state of a walk that follows a resolution or a length."""

    subject = "the size of the inputs"

    def __init__(self, module: Module, shapes: Mapping[Outlet, Shape]) -> None:
        super().__init__(module, shapes)
        self.seen: dict[Size, Factors] = {}
        """Every changed size so far, the latest last."""
        self.parts: dict[Size, tuple[Size, ...]] = {}
        """The sizes that were joined end to end to make a size."""
        self.wholes: dict[tuple[Size, Size], Size] = {}
        """The size that was cut into two factors, which is taken to have divided exactly."""
        self.guessed: set[Outlet] = set()
        self._added: dict[Outlet, Fact] = {}
        for value, shape in shapes.items():
            self.resize(value, shape)

    def size(self, value: Outlet, axis: int) -> Size:
        """One axis of a value."""
        return Size(self.old_shape(value)[axis], self.shape(value)[axis])

    def factors(self, value: Outlet, axis: int) -> Factors:
        """The factors of any axis."""
        return self.marks_of(value).get(axis) or (self.size(value, axis),)

    def resize(self, value: Outlet, shape: Sequence[Dim]) -> None:
        """Record a value's new shape."""
        self.note(value, dict(enumerate(shape)), {})
        self.record(value, self.new[value])

    def record(self, value: Outlet, fact: Fact) -> None:
        """Record a value's new fact. An axis has the factors that its size had before."""
        pairs = zip(self.old_shape(value), shape_of(fact.type) or (), strict=False)
        changed = {axis: size for axis, pair in enumerate(pairs) if (size := Size(*pair)).changes}
        self.new[value] = fact
        self.marks[value] = {axis: self.seen.get(size, (size,)) for axis, size in changed.items()}
        for axis, size in changed.items():
            self.remember(size, self.marks[value][axis])

    def remember(self, size: Size, factors: Factors) -> None:
        """Note the factors of a size."""
        if None not in size:
            self.seen.pop(size, None)
            self.seen[size] = factors

    def fact(self, value: Outlet) -> Fact:
        """A value at the new size, also if a repair has added it."""
        node = value.producer
        if value in self.new or value in self._old or node is None or node.subgraphs:
            return super().fact(value)
        if value not in self._added:
            self._added[value] = self.infer(node, self.fact)[node.outputs.index(value)]
        return self._added[value]

    def measure(self, patch: Patch, dim: Dim) -> Any:
        """A size as a list of one number, or as a vector that the graph computes."""
        found = super().measure(patch, dim)
        if isinstance(found, Outlet):
            self._added[found] = Fact(TensorType(INT64, (1,)), None, (dim,))
        return found

    def follows(self, value: Outlet | None) -> list[bool]:
        """For each entry of a list of sizes, whether it is computed from the changed dimension."""
        if value is None or value not in self.new:
            return []
        old, new = self.old(value).elements, self.new[value].elements
        if old is None or new is None:
            count = dims.product(self.old_shape(value))
            return [True] * count if isinstance(count, int) else []
        return [now is None or now != was for was, now in zip(old, new, strict=False)]

    def is_proved(self, value: Outlet) -> bool:
        """Whether the change has entered a value, and no unknown operator came before."""
        return bool(self.marks_of(value)) and value not in self.guessed

    def before_body(self, node: Node) -> None:
        """Nothing is needed, since computed sizes go on following the inputs."""

    def step_along(self, node: Node) -> None:
        """A Scan may take any number of steps."""
