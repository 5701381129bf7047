"""A model-local function."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from types import MappingProxyType
from typing import Any, Self

from graphkit.errors import GraphError, expect, suggest
from graphkit.ir.building.builder import as_result, check_call
from graphkit.ir.changes import imports
from graphkit.ir.core import mutations, naming
from graphkit.ir.core.tree import Atomic, FunctionKey
from graphkit.ir.fluent.base import builder_for
from graphkit.ir.graph import Graph
from graphkit.ir.outlet import Outlet
from graphkit.ops import (
    ONNX_DOMAIN,
    AttrKind,
    AttrRef,
    OpsetLike,
    Registry,
    as_attribute,
    kind_of,
    normalize_domain,
)
from graphkit.types import TensorType, ValueType, dtype_code, shape_of, with_shape


class Function(Graph):
    """A graph that nodes can call. Its inputs need no types.

    `attrs` maps attribute names to defaults (None for no default), or just lists the names.
    """

    __slots__ = ("_attrs", "_convert", "_domain", "_overload", "_states_opset")
    _domain: str
    _overload: str
    _attrs: dict[str, Any]
    _states_opset: bool
    _convert: Callable[[Function, int], None] | None
    """For one that was made from a model, what takes it to another opset."""

    def __init__(
        self,
        name: str,
        domain: str = "local",
        attrs: Mapping[str, Any] | Iterable[str] | None = None,
        *,
        opset: OpsetLike | None = None,
        overload: str = "",
        registry: Registry | None = None,
    ) -> None:
        Graph.__init__(self, name, opset, registry)
        expect(overload, str, "An overload is a string")
        expect(attrs, Iterable | None, "attrs maps names to defaults, or lists names")
        self._domain, self._overload = normalize_domain(domain), overload
        self._states_opset, self._convert = opset is not None, None
        names = [attrs] if isinstance(attrs, str) else [] if attrs is None else list(attrs)
        for key in names:
            expect(key, str, "An attribute's name is a string")
        defaults = attrs if isinstance(attrs, Mapping) else dict.fromkeys(names)
        self._attrs = {
            key: None if default is None else as_attribute(key, default)
            for key, default in defaults.items()
        }

    @classmethod
    def from_model(
        cls, model: Any, name: str | None = None, domain: str = "local", *, opset: int | None = None
    ) -> Self:
        """A function with a model's required inputs and its outputs, and its weights as constants.

        With no `opset`, it is converted to that of the first graph that takes it.
        """
        if not hasattr(model, "_convert_function"):
            raise GraphError(f"from_model takes a gk.Model, not {type(model).__name__}.")
        source = model.copy().graph
        function = cls(name or source.name or "Model", domain, opset=opset or model.opset or None)
        function.doc = model.doc
        inputs = [
            function.input(value.name, _without_names(value.type))
            for value in source.inputs
            if value.initializer is None
        ]
        results = model(function, *inputs)
        results = [results] if isinstance(results, Outlet) else results
        for result, value in zip(results, source.outputs, strict=True):
            output = result.identity() if result.is_output else result
            function.output(output, naming.free_name(function, value.name))
        function._convert = model._convert_function if opset is None else None
        return function

    @property
    def domain(self) -> str:
        """The domain in which nodes call the function."""
        return self._domain

    @property
    def overload(self) -> str:
        """Tells apart functions of one name and domain."""
        return self._overload

    @property
    def key(self) -> FunctionKey:
        """The domain, name and overload."""
        return self._domain, self._name, self._overload

    @property
    def attrs(self) -> Mapping[str, Any]:
        """The attributes' defaults, None where there is none."""
        return MappingProxyType(self._attrs)

    def attr(self, name: str) -> AttrRef:
        """A reference to an attribute: pass it as a node's attribute, or use it as an operand."""
        expect(name, str, "An attribute's name is a string")
        if name not in self._attrs:
            raise GraphError(
                f"Function {self._name!r} has no attribute {name!r}.{suggest(name, self._attrs)}"
            )
        default = self._attrs[name]
        return AttrRef(name, AttrKind.UNDEFINED if default is None else kind_of(default))

    def __call__(
        self, *inputs: Any, name: str = "", outputs: int | None = None, **attributes: Any
    ) -> Any:
        """Register the function with its inputs' graph and call it there, as `g.op` would."""
        check_call(self._name, name, outputs)
        anchor = next((value for value in inputs if isinstance(value, Outlet)), None)
        if anchor is None:
            raise GraphError(
                f"Function {self._name!r} needs an outlet among its inputs to know its graph. "
                "Otherwise use model.add_function and g.op."
            )
        tree = anchor.graph._tree
        with Atomic(tree, self._tree):
            is_new = self._tree.host is None and not self._states_opset
            if is_new and tree.find_schema(ONNX_DOMAIN, "CastLike") is None:
                self._specialize(inputs)
            imports.add_function(tree, self)
            results = builder_for(anchor, inputs)._add(
                self._name, inputs, attributes, outputs, self._domain, name, self._overload
            )
        return as_result(results, outputs)

    def _specialize(self, arguments: Sequence[Any]) -> None:
        """Fix the dtypes to those of the first call, for an opset that has no CastLike."""
        casts = self.find(op="CastLike", subgraphs=True)
        for formal, given in zip(self._inputs, arguments if casts else (), strict=False):
            if formal._declared is None and isinstance(given, Outlet) and given.dtype is not None:
                mutations.set_declared(formal, TensorType(given.dtype))
        for node in casts:
            source, like = node.inputs
            if like.dtype is not None:
                mutations.set_operator(node, "Cast", ONNX_DOMAIN)
                mutations.set_inputs(node, [source])
                mutations.set_attributes(node, {"to": dtype_code(like.dtype)})

    def _with_defaults(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {**self._attrs, **given}

    def _arguments(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """A call's attributes in stored form."""
        return {
            name: as_attribute(name, value, self._attribute_kind(name))
            for name, value in given.items()
            if value is not None
        }

    def _attribute_kind(self, name: str) -> AttrKind:
        """The kind of an attribute, from its default or else from how the body uses it."""
        if self._attrs.get(name) is not None:
            return kind_of(self._attrs[name])
        values = (value for node in self._tree.labels.values() for value in node._attrs.values())
        kinds = (
            value.kind for value in values if isinstance(value, AttrRef) and value.name == name
        )
        return next(filter(None, kinds), AttrKind.UNDEFINED)

    def _blank(self) -> Self:
        twin = type(self)(self._name, self._domain, self._attrs, overload=self._overload)
        twin._states_opset, twin._convert = self._states_opset, self._convert
        return twin

    @property
    def _accepts_initializers(self) -> bool:
        return False

    def _attribute_names(self) -> Collection[str]:
        return self._attrs


def _without_names(type_: ValueType | None) -> ValueType | None:
    """A function's named dimensions would mean other sizes in each model that calls it."""
    if type_ is None or not (shape := shape_of(type_)):
        return type_
    return with_shape(type_, tuple(dim if isinstance(dim, int) else None for dim in shape))
