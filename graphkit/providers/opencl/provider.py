"""The provider that runs nodes on an OpenCL device."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING

import numpy as np

from graphkit.errors import DeviceError
from graphkit.providers.base import DeviceArray, Executable, Provider, Value
from graphkit.providers.control_flow import compile_control_flow, is_control_flow
from graphkit.providers.opencl import operators as operators
from graphkit.providers.opencl.codegen.sources import FLOAT64, STORED_TYPES
from graphkit.providers.opencl.codegen.views import MAX_ELEMENTS
from graphkit.providers.opencl.device.arrays import OpenCLArray
from graphkit.providers.opencl.device.discovery import DeviceChoice, open_device
from graphkit.providers.opencl.device.memory import Arena
from graphkit.providers.opencl.device.tuning_cache import tuned_target
from graphkit.providers.opencl.lowering.context import Lowering, Resources
from graphkit.providers.opencl.lowering.launches import Plan, Result
from graphkit.providers.opencl.lowering.nodes import given_inputs, given_outputs
from graphkit.providers.opencl.lowering.registry import RULES, Rule
from graphkit.providers.opencl.ops.custom import CUSTOM_RULE
from graphkit.providers.opencl.ops.elementwise import copy, prepare_copy
from graphkit.types import Array, DType, TensorType, static_shape

if TYPE_CHECKING:
    from graphkit.ir import Graph, Node, Outlet


class OpenCLProvider(Provider):
    """Runs nodes on an OpenCL device, for one session. Raises DeviceError if none works.

    `device` is an index into `devices()`, one of its items, part of a name, "cpu" or "gpu"; the
    best one by default. Without `arena`, each run allocates its intermediates afresh.
    """

    name = "opencl"
    divisible = True
    on_device = True

    def __init__(self, device: DeviceChoice = None, arena: bool = True) -> None:
        self.device, self._device = open_device(device)
        self._resources = Resources(self._device, tuned_target(self._device))
        self._arena = Arena(self._device)
        self._reuse = arena
        self._claimed: dict[Node, Rule] = {}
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

    def knows(self, node: Node) -> bool:
        return bool(_rules_for(node)) or is_control_flow(node)

    def claim(self, graph: Graph) -> Sequence[Sequence[Node]]:
        groups = [[node] for node in graph.nodes if is_control_flow(node)]
        rules = {node: rule for node in graph.nodes if (rule := self._rule(node)) is not None}
        self._claimed = rules
        return [list(rules), *groups] if rules else groups

    def compile(self, region: Graph) -> Callable[..., Sequence[Value]] | Executable:
        if any(is_control_flow(node) for node in region.nodes):
            return compile_control_flow(region)
        # A region is often the very graph that was just claimed.
        claimed, self._claimed = self._claimed, {}
        rules = {}
        for node in region.nodes:
            if (rule := claimed.get(node) or self._rule(node)) is None:
                raise DeviceError(f"OpenCL has no kernel for node {node.label!r} ({node.op_type}).")
            rules[node] = rule
        # Another thread packs the weights while this one lowers and builds.
        with self._device.doing("compile"), self._compile_lock, ThreadPoolExecutor(1) as copier:
            ctx = Lowering(self._resources, region, copier)
            ctx.lower_nodes(rules)
            return Plan(self._device, self._arena, ctx, _results(ctx, region), self._reuse)

    def _rule(self, node: Node) -> Rule | None:
        rules = _rules_for(node)
        if not rules or not all(map(self._holds, given_inputs(node))):
            return None
        for rule in rules:
            fits = all(self._holds(outlet, rule.dynamic) for outlet in given_outputs(node))
            if fits and rule.supports(node, self._resources.target):
                return rule
        return None

    def _holds(self, outlet: Outlet, any_shape: bool = False) -> bool:
        if not isinstance(outlet.type, TensorType) or not self._stores(outlet.type.dtype):
            return False
        shape = static_shape(outlet.type)
        if shape is None:
            return any_shape
        return math.prod([size or 1 for size in shape]) <= MAX_ELEMENTS

    def _stores(self, dtype: DType) -> bool:
        return dtype in STORED_TYPES and (dtype != FLOAT64 or self._resources.target.has_double)


def _rules_for(node: Node) -> Sequence[Rule]:
    if node.schema is not None and node.schema.opencl:
        return [CUSTOM_RULE]
    if not node.domain and not node.is_op(node.op_type):
        return ()
    return RULES.get((node.domain, node.op_type), ())


def _results(ctx: Lowering, region: Graph) -> list[Result]:
    """Each output in a storage of its own, copied there unless a kernel has already made it so."""
    results = []
    spoken_for = {view.storage for view in ctx.inputs}
    for outlet in region.outputs:
        view = ctx.view(outlet)
        storage = view.storage
        fills_storage = view.is_contiguous and view.size * view.dtype.itemsize == storage.nbytes
        prepare_copy(ctx, view.dtype)
        if storage in spoken_for or storage.buffer is not None or not fills_storage:
            ctx.work_for(outlet)
            source, view = view, ctx.empty(view.shape, view.dtype)
            copy(ctx, source, view)
        spoken_for.add(view.storage)
        results.append(Result(view, ctx.dynamic_shapes.get(outlet)))
    return results
