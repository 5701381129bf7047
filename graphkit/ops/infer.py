"""Checks one node and works out what is known of its outputs."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, cast

from graphkit.errors import GraphError, LoadError
from graphkit.ops.facts import UNKNOWN, Fact, small_shape
from graphkit.ops.onnx_inference import infer_with_onnx
from graphkit.ops.schema.attributes import AttrKind, AttrRef, kind_of
from graphkit.ops.schema.declared import parse_signature
from graphkit.ops.schema.op_schema import OpSchema, Parameter
from graphkit.ops.schema.signature import (
    bind_types,
    check_arity,
    check_attributes,
    check_choices,
    describe_types,
)
from graphkit.ops.schema.traits import Trait
from graphkit.ops.support.call import BodyInference, Call
from graphkit.types import FLOAT32, ValueType, with_shape
from graphkit.types.tracing import active_trace, fingerprint

# Models repeat the same few layers, so most nodes have been seen before.
_memo: dict[Hashable, Sequence[Fact]] = {}
_MEMO_CAPACITY = 4096
_PLAIN_KINDS = (AttrKind.INT, AttrKind.INTS, AttrKind.FLOAT, AttrKind.STRING)


def _no_bodies(body: Any, arguments: Sequence[Fact], trial: bool) -> Sequence[Fact]:
    return [UNKNOWN] * len(body.outputs)


def infer_node(
    schema: OpSchema,
    inputs: Sequence[Fact | None],
    attributes: Mapping[str, Any],
    num_outputs: int,
    infer_body: BodyInference = _no_bodies,
) -> Sequence[Fact]:
    """A fact for each output. The GraphError for a bad node completes "node X: ..."."""
    memo = _memo
    try:
        key = _memo_key(schema, inputs, attributes, num_outputs)
        if (trace := active_trace()) is not None:
            memo, key = trace.memo, fingerprint(key)
        if (facts := memo.get(key)) is not None:
            return facts
        facts = _infer(schema, list(inputs), attributes, num_outputs, infer_body)
    except LoadError:  # A constant's data file was not read, so only the types are known.
        types = [fact and Fact(fact.type) for fact in inputs]
        return _infer(schema, types, attributes, num_outputs, infer_body)
    if key is not None:
        if len(memo) >= _MEMO_CAPACITY:
            memo.clear()
        memo[key] = facts
    return facts


def _memo_key(
    schema: OpSchema, inputs: Sequence[Fact | None], attributes: Mapping[str, Any], num_outputs: int
) -> Hashable:
    """All that a result depends on, or None where that would take a tensor's whole contents."""
    if not schema.is_built_in or not inputs:
        return None
    key: list[Hashable] = [schema, num_outputs]
    for index, fact in enumerate(inputs):
        if fact is None or (fact.tensor is None and fact.computed is None):
            key.append(fact and (fact.type or "untyped"))
        elif (elements := fact.elements) is not None:
            key.append((fact.type, elements))
        elif fact.computed is not None:
            key.append(fact)
        elif fact.dtype == FLOAT32 and not _may_read_floats(schema, inputs, index):
            key.append((fact.type, "constant"))
        else:
            return None
    for name, value in attributes.items():
        kind = kind_of(value)
        if kind not in _PLAIN_KINDS:
            return None
        key.append((name, kind, value))
    return tuple(key)


def _may_read_floats(schema: OpSchema, inputs: Sequence[Fact | None], index: int) -> bool:
    """Whether a rule may look into a float constant, as it does in arithmetic on shapes."""
    facts = [fact for fact in inputs if fact is not None]
    if index in schema.structural_inputs or all(f.tensor is not None for f in facts):
        return True
    is_arithmetic = schema.structural_inputs or any(f.computed is not None for f in facts)
    return bool(is_arithmetic) and small_shape(cast("Fact", inputs[index]).type) is not None


def _infer(
    schema: OpSchema,
    inputs: list[Fact | None],
    attributes: Mapping[str, Any],
    num_outputs: int,
    infer_body: BodyInference,
) -> Sequence[Fact]:
    check_arity(schema, inputs, num_outputs)
    check_attributes(schema, attributes)
    bound = bind_types(schema, inputs)
    results = _apply_rule(schema, inputs, attributes, num_outputs, infer_body)
    facts = []
    for index in range(num_outputs):
        result = results[index] if index < len(results) else None
        formal = schema.output_at(index)
        if result is None:
            facts.append(_from_signature(formal, bound))
            continue
        fact = result if isinstance(result, Fact) else Fact(result)
        # Constant is exempt because old exporters use it for integers before it allowed them.
        if fact.type and fact.tensor is None and not formal.accepts(fact.type.signature):
            allowed = describe_types(formal.allowed)
            raise GraphError(f"output {index} would be {fact.type}, but can only be {allowed}.")
        facts.append(fact)
    return facts


def _apply_rule(
    schema: OpSchema,
    inputs: list[Fact | None],
    attributes: Mapping[str, Any],
    num_outputs: int,
    infer_body: BodyInference,
) -> Sequence[Fact | ValueType | None]:
    if attributes and any(isinstance(value, AttrRef) for value in attributes.values()):
        return ()
    for fact in inputs:
        if fact is not None and fact.type is None and Trait.INFERS_UNTYPED not in schema.traits:
            return ()
    if schema.choices:
        check_choices(schema, attributes)
    if schema.rule is not None:
        filled = {**schema.defaults, **attributes} if attributes else schema.defaults
        results = schema.rule(Call(schema, inputs, filled, num_outputs, infer_body))
        return results if isinstance(results, list | tuple) else (results,)
    if schema.onnx is None or AttrKind.GRAPH in map(kind_of, attributes.values()):
        return ()
    return infer_with_onnx(schema, inputs, attributes, num_outputs)


def _from_signature(formal: Parameter, bound: Mapping[str, str]) -> Fact:
    """What the schema alone says of an output: its element type, perhaps, but no shape."""
    if formal.variable in bound:
        return _shapeless_fact(bound[formal.variable])
    return _shapeless_fact(*formal.allowed) if len(formal.allowed) == 1 else UNKNOWN


@functools.lru_cache(maxsize=1024)
def _shapeless_fact(signature: str) -> Fact:
    return Fact(with_shape(parse_signature(signature), None))
