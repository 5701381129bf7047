"""Computes in a wider element type where the older operator lacks the node's own."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ir.doors import editing
from graphkit.ops import ONNX_DOMAIN, Fact, OpSchema, standard_schema
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch
from graphkit.types import BOOL, FLOAT32, INT64, DType, TensorType, is_float, is_integer

_INTEGERS = (np.dtype(np.int32), INT64)
_FLOATS = (FLOAT32, np.dtype(np.float64))
_ONLY_CHOOSE = ("Clip", "Flatten", "Greater", "Less", "Max", "MaxPool", "Min", "Pad", "TopK")
"""These compute no new numbers, so floats can carry their integers."""
_COMPUTE = (
    "Add", "Celu", "CumSum", "DequantizeLinear", "Div", "GatherND", "GreaterOrEqual", "IsInf",
    "IsNaN", "LeakyRelu", "LessOrEqual", "Mul", "PRelu", "ScatterND", "Sub", "Where",
)  # fmt: skip
"""Their wide result, cast back, is the narrow one."""


def may_lack_types(node: Node, version: int) -> bool:
    """Whether the opset before might not take a node's inputs. It infers nothing."""
    old = _narrower_schema(node.op_type, version)
    if old is None:
        return False
    types = [(at, editing.last_known(v).type) for at, v in enumerate(node.inputs) if v is not None]
    return any(t is None or not old.input_at(at).accepts(t.signature) for at, t in types)


def check_types(patch: OpsetPatch, inputs: Sequence[Outlet | None]) -> None:
    """Refuse a type that the opset before lacks, among the `inputs` that the node has kept."""
    if patch.node.op_type == patch.schema.name:
        for index in _misfits(patch):
            if patch.node.input(index) is inputs[index]:
                name, type_ = patch.schema.input_at(index).name, patch.fact(index).type
                raise ObstacleError(
                    f"its input {name!r} cannot be {type_} before opset {patch.crossing.opset + 1}"
                )


def widen(patch: OpsetPatch) -> bool:
    """Cast around a node, so that the opset before takes it. False if no cast is exact."""
    schema, node = patch.schema, patch.node
    index = next(iter(_misfits(patch)), None)
    dtype = None if index is None else patch.fact(index).dtype
    if index is None or dtype is None or (carrier := _carrier(patch, index, dtype)) is None:
        return False
    formal = schema.input_at(index)
    for at, value in enumerate(list(node.inputs)):
        other = schema.input_at(at)
        if value is not None and (other is formal or other.variable == formal.variable != ""):
            known = patch.fact(at).array
            wide = patch.add("Cast", value, to=carrier) if known is None else known.astype(carrier)
            patch.set_input(at, wide)
    for at, value in enumerate(node.outputs):
        if value is not None and schema.output_at(at).variable == formal.variable != "":
            patch.follow("Cast", index=at, to=dtype)
    return True


def _carrier(patch: OpsetPatch, index: int, dtype: DType) -> DType | None:
    op_type = patch.schema.name
    old = _narrower_schema(op_type, patch.crossing.opset + 1)
    if old is None or op_type not in (*_ONLY_CHOOSE, *_COMPUTE):
        return None
    if is_float(dtype):
        candidates = [carrier for carrier in _FLOATS if carrier.itemsize > dtype.itemsize]
    elif (is_integer(dtype) or dtype == BOOL) and op_type != "DequantizeLinear":
        kinds = _INTEGERS + _FLOATS if op_type in _ONLY_CHOOSE else _INTEGERS
        candidates = [carrier for carrier in kinds if carrier.itemsize > dtype.itemsize]
        if op_type in ("Greater", "Less") and any(map(_is_small, patch.facts)):
            candidates.append(_FLOATS[1])  # Rounding carries no integer across a small one.
    else:
        return None
    formal = old.input_at(index)
    return next((c for c in candidates if formal.accepts(TensorType(c).signature)), None)


def _is_small(fact: Fact | None) -> bool:
    """Whether a value's integers are constants or sizes that a double holds exactly."""
    if fact is None or fact.array is None:
        return fact is not None and None not in (fact.elements or (None,))
    return bool((np.abs(fact.array.astype(np.float64)) < 2**53).all())


def _misfits(patch: OpsetPatch) -> list[int]:
    old = _narrower_schema(patch.schema.name, patch.crossing.opset + 1)
    if old is None:
        return []
    types = [(at, patch.fact(at).type) for at in range(min(len(patch.facts), old.max_inputs))]
    return [at for at, t in types if t is not None and not old.input_at(at).accepts(t.signature)]


@functools.cache
def _narrower_schema(op_type: str, version: int) -> OpSchema | None:
    """An operator's schema in the opset before, if `version` gave its inputs more types."""
    new, old = (standard_schema(ONNX_DOMAIN, op_type, v) for v in (version, version - 1))
    if new is None or old is None:
        return None
    pairs = zip(new.inputs, old.inputs, strict=False)
    return old if any(now.allowed - before.allowed for now, before in pairs) else None
