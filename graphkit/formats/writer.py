"""Writes the IR as ONNX's protobuf messages."""

from __future__ import annotations

import contextlib
from typing import Any

import onnx

from graphkit.errors import GraphError
from graphkit.ir import Graph, Module, Node, Outlet, check
from graphkit.schema import AttrKind
from graphkit.schema.attribute_proto import MESSAGE_WRITERS, write_attribute
from graphkit.types import Tensor
from graphkit.types.proto import sparse_to_proto, tensor_to_proto, write_type


def ir_version_of(module: Module) -> int:
    """The IR version that saving would write."""
    opsets = [onnx.helper.make_opsetid(o.domain, o.version) for o in module.opsets]
    needed = onnx.helper.find_min_ir_version_for(opsets, ignore_unknown=True)
    return max(4, 8 if module.functions else 4, module._ir_version or needed)


def module_to_proto(module: Module) -> onnx.ModelProto:
    """A new message holding the whole model."""
    for root in (module.graph, *module.functions):
        with contextlib.suppress(GraphError):
            check.resolve(root)
    proto = onnx.ModelProto(ir_version=ir_version_of(module), producer_name=module.producer_name)
    for opset in module.opsets:
        proto.opset_import.add(domain=opset.domain, version=opset.version)
    _graph(module.graph, proto.graph)
    for function in module.functions:
        message = proto.functions.add(name=function.name, domain=function.domain)
        message.input.extend(value.name for value in function._inputs)
        message.output.extend(value.name for value in function._outputs)
        message.node.extend(map(node_to_proto, function.nodes))
        for opset in function.opsets:
            message.opset_import.add(domain=opset.domain, version=opset.version)
        for name, default in function.attrs.items():
            if default is None:
                message.attribute.append(name)
            else:
                write_attribute(name, default, message.attribute_proto.add())
    return proto


def node_to_proto(node: Node) -> onnx.NodeProto:
    """A new message holding one node, with its subgraphs."""
    inputs, outputs = (
        ["" if value is None else value._name for value in values]
        for values in (node._inputs, node._outputs)
    )
    proto = onnx.NodeProto(
        op_type=node._op_type, domain=node._domain, name=node._name, input=inputs, output=outputs
    )
    writers = {**MESSAGE_WRITERS, AttrKind.GRAPH: _graph}
    for name, value in node._attrs.items():
        write_attribute(name, value, proto.attribute.add(), writers)
    return proto


def _graph(graph: Graph, proto: onnx.GraphProto) -> None:
    proto.name = graph.name or "main"
    proto.node.extend(map(node_to_proto, graph.nodes))
    for value in graph._inputs:
        _info(value, proto.input)
    for value in graph._outputs:
        _info(value, proto.output)
    for value in graph.initializers:
        if isinstance(value._tensor, Tensor):
            proto.initializer.append(tensor_to_proto(value._tensor, value.name))
        elif value._tensor is not None:
            proto.sparse_initializer.append(sparse_to_proto(value._tensor, value.name))


def _info(value: Outlet, infos: Any) -> None:
    info = infos.add(name=value.name)
    if (type_ := value.declared_type or value.type) is not None:
        write_type(type_, info.type)
