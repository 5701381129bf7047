"""Gives a graph what a called model's nodes need: opsets, functions, operators and weights.

The model here is always a private copy, which is changed to fit.
"""

from __future__ import annotations

import graphlib

from graphkit.edit import reconciling
from graphkit.edit.calls import call_graph
from graphkit.edit.patch import Patch
from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.formats import function_to_bytes
from graphkit.ir import Function, Graph, Module, Outlet
from graphkit.ir.doors import editing, hosting, unchecked
from graphkit.ops import DEFAULT_OPSET, ONNX_DOMAIN
from graphkit.types import SparseTensor, Tensor

_LEAST_SHARED = 64
"""The elements from which a constant in a node or a subgraph is worth sharing between calls."""


def align_opsets(part: Module, graph: Graph, convert: reconciling.Upgrade) -> None:
    """Take a model to a graph's version of each domain, and import the others into the graph."""
    if hosting.has_open_opset(graph):
        is_free = part.opset > DEFAULT_OPSET and not isinstance(hosting.root(graph), Function)
        hosting.import_opsets(graph, {ONNX_DOMAIN: part.opset if is_free else graph.opset})
    roots = [part.graph, *part.functions]
    if graph.opset and any(root.opset not in (0, graph.opset) for root in roots):
        _convert(part, graph.opset, convert)
    versions = editing.opsets(graph)
    for opset in part.opsets:
        if opset.domain != ONNX_DOMAIN and opset.domain in versions:
            reconciling.move_domain(part, opset.domain, versions[opset.domain])
    wanted = {d: v for root in roots[::-1] for d, v in editing.opsets(root).items()}
    hosting.import_opsets(graph, {d: v for d, v in wanted.items() if d not in versions})


def convert_function(function: Function, version: int, convert: reconciling.Upgrade) -> None:
    """Take a function that is in no model yet, and those that it calls, to another opset."""
    hosting.edit_as_model(function, lambda module: _convert(module, version, convert))


def _convert(part: Module, version: int, convert: reconciling.Upgrade) -> None:
    own = part.opset
    try:
        convert(part, version)
    except GraphError as error:
        kind = OpsetTooOldError if version < own else GraphError
        raise kind(f"{error} Build the graph with Graph(opset={own}).") from None


def import_operators(part: Module, graph: Graph) -> None:
    """Register a model's own operators and functions. Those that are there already are shared."""
    _import_registry(part, graph)
    for node in (node for node in part.all_nodes() if not node.function):
        if hosting.find_function(graph, (node.domain, node.op_type, node.overload)):
            raise GraphError(
                f"its node {node.label!r} is the operator {node.op_type}, which here is the name "
                "of a function. Rename that function."
            )
    callees_first = graphlib.TopologicalSorter(call_graph(part, part.graph.nodes)).static_order()
    new = [function for function in list(callees_first) if not _is_shared(function, part, graph)]
    for function in new:
        hosting.add_function(graph, function)


def _is_shared(function: Function, part: Module, graph: Graph) -> bool:
    """Name a function as its twin in the graph's model if it has one, and else by a free name."""
    domain, stem, overload = function.key
    own = {each.key for each in part.functions if each is not function}
    for name in reconciling.variants(stem):
        key = domain, name, overload
        known = hosting.find_function(graph, key)
        if key in own or (known is None and hosting.uses_operator(graph, key)):
            continue
        if name != function.name:
            reconciling.rename_function(part, function, name)
        if known is None or function_to_bytes(known) == function_to_bytes(function):
            return known is not None
    raise AssertionError


def _import_registry(part: Module, graph: Graph) -> None:
    own, theirs = hosting.registry(graph), part.registry
    if theirs is None or theirs is own:
        return
    kernels = {(s.domain, s.name): (s.declaration or {}).get("kernel") for s in theirs.schemas}
    used = {(n.domain, n.op_type) for n in part.all_nodes()} & set(kernels)
    present = {
        (s.domain, s.name): (s.declaration or {}).get("kernel") for s in getattr(own, "schemas", ())
    }
    for key in sorted(used & set(present)):
        if kernels[key] is not present[key]:
            raise GraphError(f"its registry and the graph's define {key[1]} differently.")
    if used - set(present):
        unchecked.set_registry(graph, reconciling.common_registry(own, theirs))


def gather_weights(part: Module) -> None:
    """Make the large constants of nodes and subgraphs initializers of the main graph."""
    main = part.graph
    for graph in list(main.all_graphs()):
        for node in graph.find("Constant", domain=ONNX_DOMAIN):
            if _is_large(tensor := node.outputs[0].tensor) and not node.outputs[0].is_output:
                editing.fold(node, [tensor])
        for value in graph.initializers if graph is not main else ():
            if _is_large(tensor := value.tensor) and not (value.is_output or _stays_near(value)):
                name, outer = value.name, Outlet(unchecked.fresh_name(main, value.name))
                editing.enter(main, outer)
                unchecked.set_initializer(outer, tensor)
                editing.redirect(value, outer)
                editing.remove_value(value)
                unchecked.set_name(outer, editing.free_name(main, name))


def _is_large(tensor: Tensor | SparseTensor | None) -> bool:
    return isinstance(tensor, Tensor) and tensor.size >= _LEAST_SHARED


def _stays_near(weight: Outlet) -> bool:
    """ONNX Runtime fails to load quantised blocks that are in another graph than their reader."""
    readers = weight.consumers
    return any(node.is_op("DequantizeLinear") and node.attrs.get("block_size") for node in readers)


def shared_weight(graph: Graph, weight: Outlet) -> Outlet:
    """A called model's initializer in the outermost graph, added if no earlier call did."""
    root, tensor = graph if _stays_near(weight) else hosting.root(graph), weight.initializer
    for name in reconciling.variants(weight.name):
        if name in root and root[name].tensor is tensor and root[name].graph is root:
            return root[name]
        if name not in root and not editing.is_named_inside(root, name):
            break
    value = Outlet(name)
    if isinstance(root, Function):
        key = "value" if isinstance(tensor, Tensor) else "sparse_value"
        return Patch(next(iter(root.nodes), root)).add("Constant", into=value, **{key: tensor})
    editing.enter(root, value)
    unchecked.set_initializer(value, tensor)
    return value
