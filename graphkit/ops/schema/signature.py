"""Checks a node against its schema: arity, attributes and element types."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from graphkit.errors import GraphError, expect, suggest
from graphkit.ops.errors import OperandError
from graphkit.ops.facts import Fact, constant_fact
from graphkit.ops.schema.attributes import as_attribute, describe_kind, kind_of
from graphkit.ops.schema.op_schema import UNBOUNDED, OpSchema
from graphkit.types import SparseTensor


def as_attributes(schema: OpSchema | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """A user's attributes in stored form, of the kinds that the schema asks for. None is unset."""
    specs = schema.attributes if schema else {}
    for name in given:
        expect(name, str, "An attribute's name is a string")
    return {
        name: as_attribute(name, value, specs[name].kind)
        if name in specs
        else as_attribute(name, value)
        for name, value in given.items()
        if value is not None
    }


def signature_fault(
    schema: OpSchema, inputs: Sequence[Fact | None], attributes: Mapping[str, Any], num_outputs: int
) -> str | None:
    """Why a node's arity, attributes or element types do not fit its schema, if they do not."""
    try:
        check_arity(schema, inputs, num_outputs)
        check_attributes(schema, attributes)
        bind_types(schema, list(inputs))
    except GraphError as error:
        return str(error)
    return None


def check_arity(schema: OpSchema, inputs: Sequence[object], num_outputs: int) -> None:
    """Raise unless the node has an allowed number of inputs and outputs. None omits an input."""
    if not schema.min_inputs <= len(inputs) <= schema.max_inputs:
        names = f" ({', '.join(formal.name for formal in schema.inputs)})" if schema.inputs else ""
        wanted = _count(schema.min_inputs, schema.max_inputs, "input")
        raise GraphError(f"it takes {wanted}{names}, not {len(inputs)}.")
    if not schema.min_outputs <= num_outputs <= schema.max_outputs:
        wanted = _count(schema.min_outputs, schema.max_outputs, "output")
        raise GraphError(f"it has {wanted}, not {num_outputs}.")
    for index, given in enumerate(inputs):
        if given is None and not schema.input_at(index).optional:
            raise GraphError(f"input {index} ({schema.input_at(index).name}) cannot be omitted.")


def check_attributes(schema: OpSchema, attributes: Mapping[str, Any]) -> None:
    """Raise unless the node has every required attribute, and only known ones of the right kind."""
    for name, value in attributes.items():
        spec = schema.attributes.get(name)
        if spec is None:
            # ONNX reserves names with two underscores for tools' own use.
            if not name.startswith("__"):
                raise GraphError(f"it has no attribute {name!r}.{_attribute_hint(schema, name)}")
        elif spec.kind and (kind := kind_of(value)) and kind != spec.kind:
            raise GraphError(
                f"attribute {name!r} takes {describe_kind(spec.kind)}, not {describe_kind(kind)}."
            )
    for name in schema.required_attributes:
        if name not in attributes:
            raise GraphError(f"it needs the attribute {name!r}.")


def check_choices(schema: OpSchema, attributes: Mapping[str, Any]) -> None:
    """Raise if an attribute is set to anything but one of its choices."""
    for name, choices in schema.choices.items():
        if name in attributes and attributes[name] not in choices:
            listed = ", ".join(map(repr, choices))
            raise OperandError(f"{name} is {attributes[name]!r}, but must be one of {listed}.")


def bind_types(schema: OpSchema, inputs: list[Fact | None]) -> dict[str, str]:
    """Check the inputs' types and give each type variable's signature.

    A sparse constant where only dense tensors will do is replaced in `inputs` by its dense form.
    """
    bound: dict[str, str] = {}
    for index, fact in enumerate(inputs):
        if fact is None or fact.type is None:
            continue
        formal = schema.input_at(index)
        signature = fact.type.signature
        if not formal.accepts(signature) and isinstance(fact.tensor, SparseTensor):
            dense = fact.tensor.as_dense_tensor()
            inputs[index], signature = constant_fact(dense), dense.type.signature
        if not formal.accepts(signature):
            raise GraphError(
                f"input {index} ({formal.name}) cannot be {_bare(signature)}; "
                f"it takes {describe_types(formal.allowed)}."
            )
        if formal.variable and bound.setdefault(formal.variable, signature) != signature:
            first = _bare(bound[formal.variable])
            raise GraphError(
                f"input {index} ({formal.name}) is {_bare(signature)}, but must be {first} like "
                f"the earlier input. Convert one of them, as in .cast({first!r})."
            )
    return bound


def describe_types(signatures: Iterable[str]) -> str:
    """Allowed types, for a message."""
    names = sorted(map(_bare, signatures), key=lambda name: ("(" in name, name))
    return ", ".join(names[:16]) + (", ..." if len(names) > 16 else "")


def _bare(signature: str) -> str:
    return signature[len("tensor(") : -1] if signature.startswith("tensor(") else signature


def _count(least: int, most: int, noun: str) -> str:
    if most >= UNBOUNDED:
        return f"{least} or more {noun}s"
    return f"{least} to {most} {noun}s" if least != most else f"{least} {noun}{'s' * (least != 1)}"


def _attribute_hint(schema: OpSchema, name: str) -> str:
    for index, formal in enumerate(schema.inputs):
        if formal.name == name:
            return f" At this opset {name!r} is input {index}; pass it by position."
    known = ", ".join(schema.attributes) or "none"
    return suggest(name, schema.attributes) or f" Its attributes: {known}."
