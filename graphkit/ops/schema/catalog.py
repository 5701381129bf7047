"""The operators that need no registry: ONNX's own, and those that graphkit defines.

`define` notes what graphkit knows of an operator, and the record is put together on first use.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, TypedDict, TypeVar, Unpack

import onnx.defs
from attrs import evolve
from onnx import helper

from graphkit.errors import suggest
from graphkit.ops.schema.attributes import AttrKind, as_attribute
from graphkit.ops.schema.declared import Formals, declared_schema, version_at
from graphkit.ops.schema.op_schema import AttributeSpec, OpSchema, Parameter
from graphkit.ops.schema.opset import ML_DOMAIN, ONNX_DOMAIN, describe_domain
from graphkit.ops.schema.traits import Trait

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


class Definition(TypedDict, total=False):
    """What `define` takes: fields of `OpSchema`, and a signature in the words of `Registry.op`."""

    rule: Callable[..., Any]
    kernel: Callable[..., Any]
    body: Callable[..., Any]
    needs_body: Callable[..., bool]
    cost: Callable[..., int | None]
    axes: str | Callable[..., str]
    traits: Trait
    choices: Mapping[str, Collection[object]]
    structural_inputs: tuple[int, ...]
    became_inputs: Mapping[str, int]
    inputs: Formals
    outputs: Formals
    types: Mapping[str, Iterable[str]]
    attrs: Mapping[str, Any]
    until: int


_SIGNATURE = ("inputs", "outputs", "types", "attrs", "until")
_DECLARING = (
    "If it is another runtime's, such as a TensorRT plugin, declare it with gk.Registry().op and "
    "pass that registry to the graph or to gk.load."
)
_ONNX_VERSIONS = {domain: last for domain, (_, last) in onnx.defs.C.schema_version_map().items()}

_definitions: dict[tuple[str, str], dict[int, dict[str, Any]]] = {}
"""For the operators that onnx describes, the fields that change at each version."""
_declared: dict[tuple[str, str], list[Callable[[], OpSchema]]] = {}
"""For the others, what makes each version's record."""


def define(
    *names: str, domain: str = ONNX_DOMAIN, since: int = 1, **definition: Unpack[Definition]
) -> Callable[[_Kernel], _Kernel]:
    """Define operators from version `since` on. As a decorator, it takes their numpy kernel.

    An operator that the onnx package describes keeps, from its earlier versions' definitions, the
    fields that are not given. Any other needs its signature, and all its fields, each time.
    """
    fields: dict[str, Any] = dict(definition)
    signature = {word: fields.pop(word) for word in _SIGNATURE if word in fields}
    for name in names:
        if signature:
            make = functools.partial(_declare, name, domain, since, signature, fields)
            _declared.setdefault((domain, name), []).append(functools.cache(make))
        elif _definitions.setdefault((domain, name), {}).setdefault(since, fields) is not fields:
            raise ValueError(f"{name} is defined twice at version {since}")
    for lookup in (standard_schema, known_schema, standard_names, newest_version):
        lookup.cache_clear()

    def take_kernel(kernel: _Kernel) -> _Kernel:
        fields["kernel"] = kernel
        return kernel

    return take_kernel


@functools.lru_cache(maxsize=8192)
def standard_schema(domain: str, op_type: str, version: int) -> OpSchema | None:
    """A built-in operator's record at an opset version, or None if it does not exist there.

    In the standard domain that means ONNX's own, so this tells what graphkit may emit.
    """
    declared = version_at(_declared_schemas(domain, op_type), version) if domain else None
    newest = _ONNX_VERSIONS.get(domain)
    if declared or newest is None or version < 1 or not op_type.isascii():
        return declared
    try:
        since = onnx.defs.get_schema(op_type, min(version, newest), domain).since_version
    except onnx.defs.SchemaError:
        return None
    return _convert(domain, op_type, since)


@functools.lru_cache(maxsize=8192)
def known_schema(domain: str, op_type: str, version: int) -> OpSchema | None:
    """Like `standard_schema`, but also for what ONNX Runtime adds to the standard domain."""
    schema = standard_schema(domain, op_type, version)
    return schema or version_at(_declared_schemas(domain, op_type), version)


def added_names() -> list[str]:
    """The operators that ONNX Runtime adds to the standard domain, if only to its older opsets."""
    return sorted(name for domain, name in _declared if domain == ONNX_DOMAIN)


@functools.cache
def standard_names(domain: str) -> dict[str, int]:
    """A domain's built-in operators, each with the version that introduced it."""
    schemas: list[Any] = list(onnx.defs.get_all_schemas_with_history())
    if domain != ONNX_DOMAIN:
        schemas += [s for key in _declared if key[0] == domain for s in _declared_schemas(*key)]
    versions = sorted((s.name, -s.since_version) for s in schemas if s.domain == domain)
    return {name: -version for name, version in versions}


@functools.cache
def newest_version(domain: str) -> int | None:
    """The newest version of a domain that has built-in operators; None for other domains."""
    if domain in _ONNX_VERSIONS:
        return _ONNX_VERSIONS[domain]
    schemas = [s for name in standard_names(domain) for s in _declared_schemas(domain, name)]
    return max((schema.since_version for schema in schemas), default=None)


def defined_domains() -> list[str]:
    """The domains in which graphkit defines operators, the standard one first."""
    return sorted({domain for domain, _ in (*_definitions, *_declared)})


def knows_every_operator(domain: str, version: int) -> bool:
    """Whether a name that is not built in can only be a mistake, at this version of a domain."""
    return domain != ML_DOMAIN and version <= _ONNX_VERSIONS.get(domain, 0)


def explain_unknown(domain: str, op_type: str, version: int, others: list[str]) -> str:
    """Why an operator cannot be found. `others` are local and registered names to suggest."""
    names = standard_names(domain)
    last = max((s.last_version for s in _declared_schemas(domain, op_type)), default=version)
    if version > last:
        return f"{op_type} exists only in opsets before {last + 1}, and the graph is at {version}."
    if op_type in names:
        return f"{op_type} needs opset {names[op_type]} or later, and the graph is at {version}."
    hint = suggest(op_type, [*names, *others])
    return f"{describe_domain(domain)} has no operator {op_type!r}.{hint} {_DECLARING}"


def _declared_schemas(domain: str, op_type: str) -> list[OpSchema]:
    return [make() for make in _declared.get((domain, op_type), ())]


def _declare(
    name: str, domain: str, since: int, signature: dict[str, Any], fields: dict[str, Any]
) -> OpSchema:
    return _completed(declared_schema(name, domain=domain, since=since, **signature), fields)


def _completed(schema: OpSchema, fields: dict[str, Any]) -> OpSchema:
    traits = fields.get("traits", Trait.NONE)
    # Outside the standard domain, onnx's own inference cannot be relied on for sizes.
    if "rule" not in fields and not schema.is_standard:
        traits |= Trait.DATA_DEPENDENT_SHAPE
    return evolve(schema, **fields | {"traits": traits}, is_built_in=True)


@functools.cache
def _convert(domain: str, op_type: str, since: int) -> OpSchema:
    source = onnx.defs.get_schema(op_type, since, domain)
    allowed = {c.type_param_str: frozenset(c.allowed_type_strs) for c in source.type_constraints}
    schema = OpSchema(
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
    fields: dict[str, Any] = {}
    for version, changes in sorted(_definitions.get((domain, op_type), {}).items()):
        if version <= since:
            fields |= changes
    return _completed(schema, fields)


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
