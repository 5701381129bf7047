"""The rule for Constant, whose output is a constant like any initializer."""

from __future__ import annotations

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.facts import Fact, constant_fact
from graphkit.ops.rules.table import Call, rule
from graphkit.types import FLOAT32, INT64, STRING, SparseTensor, Tensor

_DTYPES = {"float": FLOAT32, "int": INT64, "string": STRING}


@rule("Constant")
def _constant(call: Call) -> Fact:
    given = [name for name in call.attrs if name in call.schema.attributes]
    if len(given) != 1:
        raise GraphError(f"it needs exactly one of {', '.join(call.schema.attributes)}.")
    value = call.attrs[given[0]]
    if isinstance(value, SparseTensor):
        return constant_fact(value.as_dense_tensor())
    if not isinstance(value, Tensor):
        dtype = _DTYPES[given[0].removeprefix("value_").removesuffix("s")]
        value = Tensor.wrap(np.array(value, dtype))
    return constant_fact(value)
