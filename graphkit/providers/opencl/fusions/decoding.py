"""What attention takes over from the nodes before it: repeated heads, a past, and rotation."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from graphkit.edit.idioms.heads import appending, unrepeated
from graphkit.edit.idioms.rotary import Rotary, rotary_at
from graphkit.ir import Node, Outlet
from graphkit.ir.doors.looking import uses
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    given_inputs,
    given_outputs,
    input_of,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.attention.extension import Cache, Extension, extension
from graphkit.providers.opencl.ops.attention.heads import by_head, split_heads
from graphkit.providers.opencl.ops.attention.rotation import Rotation, rotation_of
from graphkit.providers.opencl.ops.attention.standard import (
    attend_as,
    cache_of,
    has_one_kernel,
    head_counts,
)


@attrs.define
class Step:
    """One layer's attention, from its new queries, keys and values. `nodes` ends with the last."""

    ctx: Context
    nodes: list[Node]
    operands: list[Outlet]
    head_counts: Sequence[int] = (0, 0, 0)
    past: Sequence[Outlet] = ()
    present: Sequence[Outlet | None] = ()
    _rotation: Callable[[View], Rotation] | None = None

    @property
    def wanted(self) -> list[Outlet]:
        """The present values that something reads."""
        return [value for value in self.present if value is not None]

    def take(
        self, nodes: Sequence[Node], sources: Mapping[int, Outlet], present: Sequence[Outlet] = ()
    ) -> bool:
        """Add the nodes that make some operands from `sources`, unless others need their results.

        Those in `present` may be read by others, after the last node.
        """
        replaced, position = [self.operands[index] for index in sources], self.ctx.position
        for value in (value for node in nodes for value in given_outputs(node)):
            readers = [reader for reader, _ in uses(value) if reader not in nodes]
            others = [reader for reader in readers if reader not in self.nodes]
            if len(readers) - len(others) != replaced.count(value) or value in sources.values():
                return False
            if value not in present and (others or value.is_output):
                return False
            if any(position[reader] < position[self.nodes[-1]] for reader in others):
                return False
        if any(self.ctx.is_taken(node) or node in self.nodes for node in nodes):
            return False
        self.nodes[-1:-1] = dict.fromkeys(nodes)
        self.operands = [sources.get(index, value) for index, value in enumerate(self.operands)]
        self.present = present or self.present
        return True

    def take_repeats(self) -> None:
        """Read each head of the keys and values where it is, if all are repeated alike."""
        k, v = map(unrepeated, self.operands[1:])
        if k and v and shape_of(k.value)[1] == shape_of(v.value)[1]:
            self.take([*k.nodes, *v.nodes], {1: k.value, 2: v.value})

    def take_past(self) -> None:
        """Put the new keys and values after the past."""
        present = self.operands[1:]
        casts = [cast for value in present if (cast := _idle_cast(value))]
        k, v = (appending(input_of(c) if (c := _idle_cast(x)) else x) for x in present)
        if k is None or v is None or k is v:
            return
        parts = [[shape_of(part) for part in given_inputs(concat)] for concat in (k, v)]
        # Concat forgives an empty input its other sizes.
        fits = all(a[:2] + a[3:] == b[:2] + b[3:] for a, b in parts)
        new = {1: input_of(k, 1), 2: input_of(v, 1)}
        if fits and parts[0][0][2] == parts[1][0][2] and self.take([k, v, *casts], new, present):
            self.past = [input_of(k), input_of(v)]

    def take_rotation(self) -> None:
        """Rotate the new queries and keys, if that is done to both alike."""
        q, k = (value.producer for value in self.operands[:2])
        first_shape, second_shape = map(by_head, map(shape_of, self.operands[:2]), self.head_counts)
        if q is None or k is None or first_shape[2] != second_shape[2]:
            return
        if q.is_op("RotaryEmbedding") and k.is_op("RotaryEmbedding"):
            is_alike = _arguments(q) == _arguments(k) and all(
                len(shape_of(output_of(node))) == 4 or node.attrs.get("num_heads") == count
                for node, count in zip((q, k), self.head_counts, strict=False)
            )
            if is_alike and self._take_rotated([q, k], [input_of(q), input_of(k)]):
                self._rotation = lambda x: rotation_of(self.ctx, q, x)
        elif (first := _of_heads(q)) and (second := _of_heads(k)):
            is_alike = attrs.evolve(second, x=first.x, nodes=first.nodes) == first
            if is_alike and self._take_rotated([*first.nodes, *second.nodes], [first.x, second.x]):
                self._rotation = lambda x: _spelled_rotation(self.ctx, first)

    def _take_rotated(self, nodes: Sequence[Node], unrotated: Sequence[Outlet]) -> bool:
        if not self.past and self.wanted:
            return False
        # With no past, the rotated keys are the present ones.
        present = [] if self.past else [self.operands[1]]
        return self.take(nodes, dict(enumerate(unrotated)), present)

    def fusion(self, attend: Callable[[Sequence[View] | Extension], None]) -> Fusion:
        """The fusion that gives `attend` its operands."""

        def emit(ctx: Context) -> None:
            counts = zip(self.operands, self.head_counts, strict=True)
            new = [split_heads(ctx.view(value), count) for value, count in counts]
            if self._rotation is None and not self.past:
                attend(new)
            else:
                cache = Cache(self.past, self.present, self.nodes)
                attend(extension(ctx, new, cache, self._rotation and self._rotation(new[0])))

        return Fusion(self.nodes, emit, [output_of(self.nodes[-1]), *self.wanted])


def _idle_cast(value: Outlet) -> Node | None:
    """The Cast that gives a value the dtype that it had, which exporters leave for `.float()`."""
    node = value.producer
    return node if node and node.is_op("Cast") and input_of(node).dtype == value.dtype else None


def _arguments(rotation: Node) -> list[object]:
    settings = (rotation.attrs.get(name, 0) for name in ("interleaved", "rotary_embedding_dim"))
    return [*rotation.inputs[1:], *settings]


def _of_heads(last: Node) -> Rotary | None:
    """A rotation that is spelled out, and whose angles are the same for all heads."""
    rotary = rotary_at(last)
    if rotary is None or len(shape := shape_of(output_of(last))) != 4:
        return None
    is_shared = all(shape_of(table)[-3:-2] in ((), (1,)) for table in (rotary.cos, rotary.sin))
    return rotary if is_shared and shape_of(rotary.x) == shape else None


def _spelled_rotation(ctx: Context, rotary: Rotary) -> Rotation:
    cos, sin = ctx.view(rotary.cos), ctx.view(rotary.sin)
    return Rotation(cos, sin, rotary.size, rotary.interleaved, rotary.is_per_feature)


@fuses("Attention")
def _find_step(node: Node, ctx: Context) -> Fusion | None:
    if not has_one_kernel(node, ctx.target):
        return None
    cache, operands = cache_of(node), [input_of(node, index) for index in range(3)]
    step = Step(ctx, [node], operands, head_counts(node), cache.past, cache.present)
    if not cache.past and not step.wanted:
        step.take_repeats()
        step.take_past()
    step.take_rotation()
    return step.fusion(lambda given: attend_as(ctx, node, given)) if len(step.nodes) > 1 else None
