"""What an operator takes and gives, in one form for standard, registered and local operators."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, SupportsIndex

import attrs

from graphkit.ops.schema.attributes import AttrKind, plain_attribute


@attrs.frozen
class Parameter:
    """A formal input or output. Parameters with one `variable` must have one element type."""

    name: str
    variable: str = ""
    allowed: frozenset[str] = frozenset()
    """Type signatures; empty if any type will do."""
    optional: bool = False
    variadic: bool = False

    def accepts(self, signature: str) -> bool:
        """Whether a type is allowed here."""
        return not self.allowed or signature in self.allowed


@attrs.frozen
class AttributeSpec:
    """A formal attribute."""

    kind: AttrKind
    required: bool = False
    default: Any = None


@attrs.frozen(eq=False)
class OpSchema:
    """One version of one operator."""

    domain: str
    name: str
    since_version: int
    inputs: tuple[Parameter, ...]
    outputs: tuple[Parameter, ...]
    attributes: Mapping[str, AttributeSpec]
    min_inputs: int
    max_inputs: int
    min_outputs: int
    max_outputs: int
    deprecated: bool = False
    onnx: Any = attrs.field(default=None, repr=False)
    """The onnx package's schema, for a standard operator."""
    kernel: Callable[..., Any] | None = None
    """The numpy kernel of a registered operator."""
    opencl: object = None
    """The OpenCL kernel of a registered operator."""
    infer: Callable[..., Any] | None = None
    """The type rule of a registered operator."""
    defaults: Mapping[str, Any] = attrs.field(init=False, repr=False)
    required_attributes: tuple[str, ...] = attrs.field(init=False, repr=False)

    @defaults.default
    def _collect_defaults(self) -> Mapping[str, Any]:
        return {name: s.default for name, s in self.attributes.items() if s.default is not None}

    @required_attributes.default
    def _collect_required(self) -> tuple[str, ...]:
        return tuple(name for name, spec in self.attributes.items() if spec.required)

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        if self.onnx is None:
            return object.__reduce_ex__(self, protocol)
        return _load_standard, (self.domain, self.name, self.since_version)

    @property
    def is_standard(self) -> bool:
        """Whether this is ONNX's own operator of the standard domain."""
        return self.onnx is not None and not self.domain

    def input_at(self, index: int) -> Parameter:
        """The formal input at a position; a variadic one covers the rest."""
        return self.inputs[min(index, len(self.inputs) - 1)]

    def output_at(self, index: int) -> Parameter:
        """The formal output at a position; a variadic one covers the rest."""
        return self.outputs[min(index, len(self.outputs) - 1)]

    def with_defaults(self, attributes: Mapping[str, Any]) -> dict[str, Any]:
        """Stored attributes as plain values, with the defaults of those that are unset."""
        merged = {**self.defaults, **attributes}
        return {name: plain_attribute(value) for name, value in merged.items()}


def _load_standard(domain: str, name: str, version: int) -> OpSchema | None:
    from graphkit.ops.schema.standard import standard_schema  # which imports this module

    return standard_schema(domain, name, version)
