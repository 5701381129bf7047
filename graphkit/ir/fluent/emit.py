"""Adds one operator in the form that the graph's opset has for it."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import numpy as np

from graphkit.errors import ConstantNeededError, OpsetTooOldError
from graphkit.ir.core.forward import Outlet
from graphkit.ir.fluent.base import all_or_none, atomic, builder_for, is_outlet, like
from graphkit.ops import ONNX_DOMAIN, OpSchema, Trait, newest_version, standard_schema
from graphkit.types import BOOL, FLOAT32, INT64, DType, TensorType, is_integer

_Method = TypeVar("_Method", bound=Callable[[Any], Outlet])
_NEWEST = newest_version(ONNX_DOMAIN) or 0
_CARRIERS: tuple[DType, ...] = (np.dtype(np.int32), INT64, FLOAT32, np.dtype(np.float64))


def has_operator(x: Outlet, op_type: str) -> bool:
    """Whether an operator exists at the opset of a value's graph."""
    return _schema(x, op_type) is not None


def takes(x: Outlet, op_type: str, name: str) -> bool:
    """Whether an operator has an input of this name at the opset of a value's graph."""
    return (schema := _schema(x, op_type)) is not None and name in schema.positions


def has_old_meaning(x: Outlet, op_type: str) -> bool:
    """Whether an operator is missing at the opset of a value's graph, or later changed meaning."""
    return (schema := _schema(x, op_type)) is None or Trait.OLD_MEANING in schema.traits


def native_or(op_type: str) -> Callable[[_Method], _Method]:
    """For a method that is one operator, and whose body spells it out where the opset lacks it."""

    def decorate(spell_out: _Method) -> _Method:
        @functools.wraps(spell_out)
        def method(x: Outlet) -> Outlet:
            return emit(op_type, x) if has_operator(x, op_type) else atomic(spell_out)(x)

        return cast(_Method, method)

    return decorate


def emit(op_type: str, *inputs: Any, **options: Any) -> Outlet:
    """The first output of an operator. At least one input is an outlet.

    An option becomes the input or the attribute of that name, whichever the opset has. None
    leaves it out. A dtype that only later opsets take is computed in a wider one.
    """
    return emit_many(op_type, inputs, options, 1)[0]


def emit_many(
    op_type: str, inputs: Sequence[Any], options: dict[str, Any], outputs: int
) -> Sequence[Outlet]:
    """Like `emit`, for a number of outputs."""
    anchor = inputs[0] if is_outlet(inputs[0]) else next(filter(is_outlet, inputs))
    schema = _schema(anchor, op_type)
    if schema is None:  # The builder explains why.
        return builder_for(anchor, inputs)._add(op_type, inputs, {}, outputs)
    if options:
        inputs, options = place_options(schema, inputs, options)
    dtype = inputs[0].dtype
    carrier = None if dtype is None else _carrier(schema, dtype)
    if carrier is None:
        return builder_for(anchor, inputs)._add(op_type, inputs, options, outputs)
    variable = schema.inputs[0].variable
    with all_or_none(anchor, inputs):
        widened = [
            _widened(given, anchor, carrier) if schema.input_at(i).variable == variable else given
            for i, given in enumerate(inputs)
        ]
        results = builder_for(anchor, widened)._add(op_type, widened, options, outputs)
        return [
            result.cast(dtype) if schema.output_at(index).variable == variable else result
            for index, result in enumerate(results)
        ]


def place_options(
    schema: OpSchema, inputs: Sequence[Any], options: dict[str, Any]
) -> tuple[list[Any], dict[str, Any]]:
    """Inputs by position and attributes, from options that may name either."""
    placed, attributes = list(inputs), {}
    for name, value in options.items():
        if value is None:
            continue
        if name in schema.attributes:
            attributes[name] = _attribute_value(schema, name, value)
        elif (index := schema.positions.get(name.lower(), -1)) >= len(inputs):
            placed.extend([None] * (index + 1 - len(placed)))
            placed[index] = value
        elif not _is_later_default(schema, name, value):
            attributes[name] = value
    return placed, attributes


def _schema(x: Outlet, op_type: str) -> OpSchema | None:
    return standard_schema(ONNX_DOMAIN, op_type, x.graph._tree.opsets.get(ONNX_DOMAIN, 0))


def _attribute_value(schema: OpSchema, name: str, value: Any) -> Any:
    if not is_outlet(value):
        return value
    if value.value is not None:
        return value.value.tolist()
    later = [s for s in _later_schemas(schema) if name not in s.attributes]
    fix = f" It can be computed from opset {later[0].since_version}." if later else ""
    raise ConstantNeededError(f"{schema.name} needs {name} to be a constant.{fix}")


def _is_later_default(schema: OpSchema, name: str, value: Any) -> bool:
    """Whether an option only restates the default of an attribute that is yet to come."""
    for later in _later_schemas(schema):
        if name in later.attributes:
            if value == later.attributes[name].default:
                return True
            raise OpsetTooOldError(
                f"{schema.name} with {name}={value!r} needs opset {later.since_version} or later."
            )
    return False


@functools.cache
def _later_schemas(schema: OpSchema) -> list[OpSchema]:
    versions = range(schema.since_version + 1, _NEWEST + 1)
    found = dict.fromkeys(standard_schema(ONNX_DOMAIN, schema.name, v) for v in versions)
    return [later for later in found if later is not None and later is not schema]


@functools.cache
def _carrier(schema: OpSchema, dtype: DType) -> DType | None:
    """The dtype to compute in, if `dtype` is one that the operator takes only in later opsets."""

    def allows(version: OpSchema, candidate: DType) -> bool:
        return version.inputs[0].accepts(TensorType(candidate).signature)

    if allows(schema, dtype) or not any(allows(later, dtype) for later in _later_schemas(schema)):
        return None
    exact = is_integer(dtype) or dtype == BOOL
    for carrier in _CARRIERS if exact else _CARRIERS[2:]:
        if allows(schema, carrier) and np.can_cast(dtype, carrier):
            return carrier
    return None


def _widened(given: Any, anchor: Outlet, carrier: DType) -> Any:
    if given is None:
        return None
    given = like(given, anchor)
    return given.cast(carrier) if is_outlet(given) else given.astype(carrier)
