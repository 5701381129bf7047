"""Makes the schema of an operator that the onnx package lacks, from a description of it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

from graphkit.errors import GraphError
from graphkit.ops.schema.attributes import AttrKind, as_attribute, kind_of
from graphkit.ops.schema.op_schema import UNBOUNDED, AttributeSpec, OpSchema, Parameter
from graphkit.ops.schema.opset import normalize_domain
from graphkit.types import ValueType, parse_type

Formals: TypeAlias = Mapping[str, str | tuple[str, ...]]
"""For each parameter a type, a type variable, or several types that bind no other parameter."""

_REQUIRED_KINDS = {int: AttrKind.INT, float: AttrKind.FLOAT, str: AttrKind.STRING}


def declared_schema(
    name: str,
    *,
    domain: str,
    inputs: Formals,
    outputs: Formals,
    since: int = 1,
    until: int | None = None,
    types: Mapping[str, Iterable[str]] | None = None,
    attrs: Mapping[str, Any] | None = None,
) -> OpSchema:
    """A schema with a signature and nothing else. `Registry.op` explains the arguments."""
    domain, last = normalize_domain(domain), UNBOUNDED if until is None else until
    if not 1 <= since <= last:
        raise GraphError(f"Operator {name!r} has an empty version range, {since} to {until}.")
    variables = {variable: _signatures(allowed) for variable, allowed in (types or {}).items()}
    formal_inputs, formal_outputs = _parameters(inputs, variables), _parameters(outputs, variables)
    attributes = {attr: _attribute(attr, default) for attr, default in (attrs or {}).items()}
    return OpSchema(
        domain, name, since, formal_inputs, formal_outputs, attributes,
        *_arity(formal_inputs), *_arity(formal_outputs), last_version=last,
    )  # fmt: skip


def version_at(schemas: Iterable[OpSchema], version: int | None) -> OpSchema | None:
    """Of one operator's schemas, the one that holds at a version, or the newest for None."""
    started = [s for s in schemas if version is None or s.since_version <= version]
    newest = max(started, key=lambda schema: schema.since_version, default=None)
    return newest if newest and (version or 0) <= newest.last_version else None


def parse_signature(signature: str) -> ValueType:
    """A type from either its schema spelling, `seq(tensor(float))`, or ONNX text."""
    return parse_type(re.sub(r"\btensor\((\w+)\)", r"\1", signature))


def _signatures(allowed: Iterable[str]) -> frozenset[str]:
    spellings = [allowed] if isinstance(allowed, str) else allowed
    return frozenset(parse_signature(spelling).signature for spelling in spellings)


def _parameters(formals: Formals, variables: Mapping[str, frozenset[str]]) -> tuple[Parameter, ...]:
    if any(name.startswith("*") for name in list(formals)[:-1]):
        raise GraphError(f"Only the last of {list(formals)} may be variadic.")
    return tuple(
        Parameter(
            name=name.strip("*?"),
            variable=str(type_) if type_ in variables else "",
            allowed=variables[str(type_)] if type_ in variables else _signatures(type_),
            optional=name.endswith("?"),
            variadic=name.startswith("*"),
        )
        for name, type_ in formals.items()
    )


def _arity(formals: tuple[Parameter, ...]) -> tuple[int, int]:
    least = max((i + 1 for i, formal in enumerate(formals) if not formal.optional), default=0)
    return least, UNBOUNDED if formals and formals[-1].variadic else len(formals)


def _attribute(name: str, default: Any) -> AttributeSpec:
    if isinstance(default, AttributeSpec):
        return default
    if default is None:
        return AttributeSpec(AttrKind.UNDEFINED)
    if isinstance(default, type) and default in _REQUIRED_KINDS:
        return AttributeSpec(_REQUIRED_KINDS[default], required=True)
    stored = as_attribute(name, default)
    return AttributeSpec(kind_of(stored), default=stored)
