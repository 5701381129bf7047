"""Turns a model's float16 and bfloat16 into float32."""

from __future__ import annotations

from typing import Any

import attrs

from graphkit.edit.patch import Patch, needs_copy
from graphkit.edit.values import all_values
from graphkit.errors import GraphError, warn
from graphkit.ir import Function, Module, Node, Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.ops import AttrList, AttrRef
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.float16.convert import import_cast
from graphkit.passes.conversions.float16.precisions import TYPE_ATTRIBUTES
from graphkit.types import (
    FLOAT32,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensor,
    SparseTensorType,
    Tensor,
    TensorType,
    ValueType,
    as_dtype,
    dtype_code,
)

_HALVES = (as_dtype("float16"), as_dtype("bfloat16"))
_HALF_CODES = tuple(map(dtype_code, _HALVES))
_TYPE_NAMING = TYPE_ATTRIBUTES | {"precision", "softmax_precision", "stash_type", "to"}


def to_float32(module: Module, keep_io: bool = False) -> None:
    """Store and compute in float32 whatever is float16 or bfloat16, and drop the idle Casts.

    With `keep_io` the inputs and outputs keep their types. So do the operands of BitCast and of
    operators that are unknown or take no float32.
    """
    with module.edit():
        faulty, main = whole_model.settle(module), module.graph
        with whole_model.typed_functions(module):
            narrow = {v: v.type for v in all_values(module) if _is_narrow(v.type)}
            rigid = [node for node in module.all_nodes() if _is_rigid(node, narrow)]
        interface = [*main.inputs, *main.outputs] if keep_io else []
        fixed = {*interface, *(value for node in rigid for value in node.outputs)} & narrow.keys()
        _widen_attributes(module, set(rigid))
        for value in (v for v in all_values(module) if v not in fixed):
            _widen_value(value)
        casts = _Casts(narrow)
        for value in [each for each in narrow if each in fixed]:
            casts.widen_for_readers(value, is_produced_wide=value.producer not in (None, *rigid))
        for node in rigid:
            casts.narrow_for(node)
        import_cast(module)
        whole_model.trust_declarations(module)
        if fault := whole_model.first_new_fault(module, faulty):
            raise GraphError(f"Cannot convert to float32. {fault[1]}")
        _drop_idle_casts(module)
        if names := sorted({node.op_type for node in rigid if not node.is_op("BitCast")}):
            warn(f"These keep their types, being unknown or taking no float32: {', '.join(names)}.")


def _widened(item: Any) -> Any:
    """A type, tensor or attribute in float32; the same object if it holds nothing narrow."""
    if isinstance(item, TensorType | SparseTensorType) and item.dtype in _HALVES:
        return attrs.evolve(item, dtype=FLOAT32)
    if isinstance(item, SequenceType | OptionalType | MapType) and _is_narrow(item.element):
        return attrs.evolve(item, element=_widened(item.element))
    if isinstance(item, Tensor) and item.dtype in _HALVES:
        return Tensor.wrap(item.numpy().astype(FLOAT32))
    if isinstance(item, SparseTensor) and item.dtype in _HALVES:
        return SparseTensor(item.values.astype(FLOAT32), item.indices, item.shape)
    if isinstance(item, AttrList):
        members = list(map(_widened, item))
        is_same = all(new is old for new, old in zip(members, item, strict=True))
        return item if is_same else AttrList(members, item.kind)
    return item


def _is_narrow(type_: ValueType | None) -> bool:
    return _widened(type_) is not type_


def _is_rigid(node: Node, narrow: dict[Outlet, ValueType | None]) -> bool:
    """Whether a node has to go on reading and giving the types that it does."""
    schema = node.schema
    if node.function is not None or narrow.keys().isdisjoint((*node.inputs, *node.outputs)):
        return False
    if schema is None or node.is_op("BitCast"):
        return True
    formals = [(schema.input_at(i), v) for i, v in enumerate(node.inputs) if v in narrow]
    formals += [(schema.output_at(i), v) for i, v in enumerate(node.outputs) if v in narrow]
    return not all(formal.accepts(_widened(narrow[v]).signature) for formal, v in formals)


def _widen_value(value: Outlet) -> None:
    declared, tensor = editing.stated_type(value), value.initializer
    if _is_narrow(declared):
        unchecked.set_declared(value, _widened(declared))
    if (wide := _widened(tensor)) is not tensor:
        unchecked.set_initializer(value, wide)


def _widen_attributes(module: Module, rigid: set[Node]) -> None:
    """Widen tensors and types, and the codes of types, also where a call passes one down."""
    naming: dict[Function, set[str]] = {}

    def widened(attributes: dict[str, Any], names: set[str] | frozenset[str]) -> dict[str, Any]:
        return {
            name: dtype_code(FLOAT32) if name in names and item in _HALF_CODES else _widened(item)
            for name, item in attributes.items()
        }

    for root in [*reversed(whole_model.calls_by_function(module)), module.graph]:
        passed: set[str] = set()
        for node in root.all_nodes():
            if node in rigid or (node.schema is None and node.function is None):
                continue
            names = naming.get(node.function, set()) if node.function else _TYPE_NAMING
            old = dict(node.attrs.stored)
            passed |= {v.name for k, v in old.items() if k in names and isinstance(v, AttrRef)}
            if changes := {k: v for k, v in widened(old, names).items() if v is not old[k]}:
                editing.set_attributes(node, old | changes)
        if isinstance(root, Function):
            naming[root] = passed
            unchecked.set_defaults(root, widened(dict(root.attrs), passed))


@attrs.frozen
class _Casts:
    """Adds the casts around what keeps its narrow type."""

    narrow: dict[Outlet, ValueType | None]

    def widen_for_readers(self, value: Outlet, is_produced_wide: bool) -> None:
        """Have the nodes that read a value which stays narrow take it in float32."""
        readers, dtype = list(looking.uses(value)), self._dtype(value)
        if is_produced_wide and (node := value.producer):
            wide = Patch(node).follow("Cast", index=node.outputs.index(value), to=dtype)
        elif readers:
            wide = Patch.after(value).add("Cast", value, to=FLOAT32)
        for reader, index in readers:
            editing.set_input(reader, index, wide)
            editing.admit(reader, [wide])
            self.narrow[wide] = self.narrow[value]

    def narrow_for(self, node: Node) -> None:
        """Give a node the types that it had."""
        for index, value in enumerate(list(node.inputs)):
            if value in self.narrow:
                patch = Patch(node)
                patch.set_input(index, patch.add("Cast", value, to=self._dtype(value)))

    def _dtype(self, value: Outlet) -> DType:
        type_ = self.narrow[value]
        if not isinstance(type_, TensorType):
            raise GraphError(
                f"Cannot convert to float32. {value.name!r} has to stay {type_}, and Cast takes "
                "only tensors."
            )
        return type_.dtype


def _drop_idle_casts(module: Module) -> None:
    """Remove each Cast from float32 to float32."""
    with whole_model.typed_functions(module):
        idle = [
            node
            for node in module.all_nodes()
            if node.is_op("Cast", "CastLike")
            and node.inputs[0].dtype == node.outputs[0].dtype == FLOAT32
        ]
    for node in filter(editing.is_live, idle):
        source, result, patch = node.inputs[0], node.outputs[0], Patch(node)
        if not needs_copy(result, source):
            patch.replace([(result, source)])
        else:
            patch.become("Identity", source)
