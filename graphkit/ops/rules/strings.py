"""Rules for operators on strings."""

from __future__ import annotations

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import differ, show
from graphkit.ops.rules.operands import tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.types import STRING, TensorType


@rule("StringNormalizer")
def _string_normalizer(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    if data.shape is None:
        return data
    if len(data.shape) not in (1, 2) or any(differ(dim, 1) for dim in data.shape[:-1]):
        raise GraphError(f"its input has shape {show(data.shape)}, but needs [words] or [1,words].")
    return TensorType(STRING, (None,) if len(data.shape) == 1 else (1, None))
