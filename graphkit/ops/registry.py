"""A user's own operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from graphkit.errors import GraphError
from graphkit.ops.infer import parse_signature
from graphkit.ops.schema.attributes import AttrKind, as_attribute, kind_of
from graphkit.ops.schema.op_schema import AttributeSpec, OpSchema, Parameter
from graphkit.ops.schema.opset import describe_domain, normalize_domain

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])

_UNBOUNDED = 2**31 - 1
_REQUIRED_KINDS = {int: AttrKind.INT, float: AttrKind.FLOAT, str: AttrKind.STRING}


class Registry:
    """Operators of your own. Pass it to `Graph`, `load` or `Session`; there is no global one."""

    def __init__(self) -> None:
        self._versions: dict[tuple[str, str], list[tuple[OpSchema, int]]] = {}

    def op(
        self,
        name: str,
        *,
        domain: str,
        inputs: Mapping[str, str],
        outputs: Mapping[str, str],
        since: int = 1,
        until: int | None = None,
        types: Mapping[str, Iterable[str]] | None = None,
        attrs: Mapping[str, Any] | None = None,
        infer: Callable[..., Any] | None = None,
        opencl: object = None,
    ) -> Callable[[_Kernel], _Kernel]:
        """Decorate the numpy kernel of an operator that holds from `since` to `until`, inclusive.

        `inputs` and `outputs` map names to a type or to a variable of `types`; "bias?" is optional
        and "*rest" variadic. `attrs` maps names to defaults, to None for no default, or to `int`,
        `float` or `str` for a required one. `infer` maps input types and attributes to output
        types. `opencl` is an `OpenCLKernel`. The kernel takes inputs by position and attributes by
        keyword, and returns one value, or a tuple for several outputs.
        """
        key = (normalize_domain(domain), name)
        last = _UNBOUNDED if until is None else until
        if not 1 <= since <= last:
            raise GraphError(f"Operator {name!r} has an empty version range, {since} to {until}.")
        variables = {variable: _signatures(allowed) for variable, allowed in (types or {}).items()}
        formal_inputs = _parameters(inputs, variables)
        formal_outputs = _parameters(outputs, variables)
        attributes = {attr: _attribute(attr, default) for attr, default in (attrs or {}).items()}

        def register(kernel: _Kernel) -> _Kernel:
            versions = self._versions.setdefault(key, [])
            if any(schema.since_version == since for schema, _ in versions):
                raise GraphError(
                    f"{describe_domain(key[0])} already has {name!r} at version {since}."
                )
            schema = OpSchema(
                *key, since, formal_inputs, formal_outputs, attributes,
                *_arity(formal_inputs), *_arity(formal_outputs),
                kernel=kernel, opencl=opencl, infer=infer,
            )  # fmt: skip
            versions.append((schema, last))
            versions.sort(key=lambda entry: -entry[0].since_version)
            return kernel

        return register

    def find(self, domain: str, name: str, version: int | None) -> OpSchema | None:
        """An operator's schema at a version of its domain, or its newest if `version` is None."""
        for schema, last in self._versions.get((domain, name), ()):
            if version is None or schema.since_version <= version:
                return schema if version is None or version <= last else None
        return None

    def names(self, domain: str) -> list[str]:
        """The operators registered in a domain."""
        return [name for owner, name in self._versions if owner == domain]

    def domains(self, name: str) -> list[str]:
        """The domains in which an operator is registered."""
        return [domain for domain, known in self._versions if known == name]


def _signatures(allowed: Iterable[str]) -> frozenset[str]:
    spellings = [allowed] if isinstance(allowed, str) else allowed
    return frozenset(parse_signature(spelling).signature for spelling in spellings)


def _parameters(
    formals: Mapping[str, str], variables: Mapping[str, frozenset[str]]
) -> tuple[Parameter, ...]:
    if any(name.startswith("*") for name in list(formals)[:-1]):
        raise GraphError(f"Only the last of {list(formals)} may be variadic.")
    return tuple(
        Parameter(
            name=name.strip("*?"),
            variable=type_ if type_ in variables else "",
            allowed=variables[type_] if type_ in variables else _signatures(type_),
            optional=name.endswith("?"),
            variadic=name.startswith("*"),
        )
        for name, type_ in formals.items()
    )


def _arity(formals: tuple[Parameter, ...]) -> tuple[int, int]:
    least = max((i + 1 for i, formal in enumerate(formals) if not formal.optional), default=0)
    return least, _UNBOUNDED if formals and formals[-1].variadic else len(formals)


def _attribute(name: str, default: Any) -> AttributeSpec:
    if default is None:
        return AttributeSpec(AttrKind.UNDEFINED)
    if isinstance(default, type) and default in _REQUIRED_KINDS:
        return AttributeSpec(_REQUIRED_KINDS[default], required=True)
    stored = as_attribute(name, default)
    return AttributeSpec(kind_of(stored), default=stored)
