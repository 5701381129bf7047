"""Builds the IR from ONNX's protobuf messages."""

from __future__ import annotations

from typing import Any

import onnx
from onnx import numpy_helper

from graphkit.ir import Function, Graph, Module, Node, Outlet, imports, mutations, scopes
from graphkit.schema import AttrKind, AttrList, AttrRef, Registry, as_attribute, normalize_domain
from graphkit.schema.attribute_proto import ATTRIBUTE_FIELDS
from graphkit.schema.attributes import ITEM_KINDS
from graphkit.types import SparseTensor, Tensor
from graphkit.types.proto import type_from_proto


def module_from_proto(proto: onnx.ModelProto, registry: Registry | None = None) -> Module:
    """The IR of a model."""
    module = Module(producer_name=proto.producer_name, ir_version=proto.ir_version)
    graph = module._graph = Graph(proto.graph.name, registry=registry)
    imports.set_opsets(graph._tree, _opsets(proto))
    _fill(graph, proto.graph)
    if proto.ir_version < 4:
        graph.set_inputs([value for value in graph._inputs if value._tensor is None])
    for function in map(function_from_proto, proto.functions):
        function._tree.host = graph._tree
        graph._tree.functions[function.key] = function
    return module


def function_from_proto(proto: onnx.FunctionProto) -> Function:
    """The IR of a function."""
    function = Function(proto.name, proto.domain, list(proto.attribute), overload=proto.overload)
    function._states_opset = True
    function._attrs.update({a.name: _attribute(a, function) for a in proto.attribute_proto})
    imports.set_opsets(function._tree, _opsets(proto))
    body = onnx.GraphProto(node=proto.node, value_info=proto.value_info)
    body.input.extend(onnx.ValueInfoProto(name=name) for name in proto.input)
    body.output.extend(onnx.ValueInfoProto(name=name) for name in proto.output)
    _fill(function, body)
    return function


def _opsets(proto: Any) -> dict[str, int]:
    return {normalize_domain(opset.domain): opset.version for opset in proto.opset_import}


def _define(graph: Graph, name: str) -> Outlet:
    value = Outlet(name)
    mutations.enter(graph, value)
    return value


def _refer(graph: Graph, name: str) -> Outlet:
    value = scopes.lookup(graph, name)
    if value is None:
        value = _define(graph, name)
        graph._tree.doubtful[value] = None
    return value


def _fill(graph: Graph, proto: onnx.GraphProto) -> Graph:
    mutations.splice_inputs(graph, 0, 0, [_define(graph, info.name) for info in proto.input])
    stored = [(t.name, _tensor(t)) for t in proto.initializer]
    for name, tensor in [*stored, *((s.values.name, _sparse(s)) for s in proto.sparse_initializer)]:
        value = graph._names[name] if name in graph._names else _define(graph, name)
        mutations.set_initializer(value, tensor)
    for message in proto.node:
        inputs = [_refer(graph, name) if name else None for name in message.input]
        attributes = {a.name: _attribute(a, graph) for a in message.attribute}
        outputs = [_output(graph, name) if name else None for name in message.output]
        domain = normalize_domain(message.domain)
        node = Node._wired(message.op_type, domain, message.name, inputs, outputs, attributes)
        node._overload = message.overload
        mutations.insert_node(graph, node)
    mutations.splice_outputs(graph, 0, 0, [_refer(graph, info.name) for info in proto.output])
    for info in (*proto.value_info, *proto.output, *proto.input):
        if info.name in graph._names and (declared := type_from_proto(info.type)) is not None:
            mutations.set_declared(graph._names[info.name], declared)
    return graph


def _output(graph: Graph, name: str) -> Outlet:
    awaited = graph._names.get(name)
    return Outlet(name) if awaited is None or awaited.is_defined else awaited


def _tensor(proto: onnx.TensorProto) -> Tensor:
    return Tensor.wrap(numpy_helper.to_array(proto))


def _sparse(proto: onnx.SparseTensorProto) -> SparseTensor:
    return SparseTensor(_tensor(proto.values).numpy(), _tensor(proto.indices).numpy(), proto.dims)


def _attribute(proto: onnx.AttributeProto, graph: Graph) -> Any:
    kind = AttrKind(proto.type)
    if proto.ref_attr_name:
        return AttrRef(proto.ref_attr_name, kind)
    item_kind = ITEM_KINDS.get(kind, kind)
    read: Any = {
        AttrKind.TENSOR: _tensor,
        AttrKind.SPARSE_TENSOR: _sparse,
        AttrKind.TYPE_PROTO: type_from_proto,
        AttrKind.GRAPH: lambda body: _fill(graph._new_subgraph(body.name), body),
    }.get(item_kind, lambda item: as_attribute(proto.name, item, item_kind))
    field = getattr(proto, ATTRIBUTE_FIELDS[kind])
    return AttrList(map(read, field), kind) if kind in ITEM_KINDS else read(field)
