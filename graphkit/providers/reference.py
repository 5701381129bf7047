"""Runs rare operators through `onnx.reference`, which is slow and wrong for some old opsets."""

from __future__ import annotations

import threading
from collections.abc import Sequence

import numpy as np
import onnx

from graphkit.ir import Node
from graphkit.ops import Body, write_attribute
from graphkit.providers.base import Value
from graphkit.providers.control_flow import is_control_flow
from graphkit.providers.host import HostProvider, NodeFunction
from graphkit.providers.numpy import NumpyProvider
from graphkit.types import TensorType, ValueType
from graphkit.types.proto import type_to_proto


class ReferenceProvider(HostProvider):
    """The last resort."""

    name = "reference"

    def knows(self, node: Node) -> bool:
        if any(isinstance(value, Body) for value in node.attrs.stored.values()):
            return is_control_flow(node)
        return node.schema is not None and node.schema.onnx is not None

    def bind(self, node: Node) -> NodeFunction:
        # Outside the standard domain, onnx lacks operators, and cannot run others on one map.
        if node.domain and node.schema is not None and node.schema.kernel is not None:
            return NumpyProvider().bind(node)
        evaluate = _evaluator(node)
        types = [None if value is None else value.type for value in node.outputs]
        return lambda *inputs: list(map(_conform, evaluate(*inputs), types))


def _evaluator(node: Node) -> NodeFunction:
    # Importing it takes longer than all of graphkit, and few models need it.
    from onnx.reference import ReferenceEvaluator

    assert node.schema is not None
    graph = _single_node_graph(node)
    opsets = {opset.domain: opset.version for opset in node.graph.opsets}
    evaluator = ReferenceEvaluator(graph, opsets | {node.domain: node.schema.since_version})
    names = list(graph.node[0].input)
    lock = threading.Lock()

    def run(*inputs: Value) -> Sequence[Value]:
        feeds = {name: value for name, value in zip(names, inputs, strict=True) if name}
        with lock:
            return list(evaluator.run(None, feeds))

    return run


def _single_node_graph(node: Node) -> onnx.GraphProto:
    graph = onnx.GraphProto()
    proto = graph.node.add(op_type=node.op_type, domain=node.domain)
    for index, value in enumerate(node.inputs):
        proto.input.append("" if value is None else f"input{index}")
        if value is not None:
            graph.input.add(name=proto.input[index], type=type_to_proto(value.type))
    for index in range(len(node.outputs)):
        proto.output.append(graph.output.add(name=f"output{index}").name)
    for name, attribute in node.attrs.stored.items():
        write_attribute(name, attribute, proto.attribute.add())
    return graph


def _conform(result: Value, type_: ValueType | None) -> Value:
    """The reference is loose about dtypes, and later nodes were planned for the right one."""
    return np.asarray(result, type_.dtype) if isinstance(type_, TensorType) else result
