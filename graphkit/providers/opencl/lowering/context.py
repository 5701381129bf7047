"""Turns a region's nodes into kernel launches over views."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar, cast

import attrs
import numpy as np

from graphkit.errors import DeviceError, RunError
from graphkit.ir import Graph, Node, Outlet
from graphkit.ir.doors.looking import uses
from graphkit.providers.base import blame
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import KernelSource
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS, Storage, View
from graphkit.providers.opencl.device.memory import Background, WeightCache
from graphkit.providers.opencl.lowering import registry
from graphkit.providers.opencl.lowering.concatenation import Concatenations, axis_of
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    given_outputs,
    output_of,
    shape_of,
    tensor_of,
)
from graphkit.providers.opencl.lowering.registry import FUSIONS, Fusion, registered_for
from graphkit.types import INT32, Array, DType, Tensor
from graphkit.types.tracing import Deferred, defer, for_each_shape, least, present_value

if TYPE_CHECKING:
    from graphkit.providers.opencl.device.driver import Device

Argument: TypeAlias = View | Storage | int | float | np.generic | Deferred | bytes | tuple[int, ...]
Choice = TypeVar("Choice")

_MOST_GPU_GROUPS = 65535
_shape_of_table: Callable[[Any], tuple[int, ...]] = for_each_shape(np.shape)
_REMEMBERED = 8
CACHE_STATE_SIZE = 5
"""The integers that kernels_cl/attention/operands.cl lists."""


@attrs.frozen
class Launch:
    """One kernel launch, and the nodes whose work it does."""

    source: KernelSource
    args: list[Storage | bytes | Deferred]
    global_size: tuple[int, ...]
    local_size: tuple[int, ...]
    nodes: list[Node]


@attrs.frozen
class GrowingCache:
    """Keys and values that are inputs, and the outputs that hold them with further rows."""

    past: Sequence[Outlet]
    present: Sequence[Outlet]
    may_overwrite: bool
    """Whether only a run can tell that the new rows all come after the past."""


@attrs.define
class Resources:
    """What all of one session's regions share."""

    device: Device
    target: Target
    math_shortcuts: bool = True
    weights: WeightCache = attrs.Factory(WeightCache)
    choices: dict[Hashable, Any] = attrs.Factory(dict)


class Context:
    """One region on its way to launches. Operators' lowerings receive it as `ctx`."""

    def __init__(self, resources: Resources, region: Graph, background: Background) -> None:
        self.target = resources.target
        self.math_shortcuts = resources.math_shortcuts
        """Whether a formula may be rearranged into a quicker one that can round worse."""
        self.launches: list[Launch] = []
        self.sources: set[KernelSource] = set()
        self.awaited: set[KernelSource] = set()
        self.flags = Storage(0)
        self.flag_errors: list[tuple[str, str, str | Deferred]] = []
        """For each flag, the label and operator of a node, and its problem."""
        self.tables: list[tuple[View, Deferred]] = []
        """The constants that each shape has its own of."""
        self.dynamic_shapes: dict[Outlet, View] = {}
        self.caches: list[GrowingCache] = []
        self.cache_states = View.new((0,), INT32)
        self.lent: list[Storage] = []
        """Memory that the region's caller provides for each run, besides the inputs."""
        self.copies: set[Hashable] = set()
        """The fingerprint of each source and target that a Concat has copied."""
        self.position = {node: index for index, node in enumerate(region.nodes)}
        self.inputs = [self.empty(shape_of(v), dtype_of(v)) for v in region.inputs]
        self._resources = resources
        self._background = background
        self._concats = Concatenations(self.position)
        self._views = dict(zip(region.inputs, self.inputs, strict=True))
        self._reserved: dict[Outlet, View] = {}
        self._postponed: dict[Outlet, Callable[[], object]] = {}
        self._fusions: dict[Node, Fusion] = {}
        self._taken: set[Node] = set()
        self._made: dict[str, list[tuple[object, object]]] = {}
        self._current: list[Node] = []

    def lower_nodes(self, lowerings: Mapping[Node, registry.Lowering]) -> None:
        """Lower every node, in order. A lowering refuses bad operands with a ValueError."""
        self._find_fusions()
        for node in self.position:
            if node in self._fusions:
                self._current = list(self._fusions[node].nodes)
                self._emit(self._fusions[node])
            elif node not in self._taken:
                self._current = []
                self.take(node)
                self._lower_node(node, lowerings[node])

    def _emit(self, fusion: Fusion) -> None:
        try:
            fusion.emit(self)
        except ValueError as error:
            raise failure(fusion.nodes[0].label, fusion.nodes[0].op_type, str(error)) from error

    def _lower_node(self, node: Node, lowering: registry.Lowering) -> None:
        outputs = given_outputs(node)
        if not lowering.dynamic and all(0 in shape_of(outlet) for outlet in outputs):
            for outlet in outputs:
                self.output(outlet)
            return
        try:
            lowering.lower(self, node)
        except ValueError as error:
            raise failure(node.label, node.op_type, str(error)) from error

    def _find_fusions(self) -> None:
        for node in self.position:
            for find in registered_for(node, FUSIONS):
                fusion = None if node in self._taken else find(node, self)
                if fusion is not None and self._is_separable(fusion):
                    self.schedule(fusion)

    def schedule(self, fusion: Fusion) -> None:
        """Take a fusion's nodes, and emit it when its turn comes."""
        place = min if fusion.early else max
        self._fusions[place(fusion.nodes, key=self.position.__getitem__)] = fusion
        self._taken.update(fusion.nodes)

    def _is_separable(self, fusion: Fusion) -> bool:
        members = set(fusion.nodes)
        bound = set(fusion.outputs or given_outputs(fusion.nodes[-1]))
        inner = [v for node in fusion.nodes for v in given_outputs(node) if v not in bound]
        return self._taken.isdisjoint(members) and all(
            not outlet.is_output and all(node in members for node, _ in uses(outlet))
            for outlet in inner
        )

    def attribute_to(self, outlet: Outlet) -> None:
        """Count the launches that follow as work for this value's producer."""
        self._current = [] if outlet.producer is None else [outlet.producer]

    def take(self, node: Node) -> None:
        """Mark a later node as lowered, as part of the present one."""
        self._taken.add(node)
        self._current.append(node)

    def is_taken(self, node: Node) -> bool:
        """Whether a node is lowered, or is part of a fusion."""
        return node in self._taken

    def is_ready(self, outlet: Outlet) -> bool:
        """Whether `view` can give a value yet."""
        return outlet in self._views or outlet in self._postponed or outlet.tensor is not None

    def postpone(self, outlet: Outlet, lower: Callable[[], object]) -> None:
        """Have `lower` bind a value only if something asks for its view."""
        self._postponed[outlet] = lower

    def is_postponed(self, outlet: Outlet) -> bool:
        """Whether asking for a value's view would launch a kernel to compute it."""
        return outlet in self._postponed

    def sole_consumer(self, outlet: Outlet) -> Node | None:
        """The one node that needs a value, if there is just one and it is not taken."""
        readers = (node for node, _ in uses(outlet))
        first = next(readers, None)
        is_alone = not outlet.is_output and all(node is first for node in readers)
        return first if is_alone and first not in self._taken else None

    def first_choice(self, key: Hashable, value: Choice) -> Choice:
        """The session's first value for a key, so that new shapes repeat an earlier choice."""
        return cast("Choice", self._resources.choices.setdefault(key, present_value(value)))

    def for_session(self, key: Hashable, make: Callable[[], Choice]) -> Choice:
        """What `make` gave the first time that any region of the session asked for a key."""
        if key not in self._resources.choices:
            self._resources.choices[key] = make()
        return cast("Choice", self._resources.choices[key])

    def reused(self, kind: str, operands: object, make: Callable[[], Choice]) -> Choice:
        """What `make` gave for equal operands earlier in the region, such as in another layer."""
        earlier = self._made.setdefault(kind, [])
        for given, made in earlier[-_REMEMBERED:]:
            if given == operands:
                return cast("Choice", made)
        earlier.append((operands, made := make()))
        return made

    def view(self, outlet: Outlet) -> View:
        """Where a value is. A constant is uploaded once for the session."""
        if outlet in self._postponed:
            reader = self._current
            self.attribute_to(outlet)
            self._postponed.pop(outlet)()
            self._current = reader
        if outlet not in self._views:
            tensor = tensor_of(outlet)
            assert tensor is not None, f"{outlet.name} is read before it is computed"
            self._views[outlet] = self._resources.weights.get(
                None, [tensor], lambda: self._uploaded(tensor.numpy(), shared=True)
            )
        return self._views[outlet]

    def bind(self, outlet: Outlet, view: View) -> None:
        """Say where a node's output is."""
        self._views[outlet] = view

    def bind_dynamic(self, outlet: Outlet, data: View, shape: View) -> None:
        """Bind a result at the start of `data`, whose sizes a kernel writes to `shape` as int32."""
        self.bind(outlet, data)
        self.dynamic_shapes[outlet] = shape

    def once(self, key: Hashable, tensors: Sequence[Tensor], make: Callable[[], Choice]) -> Choice:
        """What `make` gave the first time that the session had this key and these constants."""
        return self._resources.weights.get(key, tensors, make)

    def shared(self, array: Array) -> View:
        """An array that will not change, which a CPU reads in place."""
        return self._uploaded(array, shared=True)

    def filled(self, shape: Sequence[int], dtype: DType, *fills: Callable[[Array], None]) -> View:
        """A constant that `fills` write between them, perhaps in threads while kernels build."""

        def typed(fill: Callable[[Array], None]) -> Callable[[Array], None]:
            return lambda memory: fill(memory.view(dtype).reshape(shape))

        view = self.empty(shape, dtype)
        view.storage.buffer = self._resources.device.filled(
            view.storage.nbytes, list(map(typed, fills)), self._background
        )
        return view

    def packed(
        self, key: Hashable, outlets: Sequence[Outlet | None], pack: Callable[..., Array]
    ) -> View:
        """`pack` of constants' arrays, uploaded row-major once for the session and the key."""
        tensors = [tensor_of(outlet) for outlet in outlets]

        def make() -> View:
            return self._uploaded(pack(*[None if t is None else t.numpy() for t in tensors]))

        given = tuple(tensor is not None for tensor in tensors)
        return self._resources.weights.get(
            (key, given), [t for t in tensors if t is not None], make
        )

    def constant(self, array: Array | Deferred) -> View:
        """A table for this region, unless `for_session` keeps it. `defer` one made from sizes."""
        if not isinstance(array, Deferred):
            return self._uploaded(array)
        self.tables.append((self.empty(_shape_of_table(array), array.value.dtype), array))
        return self.tables[-1][0]

    def _uploaded(self, array: Array, shared: bool = False) -> View:
        assert not array.dtype.hasobject, "a table holds traced sizes"
        if not shared:
            return self.filled(array.shape, array.dtype, lambda memory: np.copyto(memory, array))
        view = self.empty(array.shape, array.dtype)
        view.storage.buffer = self._resources.device.share(array)
        return view

    def empty(self, shape: Sequence[int], dtype: DType, order: Sequence[int] | None = None) -> View:
        """Scratch memory, reserved from the first launch that names it until the last."""
        view = View.new(shape, dtype, order)
        if view.size > MAX_ELEMENTS:
            raise DeviceError(f"A tensor of shape {view.shape} is too large for OpenCL kernels.")
        return view

    def output(self, outlet: Outlet, order: Sequence[int] | None = None) -> View:
        """New memory for a value, dense in `order`."""
        self.bind(outlet, self.empty(shape_of(outlet), dtype_of(outlet), order))
        return self._views[outlet]

    def destination(
        self,
        outlet: Outlet,
        order: Sequence[int] | None = None,
        accept: Callable[[View], bool] = lambda view: True,
    ) -> View:
        """Memory for a value that spares its consumer a copy if `accept` allows, else `output`."""
        order = range(len(shape_of(outlet))) if order is None else order
        view = self._reserved.get(outlet)
        consumer = self.sole_consumer(outlet)
        if view is None and consumer is not None and consumer.is_op("Concat"):
            view = self._part_of_concat(outlet, consumer, order, accept)
        elif view is None and consumer is not None and consumer.is_op("Transpose"):
            view = self._before_transpose(outlet, consumer, order, accept)
        if view is None:
            return self.output(outlet, order)
        self.bind(outlet, view)
        return view

    def _part_of_concat(
        self, outlet: Outlet, concat: Node, order: Sequence[int], accept: Callable[[View], bool]
    ) -> View | None:
        axis, start = axis_of(concat), self._concats.start_of(outlet, concat)
        memory = self._memory_from(concat, order)
        part = memory[output_of(concat)].sliced(axis, start, shape_of(outlet)[axis])
        if not accept(part):
            return None
        self._reserved |= memory
        return part

    def concat_destination(self, concat: Node, order: Sequence[int] | None) -> View:
        """`destination` for a Concat, which is the start of a longer one's memory if it can be."""
        outlet = output_of(concat)
        if self._concats.extension_of(concat) is not None:
            self._reserved |= self._memory_from(concat, order)
        return self.destination(outlet, order)

    def _memory_from(self, concat: Node, order: Sequence[int] | None) -> dict[Outlet, View]:
        """Memory for the results of a Concat and of those that extend it in turn."""
        results = [output_of(concat)]
        if results[0] in self._reserved:
            return {results[0]: self._reserved[results[0]]}
        while (longer := self._concats.extension_of(concat)) is not None:
            if output_of(longer) in self._reserved or self.is_ready(output_of(longer)):
                break
            results.append(output_of(concat := longer))
        whole = self.empty(shape_of(results[-1]), dtype_of(results[-1]), order)
        axis = axis_of(concat)
        return {each: whole.sliced(axis, 0, shape_of(each)[axis]) for each in results}

    def _before_transpose(
        self, outlet: Outlet, transpose: Node, order: Sequence[int], accept: Callable[[View], bool]
    ) -> View | None:
        permutation = transpose.attrs.get("perm")
        if not permutation or permutation[-1] != order[-1]:
            return None
        view = self.empty(shape_of(outlet), dtype_of(outlet), permutation)
        return view if accept(view) else None

    def error_flag(self, problem: str | Deferred, node: Node | None = None) -> View:
        """An integer that a kernel sets to make the run fail, naming the node and the problem."""
        node = self._current[0] if node is None else node
        self.flag_errors.append((node.label, node.op_type, problem))
        self.flags.nbytes += INT32.itemsize
        return View(self.flags, INT32, (), (), len(self.flag_errors) - 1)

    def let_grow(self, cache: GrowingCache) -> View:
        """The state that tells a cache's kernels how each run has laid it out."""
        self.caches.append(cache)
        size, storage = len(self.caches) * CACHE_STATE_SIZE, self.cache_states.storage
        storage.nbytes = size * INT32.itemsize
        self.cache_states = View(storage, INT32, (size,), (1,))
        return self.cache_states.sliced(0, size - CACHE_STATE_SIZE, CACHE_STATE_SIZE)

    def prepare(self, source: KernelSource, is_awaited: bool = False) -> None:
        """Build a kernel with the region's others, because another shape may need it.

        If one surely will, it `is_awaited`, and a CPU can then run it in the same launch as those.
        """
        self.sources.add(source)
        if is_awaited:
            self.awaited.add(source)

    def launch(
        self,
        source: KernelSource,
        args: Sequence[Argument],
        groups: int | Sequence[int],
        local: Sequence[int] | None = None,
    ) -> None:
        """Run a number of work-groups of size `local`, which is all ones by default."""
        self.prepare(source)
        counts = (groups,) if isinstance(groups, int) else tuple(groups)
        local = (1,) * len(counts) if local is None else tuple(map(int, local))
        if all(counts):
            size = tuple(count * side for count, side in zip(counts, local, strict=True))
            self.launches.append(Launch(source, _encoded(args), size, local, self._current))

    def launch_items(self, source: KernelSource, args: Sequence[Argument], count: int) -> None:
        """Run a kernel that loops over `count` items with FOR_EACH_ITEM."""
        if self.target.family == "cpu":
            self.launch(source, args, count)
        else:
            size = self.target.group_size
            self.launch(source, args, least(blocks_in(count, size), _MOST_GPU_GROUPS), (size,))

    def launch_teams(self, source: KernelSource, args: Sequence[Argument], size: int) -> None:
        """Run a kernel that uses FOR_EACH_BASE, whose teams have `size` work-items in all."""
        group = self.target.group_size
        self.launch(source, args, blocks_in(size, group), (group,))


def failure(label: str, op_type: str, problem: str) -> RunError:
    """The error for a node whose operands are wrong."""
    return blame(label, op_type, ValueError(f"{problem}."))


def _encoded(args: Sequence[Argument]) -> list[Storage | bytes | Deferred]:
    encoded: list[Storage | bytes | Deferred] = []
    for arg in args:
        if isinstance(arg, (Storage, bytes)):
            encoded.append(arg)
        elif type(arg) is int:
            encoded.append(_int(arg))
        elif type(arg) is tuple and _PLAIN.issuperset(map(type, arg)):
            encoded.append(_int8(*arg))
        elif isinstance(arg, tuple):
            encoded.append(defer(_int8, *arg))
        elif isinstance(arg, int):
            encoded.append(defer(_int, arg))
        elif isinstance(arg, View):
            encoded += [arg.storage, defer(_int, arg.offset)]
        elif isinstance(arg, np.generic | Deferred):
            encoded.append(defer(np.generic.tobytes, arg))
        else:
            encoded.append(defer(struct.pack, "f", arg))
    return encoded


_PLAIN = frozenset([int, bool])
_int = struct.Struct("i").pack


@functools.lru_cache(maxsize=1024)
def _int8(*numbers: int) -> bytes:
    return struct.pack("8i", *numbers, *[0] * (8 - len(numbers)))
