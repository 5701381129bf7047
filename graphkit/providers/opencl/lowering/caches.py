"""Lets a decoder's keys and values grow in place while they stay on the device.

A present value gets spare rows, and the next step writes its own into them. No row is ever written
twice, so every earlier value stays as it was. One that is fed a second time is copied.
"""

from __future__ import annotations

import itertools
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
from graphkit.providers.opencl.lowering.nodes import dtype_of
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
    _sizes: Kept[tuple[list[_Shape], list[int]]]
    """The present values' shapes, and their bytes without spare rows. Each layer has two."""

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
        views = [lowered.view(value) for cache in lowered.caches for value in cache.present]
        sizes = keep(([view.shape for view in views], [view.storage.nbytes for view in views]))
        made = dict.fromkeys([*(n for layer in layers for n in layer.present), *outputs.values()])
        return cls(device, arena, region, layers, np.argsort(list(made)).tolist(), sizes)

    def at(self, replay: Replay) -> GrowingCaches:
        sizes = Kept(self._sizes.at(replay))
        return GrowingCaches(
            self._device, self._arena, self._region.at(replay), self._layers, self._order, sizes
        )

    def run(self, inputs: Sequence[Value], context: RunContext) -> Sequence[Value]:
        if any(is_on_device(inputs[layer.past[0]]) for layer in self._layers):
            return self._attempt(inputs, context, True) or self._attempt(inputs, context, False)
        # A cache that comes from the host goes back there, and is handed over as it lies.
        (shapes, sizes), run_buffers = self._sizes.value, self._arena.run_buffers
        buffers = run_buffers.allocate_all(sizes)
        numbers = np.zeros((len(self._layers), CACHE_STATE_SIZE), INT32)
        states = run_buffers.fed(numbers, is_written=True)
        dtypes = [layer.dtype for layer in self._layers for _ in layer.present]
        present = map(OpenCLArray, itertools.repeat(self._device), buffers, shapes, dtypes)
        return self._in_order([*present, *self._region.run(inputs, context, [*buffers, states])])

    def _in_order(self, made: list[Value]) -> list[Value]:
        return list(map(made.__getitem__, self._order))

    def _attempt(self, inputs: Sequence[Value], context: RunContext, may_grow: bool) -> list[Value]:
        """The results, or none if new rows turned out to belong among those of the past."""
        given = list(inputs)
        rooms: list[Room] = []
        present: list[GrowingArray] = []
        numbers: list[int] = []
        shapes = self._sizes.value[0]
        for layer, *pair in zip(self._layers, shapes[::2], shapes[1::2], strict=True):
            own, state = self._prepare(layer, pair, given, may_grow)
            present += map(GrowingArray, [self._device] * 2, own, pair, [layer.dtype] * 2)
            rooms += own
            numbers += state
        states = self._arena.run_buffers.fed(np.array(numbers, INT32), is_written=True)
        lent = [*(room.buffer for room in rooms), states]
        try:
            results = self._region.run(given, context, lent)
        except RunError:
            if self._was_stopped(states, rooms):
                return []
            raise
        return [] if self._was_stopped(states, rooms) else self._in_order([*present, *results])

    def _prepare(
        self, layer: _Layer, shapes: Sequence[_Shape], given: list[Value], may_grow: bool
    ) -> tuple[list[Room], tuple[int, ...]]:
        """Where a layer's present values go, and its state. Its past is unwrapped in `given`."""
        device, rows = self._device, shapes[0][2]
        past = [given[index] for index in layer.past]
        kept, rooms = past[0].shape[2], _rooms_of(past, device)
        for index, value, room in zip(layer.past, past, rooms, strict=False):
            given[index] = OpenCLArray(device, room.buffer, value.shape, value.dtype)
        past_spare = rooms[0].capacity - kept if rooms else 0
        is_in_place = may_grow and bool(rooms) and all(room.claim(kept, rows) for room in rooms)
        if not is_in_place:
            rooms = self._new_rooms(shapes, layer.dtype)
        return rooms, (past_spare, rooms[0].capacity - rows, is_in_place, layer.may_overwrite, 0)

    def _new_rooms(self, shapes: Sequence[_Shape], dtype: DType) -> list[Room]:
        rows = shapes[0][2]
        most = min(MAX_ELEMENTS, self._device.max_allocation // dtype.itemsize)
        fitting = most // max(1, *(_size(shape, 1) for shape in shapes))
        capacity = max(rows, min(rows + rows // 4 + _FEWEST_SPARE_ROWS, fitting))
        sizes = [_size(shape, capacity) * dtype.itemsize for shape in shapes]
        return [Room(self._arena.run_buffers.allocate(size), capacity, rows) for size in sizes]

    def _was_stopped(self, states: AnyBuffer, rooms: Sequence[Room]) -> bool:
        """Whether a kernel declined to write over the past. Such a cache is copied next time."""
        if not any(layer.may_overwrite for layer in self._layers):
            return False
        table = np.empty((len(self._layers), CACHE_STATE_SIZE), INT32)
        self._device.read(states, table)
        ragged = np.flatnonzero(table[:, _IS_RAGGED]).tolist()
        for layer in ragged:
            for room in rooms[2 * layer : 2 * layer + 2]:
                room.close()
        return bool(table[ragged, _IS_IN_PLACE].any())


def lend_caches(ctx: Context) -> None:
    """List the memory that `GrowingCaches` gives the region."""
    if ctx.caches:
        ctx.lent += [ctx.view(value).storage for cache in ctx.caches for value in cache.present]
        ctx.lent.append(ctx.cache_states.storage)


def _rooms_of(past: Sequence[Value], device: Device) -> list[Room]:
    """Where keys and values lie, if both have the same spare rows on this device."""
    found = [x.room for x in past if type(x) is GrowingArray and x.device is device]
    rooms = [room for room in found if room is not None]
    return rooms if len(rooms) == 2 and rooms[0].capacity == rooms[1].capacity else []


def _size(shape: _Shape, rows: int) -> int:
    return shape[0] * shape[1] * rows * shape[3]
