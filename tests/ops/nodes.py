"""Infers one node from a short description of its inputs."""

import numpy as np

from graphkit.ops import Fact, as_attributes, constant_fact, infer_node, standard_schema
from graphkit.types import INT64, Tensor, TensorType, parse_type


def fact(spec):
    """A type in ONNX text, a tuple of computed int64 elements, or a constant."""
    if spec is None or isinstance(spec, Fact):
        return spec
    if isinstance(spec, str):
        return Fact(parse_type(spec))
    if isinstance(spec, tuple):
        return Fact(TensorType(INT64, (len(spec),)), computed=spec)
    array = np.asarray(spec)
    return constant_fact(Tensor.copy_of(array.astype("f") if array.dtype == float else array))


def infer(op_type, *inputs, opset=22, outputs=1, **attrs):
    """The fact of a node's last output."""
    schema = standard_schema("", op_type, opset)
    return infer_node(schema, [*map(fact, inputs)], as_attributes(schema, attrs), outputs)[-1]
