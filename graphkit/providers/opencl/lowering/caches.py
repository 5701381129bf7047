"""Lets a decoder's keys and values grow in place while they stay on the device.

A present value gets spare rows, and the next step writes its own into them. No row is ever written
twice, so every earlier value stays as it was. One that is fed a second time is copied.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import attrs
import numpy as np

from graphkit.errors import RunError
from graphkit.ir import Graph
from graphkit.providers.base import Resizable, RunContext, Value, is_on_device
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS
from graphkit.providers.opencl.device.arrays import GrowingArray, OpenCLArray, Room
from graphkit.providers.opencl.device.memory import AnyBuffer, Arena
from graphkit.providers.opencl.lowering.context import CACHE_STATE_SIZE, Context
from graphkit.providers.opencl.lowering.launches import CompiledRegion
from graphkit.providers.opencl.lowering.nodes import dtype_of, shape_of
from graphkit.types import INT32, DType
from graphkit.types.tracing import Kept, Replay, keep

if TYPE_CHECKING:
    from graphkit.providers.opencl.device.driver import Device

_Shape = tuple[int, ...]
_FEWEST_SPARE_ROWS = 64
# Columns of the state in kernels_cl/attention/operands.cl.
_IS_IN_PLACE, _IS_RAGGED = 2, 4


class _Layer(NamedTuple):
    """The positions of some keys and values among a region's inputs and outputs."""

    past: Sequence[int]
    present: Sequence[int]
    dtype: DType
    may_overwrite: bool


@attrs.frozen
class GrowingCaches(Resizable):
    """A region whose kernels are given each present value's memory, and the caches' states."""

    _device: Device
    _arena: Arena
    _region: CompiledRegion
    _layers: Sequence[_Layer]
    _order: Sequence[int]
    """For each output, its place among the present values and then the region's own results."""
    _shapes: Kept[list[list[_Shape]]]
    """Of each layer's present values."""

    @classmethod
    def around(
        cls, region: CompiledRegion, graph: Graph, lowered: Context, device: Device, arena: Arena
    ) -> GrowingCaches:
        """For a region that was compiled after `lend_caches`."""
        inputs, outputs = ({v: n for n, v in enumerate(x)} for x in (graph.inputs, graph.outputs))
        layers = [
            _Layer(
                [inputs[value] for value in cache.past],
                [outputs[value] for value in cache.present],
                dtype_of(cache.past[0]),
                cache.may_overwrite,
            )
            for cache in lowered.caches
        ]
        shapes = [[shape_of(value) for value in cache.present] for cache in lowered.caches]
        made = dict.fromkeys([*(n for layer in layers for n in layer.present), *outputs.values()])
        return cls(device, arena, region, layers, np.argsort(list(made)).tolist(), keep(shapes))

    def at(self, replay: Replay) -> GrowingCaches:
        shapes = Kept(self._shapes.at(replay))
        return GrowingCaches(
            self._device, self._arena, self._region.at(replay), self._layers, self._order, shapes
        )

    def run(self, inputs: Sequence[Value], context: RunContext) -> Sequence[Value]:
        return self._attempt(inputs, context, True) or self._attempt(inputs, context, False)

    def _attempt(self, inputs: Sequence[Value], context: RunContext, may_grow: bool) -> list[Value]:
        """The results, or none if new rows turned out to belong among those of the past."""
        given = list(inputs)
        present: list[OpenCLArray] = []
        numbers: list[int] = []
        for layer, shapes in zip(self._layers, self._shapes.value, strict=True):
            numbers += self._prepare(layer, shapes, given, present, may_grow)
        states = self._arena.run_buffers.fed(np.array(numbers, INT32), is_written=True)
        lent = [*map(_memory_of, present), states]
        try:
            results = self._region.run(given, context, lent)
        except RunError:
            if self._was_stopped(states, present):
                return []
            raise
        if self._was_stopped(states, present):
            return []
        return list(map([*present, *results].__getitem__, self._order))

    def _prepare(
        self,
        layer: _Layer,
        shapes: Sequence[_Shape],
        given: list[Value],
        present: list[OpenCLArray],
        may_grow: bool,
    ) -> tuple[int, ...]:
        """Add a layer's new values to `present`, unwrap its past in `given`; return its state."""
        device, dtype, rows = self._device, layer.dtype, shapes[0][2]
        if not is_on_device(given[layer.past[0]]):
            # A cache that comes from the host goes back there, and is handed over as it lies.
            for shape in shapes:
                buffer = self._arena.run_buffers.allocate(_size(shape, rows) * dtype.itemsize)
                present.append(OpenCLArray(device, buffer, shape, dtype))
            return (0,) * CACHE_STATE_SIZE

        past = [given[index] for index in layer.past]
        kept, rooms = past[0].shape[2], _rooms_of(past, device)
        for index, value, room in zip(layer.past, past, rooms, strict=False):
            given[index] = OpenCLArray(device, room.buffer, value.shape, value.dtype)
        past_spare = rooms[0].capacity - kept if rooms else 0
        is_in_place = may_grow and bool(rooms) and all(room.claim(kept, rows) for room in rooms)
        if not is_in_place:
            rooms = self._new_rooms(shapes, dtype)
        for shape, room in zip(shapes, rooms, strict=True):
            present.append(GrowingArray(device, room, shape, dtype))
        return past_spare, rooms[0].capacity - rows, is_in_place, layer.may_overwrite, 0

    def _new_rooms(self, shapes: Sequence[_Shape], dtype: DType) -> list[Room]:
        rows = shapes[0][2]
        most = min(MAX_ELEMENTS, self._device.max_allocation // dtype.itemsize)
        fitting = most // max(1, *(_size(shape, 1) for shape in shapes))
        capacity = max(rows, min(rows + rows // 4 + _FEWEST_SPARE_ROWS, fitting))
        sizes = [_size(shape, capacity) * dtype.itemsize for shape in shapes]
        return [Room(self._arena.run_buffers.allocate(size), capacity, rows) for size in sizes]

    def _was_stopped(self, states: AnyBuffer, present: Sequence[OpenCLArray]) -> bool:
        """Whether a kernel declined to write over the past. Such a cache is copied next time."""
        if GrowingArray not in map(type, present) or not any(x.may_overwrite for x in self._layers):
            return False
        rooms = [value.room if type(value) is GrowingArray else None for value in present]
        table = np.empty((len(self._layers), CACHE_STATE_SIZE), INT32)
        self._device.read(states, table)
        ragged = np.flatnonzero(table[:, _IS_RAGGED])
        for layer in ragged:
            for room in filter(None, rooms[2 * layer : 2 * layer + 2]):
                room.close()
        return bool(table[ragged, _IS_IN_PLACE].any())


def lend_caches(ctx: Context) -> None:
    """List the memory that `GrowingCaches` gives the region."""
    if ctx.caches:
        ctx.lent += [ctx.view(value).storage for cache in ctx.caches for value in cache.present]
        ctx.lent.append(ctx.cache_states.storage)


def _memory_of(value: OpenCLArray) -> AnyBuffer:
    """Where kernels write a present value. A growing one's `buffer` would be a dense copy."""
    return value.room.buffer if type(value) is GrowingArray and value.room else value.buffer


def _rooms_of(past: Sequence[Value], device: Device) -> list[Room]:
    """Where keys and values lie, if both have the same spare rows on this device."""
    found = [x.room for x in past if type(x) is GrowingArray and x.device is device]
    rooms = [room for room in found if room is not None]
    return rooms if len(rooms) == 2 and rooms[0].capacity == rooms[1].capacity else []


def _size(shape: _Shape, rows: int) -> int:
    return shape[0] * shape[1] * rows * shape[3]
