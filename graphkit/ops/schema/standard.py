"""The schemas of ONNX's own operators, read from the onnx package on first use."""

from __future__ import annotations

import functools
from typing import Any

import onnx.defs
from onnx import helper

from graphkit.errors import suggest
from graphkit.ops.schema.attributes import AttrKind, as_attribute
from graphkit.ops.schema.op_schema import AttributeSpec, OpSchema, Parameter
from graphkit.ops.schema.opset import describe_domain, newest_version


@functools.lru_cache(maxsize=8192)
def standard_schema(domain: str, op_type: str, version: int) -> OpSchema | None:
    """An operator's schema at an opset version, or None if ONNX does not define it there."""
    newest = newest_version(domain)
    if newest is None or version < 1 or not op_type.isascii():
        return None
    try:
        since = onnx.defs.get_schema(op_type, min(version, newest), domain).since_version
    except onnx.defs.SchemaError:
        return None
    return _convert(domain, op_type, since)


@functools.cache
def standard_names(domain: str) -> dict[str, int]:
    """A domain's operators, each with the version that introduced it."""
    first: dict[str, int] = {}
    for schema in onnx.defs.get_all_schemas_with_history():
        if schema.domain == domain:
            first[schema.name] = min(
                schema.since_version, first.get(schema.name, schema.since_version)
            )
    return dict(sorted(first.items()))


def explain_unknown(domain: str, op_type: str, version: int, others: list[str]) -> str:
    """Why an operator cannot be found. `others` are local and registered names to suggest."""
    names = standard_names(domain)
    if op_type in names:
        return f"{op_type} needs opset {names[op_type]} or later, and the graph is at {version}."
    hint = suggest(op_type, [*names, *others])
    return f"{describe_domain(domain)} has no operator {op_type!r}.{hint}"


@functools.cache
def _convert(domain: str, op_type: str, since: int) -> OpSchema:
    source = onnx.defs.get_schema(op_type, since, domain)
    allowed = {c.type_param_str: frozenset(c.allowed_type_strs) for c in source.type_constraints}
    return OpSchema(
        domain=domain,
        name=op_type,
        since_version=since,
        inputs=tuple(_parameter(formal, allowed) for formal in source.inputs),
        outputs=tuple(_parameter(formal, allowed) for formal in source.outputs),
        attributes={name: _attribute(spec) for name, spec in sorted(source.attributes.items())},
        min_inputs=source.min_input,
        max_inputs=source.max_input,
        min_outputs=source.min_output,
        max_outputs=source.max_output,
        deprecated=source.deprecated,
        onnx=source,
    )


def _parameter(formal: Any, allowed: dict[str, frozenset[str]]) -> Parameter:
    bound = formal.type_str in allowed and formal.is_homogeneous
    return Parameter(
        name=formal.name,
        variable=formal.type_str if bound else "",
        allowed=allowed.get(formal.type_str, frozenset([formal.type_str])),
        optional=formal.option.name == "Optional",
        variadic=formal.option.name == "Variadic",
    )


def _attribute(spec: Any) -> AttributeSpec:
    kind = AttrKind[spec.type.name]
    if not spec.default_value.type:
        return AttributeSpec(kind, spec.required)
    default = helper.get_attribute_value(spec.default_value)
    return AttributeSpec(kind, spec.required, as_attribute(spec.name, default, kind))
