"""Asks the onnx package for the output types of operators that have no rule of ours."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import onnx
from onnx import numpy_helper

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact
from graphkit.ops.schema.attribute_proto import write_attribute
from graphkit.ops.schema.op_schema import OpSchema
from graphkit.types import Shape, ValueType, static_shape, with_shape
from graphkit.types.proto import type_from_proto, type_to_proto
from graphkit.types.tracing import defer, for_each_shape, is_traced, present_value

_MAX_SHARED_ELEMENTS = 1024


def infer_with_onnx(
    schema: OpSchema, inputs: Sequence[Fact | None], attributes: Mapping[str, Any], num_outputs: int
) -> list[ValueType | None]:
    """The output types of a node with typed inputs and no graph attribute."""
    shapes = [fact and fact.shape for fact in inputs]
    if not is_traced(shapes):
        return _ask_onnx(schema, inputs, attributes, num_outputs)
    bare = [
        Fact(with_shape(fact.type, None)) if fact and fact.type and is_traced(shape) else fact
        for fact, shape in zip(inputs, shapes, strict=True)
    ]
    answer = defer(_ask_with_shapes, schema, bare, shapes, attributes, num_outputs)
    types: list[ValueType | None] = present_value(answer)
    if any(static_shape(type_) is None for type_ in types):
        return _ask_onnx(schema, inputs, attributes, num_outputs)
    return [t and with_shape(t, shape) for t, shape in zip(types, _shapes_of(answer), strict=True)]


def _ask_with_shapes(
    schema: OpSchema, inputs: Sequence[Fact | None], shapes: Sequence[Shape | None], *rest: Any
) -> list[ValueType | None]:
    shaped = [
        Fact(with_shape(fact.type, shape)) if fact and fact.type and fact.shape != shape else fact
        for fact, shape in zip(inputs, shapes, strict=True)
    ]
    return _ask_onnx(schema, shaped, *rest)


@for_each_shape
def _shapes_of(types: Any) -> list[tuple[int, ...]]:
    return [type_.shape for type_ in types]


def _ask_onnx(
    schema: OpSchema, inputs: Sequence[Fact | None], attributes: Mapping[str, Any], num_outputs: int
) -> list[ValueType | None]:
    node = onnx.NodeProto(
        op_type=schema.name,
        domain=schema.domain,
        input=[f"input{index}" if fact else "" for index, fact in enumerate(inputs)],
        output=[f"output{index}" for index in range(num_outputs)],
    )
    for name, value in attributes.items():
        write_attribute(name, value, node.attribute.add())
    present = {name: fact for name, fact in zip(node.input, inputs, strict=True) if fact}
    types = {name: type_to_proto(fact.type) for name, fact in present.items()}
    contents = {
        name: numpy_helper.from_array(array)
        for name, fact in present.items()
        if _is_small(fact) and (array := fact.array) is not None
    }
    try:
        inferred = onnx.shape_inference.infer_node_outputs(schema.onnx, node, types, contents)
    except Exception as error:  # onnx's native rules raise many unrelated classes
        raise GraphError(
            re.sub(r"\[\w+Error\] ?", "", str(error)).strip().rstrip(".") + "."
        ) from None
    return [type_from_proto(inferred[name]) if name in inferred else None for name in node.output]


def _is_small(fact: Fact) -> bool:
    shape = static_shape(fact.type)
    return shape is not None and math.prod(shape) <= _MAX_SHARED_ELEMENTS
