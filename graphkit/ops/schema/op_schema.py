"""The one record of an operator, whether it is built in, registered or a local function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from graphkit.ops.schema.attributes import AttrKind, plain_attribute
from graphkit.ops.schema.traits import Trait

UNBOUNDED = 2**31 - 1
"""The count of a variadic parameter, and the last version of an operator that has none."""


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
    """One version of one operator: its signature, and all that graphkit knows of it."""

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
    """The onnx package's schema, if it has one."""
    kernel: Callable[..., Any] | None = None
    """Computes the outputs with numpy. Call it through `bind_kernel`."""
    body: Callable[..., Any] | None = attrs.field(default=None, kw_only=True)
    """Builder code that computes the same in standard operators; see support/bodies.py."""
    needs_body: Callable[..., bool] | None = attrs.field(default=None, kw_only=True)
    """Whether the kernel leaves a form to the body, given its inputs' facts and its attributes."""
    opencl: object = None
    """The OpenCL kernel of a registered operator."""
    infer: Callable[..., Any] | None = None
    """The function from which a registered operator's rule was made."""
    rule: Callable[..., Any] | None = None
    """Works out the outputs' types from a `Call`. Without one, the onnx package is asked."""
    cost: Callable[..., int | None] | None = None
    """Counts a node's arithmetic, where that is not one operation for each element."""
    axes: str | Callable[..., str] | None = None
    """How it treats each axis of its inputs, in the notation of `ops/support/axes.py`."""
    traits: Trait = Trait.DATA_DEPENDENT_SHAPE
    choices: Mapping[str, Collection[object]] = attrs.field(factory=dict)
    """The values that some attributes may have."""
    structural_inputs: tuple[int, ...] = ()
    """The positions of inputs whose values decide the output shapes or the loop structure."""
    became_inputs: Mapping[str, int] = attrs.field(factory=dict)
    """Arguments that only some versions take as inputs, with their positions in those."""
    last_version: int = UNBOUNDED
    is_built_in: bool = False
    """Whether graphkit or the onnx package defines it. A user's rule and kernel may be wrong."""
    declaration: Mapping[str, Any] | None = attrs.field(default=None, repr=False)
    """The arguments of `Registry.op`, and the kernel, that made a registered operator."""
    positions: Mapping[str, int] = attrs.field(init=False, repr=False)
    """Where this version takes each input: by its name in lower case, or its old attribute's."""
    defaults: Mapping[str, Any] = attrs.field(init=False, repr=False)
    required_attributes: tuple[str, ...] = attrs.field(init=False, repr=False)

    @defaults.default
    def _collect_defaults(self) -> Mapping[str, Any]:
        return {name: s.default for name, s in self.attributes.items() if s.default is not None}

    @required_attributes.default
    def _collect_required(self) -> tuple[str, ...]:
        return tuple(name for name, spec in self.attributes.items() if spec.required)

    @positions.default
    def _collect_positions(self) -> Mapping[str, int]:
        formal = {formal.name.lower(): index for index, formal in enumerate(self.inputs)}
        return formal | {name: i for name, i in self.became_inputs.items() if i < len(self.inputs)}

    @property
    def is_standard(self) -> bool:
        """Whether this is ONNX's own operator of the standard domain."""
        return self.onnx is not None and not self.domain

    @property
    def is_vendors(self) -> bool:
        """Whether this is one of ONNX Runtime's own, which gain forms without a new version."""
        return self.is_built_in and self.onnx is None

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


def has_trait(schema: OpSchema | None, traits: Trait) -> bool:
    """Whether an operator is known, and has any of these traits."""
    # `&` on the flags themselves would look up a member, and matching asks this of every node.
    return schema is not None and schema.traits._value_ & traits._value_ != 0
