"""What the body of an operator is written with.

A body is builder code that spells an operator out in standard ones. Sessions run it where there is
no kernel, on any provider, and `to_standard` puts it in the node's place. It is called as a kernel
is, but with outlets: the inputs by position, None for an omitted one, the attributes by keyword,
and `num_outputs` if it takes that. A constant input has its `.value`. It returns one outlet, or a
tuple for several. It raises OpsetTooOldError if the graph's opset lacks what it needs, as the
builder does, and GraphError, naming the attribute or input, for a form that it does not cover.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ops.facts import Fact
from graphkit.ops.schema.attributes import AttrKind
from graphkit.ops.schema.catalog import standard_schema
from graphkit.ops.schema.op_schema import AttributeSpec
from graphkit.ops.schema.opset import ONNX_DOMAIN
from graphkit.ops.support.call import Call
from graphkit.types import FLOAT32, Shape

Value: TypeAlias = Any
"""An `Outlet`, which is defined above this package."""

FLOATS = ("float16", "bfloat16", "float", "double")
NARROW_FLOATS = ("float16", "bfloat16", "float")
BYTES = ("int8", "uint8")

# For a signature's `attrs`: attributes of a known kind that have no default.
INT, INTS, FLOAT, FLOAT_LIST, STRING = (
    AttributeSpec(AttrKind[kind]) for kind in ("INT", "INTS", "FLOAT", "FLOATS", "STRING")
)
REQUIRED_INTS = AttributeSpec(AttrKind.INTS, required=True)
WINDOW = {"auto_pad": "NOTSET", "kernel_shape": INTS, "pads": INTS, "strides": INTS}
CONVOLUTION = {**WINDOW, "dilations": INTS, "group": 1}

_RULES_OPSET = 22


def refuse(**arguments: object) -> None:
    """Raise if any of these inputs is given, or any of these attributes is other than 0."""
    for name, given in arguments.items():
        if given is not None and not (isinstance(given, int) and given == 0):
            raise GraphError(f"graphkit does not support its {name}.")


def rank_of(x: Value, name: str) -> int:
    """The rank of an input whose meaning depends on it."""
    if x.shape is None:
        raise GraphError(f"the rank of its {name} must be known; declare that value's type.")
    return len(x.shape)


def size_of(x: Value, axis: int) -> Value:
    """The size of an axis: a number if it is fixed, and otherwise an int64 scalar."""
    size = x.shape[axis] if x.shape else None
    return size if isinstance(size, int) else x.dim(axis)


def count_to(end: Value) -> Value:
    """0, 1, ... up to an int64 scalar."""
    return end.graph.constant(0).range(end, 1)


def require_opset(x: Value, version: int, what: str) -> None:
    """Raise OpsetTooOldError if a value's graph is at an older opset than `what` needs."""
    if x.graph.opset < version:
        raise OpsetTooOldError(f"{what} needs opset {version} or later.")


def plus(x: Value, *terms: Value | None) -> Value:
    """A value with those terms added that are present."""
    return sum((term for term in terms if term is not None), x)


def times(x: Value, factor: float) -> Value:
    """A value scaled by a number, with no node if that is 1."""
    return x if factor == 1 else x * factor


def in_float32(x: Value) -> Value:
    """A 16-bit float in float32, where sums and squares do not overflow; others as they are."""
    return x.cast(FLOAT32) if x.dtype is not None and x.dtype.itemsize < FLOAT32.itemsize else x


def cast_as(x: Value, other: Value) -> Value:
    """A value in another's element type, with no node if it has that already."""
    return x if x.dtype is not None and x.dtype == other.dtype else x.cast_like(other)


def shape_as(op_type: str, call: Call, *inputs: Fact | None) -> Shape | None:
    """For a rule: the shape that a standard operator gives, with this node's attributes."""
    schema = standard_schema(ONNX_DOMAIN, op_type, _RULES_OPSET)
    assert schema is not None
    assert schema.rule is not None
    attributes = {**schema.defaults, **call.attrs}
    result = schema.rule(Call(schema, inputs, attributes, 1, call.infer_body))
    shape: Shape | None = (result[0] if isinstance(result, list) else result).shape
    return shape
