"""The provider that runs nodes on an OpenCL device."""

from __future__ import annotations

import importlib
import math
import pkgutil
import threading
from collections.abc import Callable, Collection, Mapping, Sequence

import attrs
import numpy as np

from graphkit.errors import DeviceError
from graphkit.ir import Graph, Node, Outlet
from graphkit.providers.base import DeviceArray, Executable, Provider, Value
from graphkit.providers.control_flow import compile_control_flow, is_control_flow
from graphkit.providers.opencl import fusions, ops
from graphkit.providers.opencl.codegen.sources import STORED_TYPES
from graphkit.providers.opencl.codegen.targets import group_within
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS
from graphkit.providers.opencl.device.arrays import OpenCLArray
from graphkit.providers.opencl.device.discovery import DeviceChoice, open_device
from graphkit.providers.opencl.device.memory import Arena
from graphkit.providers.opencl.device.tuning_cache import tuned_target
from graphkit.providers.opencl.lowering.caches import GrowingCaches, lend_caches
from graphkit.providers.opencl.lowering.context import Context, Resources
from graphkit.providers.opencl.lowering.launches import CompiledRegion, Result
from graphkit.providers.opencl.lowering.nodes import given_outputs
from graphkit.providers.opencl.lowering.registry import LOWERINGS, Lowering, registered_for
from graphkit.providers.opencl.ops.custom import CUSTOM_LOWERING
from graphkit.providers.opencl.ops.elementwise import copy, prepare_copy
from graphkit.types import FLOAT64, Array, DType, TensorType, ValueType, static_shape

# Importing a module registers its lowerings or fusions.
for _package in (ops, fusions):
    for _module in pkgutil.walk_packages(_package.__path__, f"{_package.__name__}."):
        importlib.import_module(_module.name)


class OpenCLProvider(Provider):
    """Runs nodes on an OpenCL device, for one session. Raises DeviceError if none works.

    `device` is an index into `devices()`, one of its items, part of a name, "cpu" or "gpu"; the
    best one by default. `arena` and `math_shortcuts` are as in `SessionOptions`.
    """

    name = "opencl"
    divisible = True
    on_device = True

    def __init__(
        self, device: DeviceChoice = None, arena: bool = True, math_shortcuts: bool = True
    ) -> None:
        self.device, self._device = open_device(device)
        self._resources = Resources(self._device, tuned_target(self._device), math_shortcuts)
        self._arena = Arena(self._device)
        self._reuse = arena
        self._claimed: dict[Node, Lowering] = {}
        self._compile_lock = threading.Lock()

    def to_device(self, array: Array) -> DeviceArray:
        """A copy of an array in the device's memory."""
        array = np.asarray(array)
        if array.dtype not in STORED_TYPES:
            raise DeviceError(f"An OpenCL device cannot hold an array of {array.dtype}.")
        return OpenCLArray(self._device, self._device.upload(array), array.shape, array.dtype)

    def synchronize(self) -> None:
        """Wait until the device has finished all its work."""
        self._device.synchronize()

    def is_lost(self) -> bool:
        """Whether the device has stopped working altogether, as after a reset or a fork."""
        return self._device.is_lost()

    def knows(self, node: Node) -> bool:
        return bool(_lowerings_for(node)) or is_control_flow(node)

    def claim(self, graph: Graph) -> Sequence[Sequence[Node]]:
        groups = [[node] for node in graph.nodes if is_control_flow(node)]
        held: dict[int, bool] = {}
        lowerings = {
            node: lowering
            for node in graph.nodes
            if (lowering := self._lowering_for(node, held)) is not None
        }
        self._claimed = lowerings
        return [list(lowerings), *groups] if lowerings else groups

    def compile(self, region: Graph) -> Callable[..., Sequence[Value]] | Executable:
        if any(is_control_flow(node) for node in region.nodes):
            return compile_control_flow(region)
        # A region is often the very graph that was just claimed.
        claimed, self._claimed = self._claimed, {}
        with self._device.doing("compile"), self._compile_lock:
            compiled, ctx = self._compile(region, claimed)
            while self._shrink_groups(compiled.group_limit()):
                compiled, ctx = self._compile(region, {})
            if ctx.caches:
                return GrowingCaches.around(compiled, region, ctx, self._device, self._arena)
            return compiled

    def _shrink_groups(self, limit: int | None) -> bool:
        """Keep to a kernel's limit from now on. False if that changes nothing."""
        target = self._resources.target
        # A larger group is a user's own choice, and some drivers allow more than they report.
        if not limit or limit >= target.group_size:
            return False
        self._resources.target = attrs.evolve(target, group_size=group_within(limit))
        return True

    def _compile(
        self, region: Graph, claimed: Mapping[Node, Lowering]
    ) -> tuple[CompiledRegion, Context]:
        lowerings = {}
        for node in region.nodes:
            if (lowering := claimed.get(node) or self._lowering_for(node, {})) is None:
                raise DeviceError(f"OpenCL has no kernel for node {node.label!r} ({node.op_type}).")
            lowerings[node] = lowering
        # Other threads pack the weights while this one lowers and builds.
        with self._resources.weights.filling() as background:
            ctx = Context(self._resources, region, background)
            ctx.lower_nodes(lowerings)
            results = _results(ctx, region)
            lend_caches(ctx)
            return CompiledRegion(self._device, self._arena, ctx, results, self._reuse), ctx

    def _lowering_for(self, node: Node, held: dict[int, bool]) -> Lowering | None:
        """`held` has the answers so far for types, by id, since many values share one."""

        def holds(outlet: Outlet) -> bool:
            if (key := id(type_ := outlet.type)) not in held:
                held[key] = self._holds(type_)
            return held[key]

        lowerings, outputs = _lowerings_for(node), given_outputs(node)
        if not lowerings or not all(map(holds, node.reads)):
            return None
        for lowering in lowerings:
            fits = all(map(holds, outputs)) or (
                lowering.dynamic and all(self._holds(each.type, any_shape=True) for each in outputs)
            )
            if fits and lowering.supports(node, self._resources.target):
                return lowering
        return None

    def _holds(self, type_: ValueType | None, any_shape: bool = False) -> bool:
        if not isinstance(type_, TensorType) or not self._stores(type_.dtype):
            return False
        shape = static_shape(type_)
        if shape is None:
            return any_shape
        return math.prod([size or 1 for size in shape]) <= MAX_ELEMENTS

    def _stores(self, dtype: DType) -> bool:
        return dtype in STORED_TYPES and (dtype != FLOAT64 or self._resources.target.has_double)


def _lowerings_for(node: Node) -> Collection[Lowering]:
    if built_in := registered_for(node, LOWERINGS):
        return built_in
    return [CUSTOM_LOWERING] if node.schema and node.schema.opencl else ()


def _results(ctx: Context, region: Graph) -> list[Result]:
    """Each output in a storage of its own, copied there unless a kernel has already made it so."""
    results = []
    used = {view.storage for view in ctx.inputs}
    grown = {outlet for cache in ctx.caches for outlet in cache.present}
    for outlet in (outlet for outlet in region.outputs if outlet not in grown):
        view = ctx.view(outlet)
        storage = view.storage
        fills_storage = view.is_contiguous and view.size * view.dtype.itemsize == storage.nbytes
        prepare_copy(ctx, view.dtype)
        if storage in used or storage.buffer is not None or not fills_storage:
            ctx.attribute_to(outlet)
            source, view = view, ctx.empty(view.shape, view.dtype)
            copy(ctx, source, view)
        used.add(view.storage)
        results.append(Result(view, ctx.dynamic_shapes.get(outlet)))
    return results
