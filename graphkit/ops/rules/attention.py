"""Rules for attention and its position embedding."""

from __future__ import annotations

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import add, differ, divided, multiply, show
from graphkit.ops.rules.operands import (
    check_shape,
    check_stretches,
    positive_attribute,
    ranked_shape,
    shape_at,
    tensor_at,
)
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.types import Shape, TensorType

_BY_HEAD = "[batch,heads,length,head_size]"


@rule("Attention")
def _attention(call: Call) -> list[Inferred]:
    batch, heads, length, head_size = _by_head(call, 0, "q_num_heads")
    key_batch, key_heads, total, key_size = _by_head(call, 1, "kv_num_heads")
    value_size = _by_head(call, 2, "kv_num_heads")[3]
    if differ(head_size, key_size):
        raise GraphError(f"queries have a head size of {head_size}, but keys of {key_size}.")
    if isinstance(heads, int) and isinstance(key_heads, int) and key_heads and heads % key_heads:
        raise GraphError(f"{heads} query heads are not a multiple of {key_heads} key heads.")
    if (call.input(4) is None) != (call.input(5) is None):
        raise GraphError("it takes past_key and past_value together or not at all.")
    if call.input(4) is not None:
        past = ranked_shape(call, 4, 4, _BY_HEAD)[2]
        check_shape(call, 4, (key_batch, key_heads, past, key_size), _BY_HEAD)
        check_shape(call, 5, (key_batch, key_heads, past, value_size), _BY_HEAD)
        total = add(total, past)
    query, value_dtype = tensor_at(call, 0), tensor_at(call, 2).dtype
    result: Shape | None = query.shape and (batch, heads, length, value_size)
    if query.shape and len(query.shape) == 3:
        result = (batch, length, multiply(heads, value_size))
    return [
        TensorType(query.dtype, result),
        TensorType(query.dtype, (key_batch, key_heads, total, key_size)),
        TensorType(value_dtype, (key_batch, key_heads, total, value_size)),
        TensorType(query.dtype, (batch, heads, length, total)),
    ]


@rule("RotaryEmbedding")
def _rotary_embedding(call: Call) -> TensorType:
    batch, _, length, _ = _by_head(call, 0, "num_heads")
    if call.input(3) is not None:
        check_stretches(call, 3, (batch, length))
    else:
        for index in (1, 2):
            check_stretches(call, index, (batch, length, None))
    return tensor_at(call, 0)


def _by_head(call: Call, index: int, heads_attribute: str) -> Shape:
    """An input's shape with its heads on an axis of their own."""
    shape = shape_at(call, index)
    if shape is None or len(shape) != 3:
        return ranked_shape(call, index, 4, f"{_BY_HEAD}, or rank 3")
    if heads_attribute not in call.attrs:
        raise GraphError(f"an input of shape {show(shape)} needs the attribute {heads_attribute}.")
    heads = positive_attribute(call, heads_attribute)
    return (shape[0], heads, shape[1], divided(shape, 2, heads))
