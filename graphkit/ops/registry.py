"""A user's own operators."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from attrs import evolve

from graphkit.errors import GraphError
from graphkit.ops.schema.declared import declared_schema, version_at
from graphkit.ops.schema.op_schema import OpSchema
from graphkit.ops.schema.opset import describe_domain
from graphkit.ops.schema.traits import Trait
from graphkit.ops.support.call import Call
from graphkit.types import ValueType, as_type

_Kernel = TypeVar("_Kernel", bound=Callable[..., Any])


class Registry:
    """Operators of your own. Pass it to `Graph`, `load` or `Session`; there is no global one."""

    def __init__(self) -> None:
        self._versions: dict[tuple[str, str], list[OpSchema]] = {}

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
        allowed = {k: [v] if isinstance(v, str) else list(v) for k, v in (types or {}).items()}
        signature: dict[str, Any] = {
            "name": name, "domain": domain, "inputs": dict(inputs), "outputs": dict(outputs),
            "since": since, "until": until, "types": allowed, "attrs": dict(attrs or {}),
        }  # fmt: skip
        schema = declared_schema(**signature)
        if infer is not None:
            schema = evolve(schema, rule=_registered_rule, traits=Trait.NONE)

        def register(kernel: _Kernel) -> _Kernel:
            versions = self._versions.setdefault((schema.domain, name), [])
            if any(other.since_version == since for other in versions):
                raise GraphError(
                    f"{describe_domain(schema.domain)} already has {name!r} at version {since}."
                )
            parts: dict[str, Any] = {"kernel": kernel, "opencl": opencl, "infer": infer}
            versions.append(evolve(schema, **parts, declaration=signature | parts))
            return kernel

        return register

    @property
    def schemas(self) -> list[OpSchema]:
        """Every version of every operator."""
        return [schema for versions in self._versions.values() for schema in versions]

    def find(self, domain: str, name: str, version: int | None) -> OpSchema | None:
        """An operator's schema at a version of its domain, or its newest if `version` is None."""
        versions = self._versions.get((domain, name))
        return version_at(versions, version) if versions else None

    def names(self, domain: str) -> list[str]:
        """The operators registered in a domain."""
        return [name for owner, name in self._versions if owner == domain]

    def domains(self, name: str) -> list[str]:
        """The domains in which an operator is registered."""
        return [domain for domain, known in self._versions if known == name]


def _registered_rule(call: Call) -> list[ValueType | None]:
    assert call.schema.infer is not None
    types = [fact.type if fact else None for fact in call.inputs]
    try:
        results = call.schema.infer(*types, **call.schema.with_defaults(call.attrs))
    except Exception as error:  # a user's rule refuses its inputs by raising anything
        raise GraphError(f"its infer function raised {type(error).__name__}: {error}") from error
    results = results if isinstance(results, list | tuple) else [results]
    return [None if result is None else as_type(result) for result in results]
