"""Reads a node's inputs and attributes in one form, whatever its opset or spelling."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from graphkit.ir.matching.terms import Slot
from graphkit.ops import OpSchema, plain_attribute
from graphkit.types import FLOAT32, INT64, Array, convert_literal

if TYPE_CHECKING:
    from graphkit.ir.node import Node
    from graphkit.ir.outlet import Outlet

COMMUTATIVE_OPS = frozenset(
    (
        "Add", "And", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Max", "Mean", "Min",
        "Mul", "Or", "Sum", "Xor",
    )
)  # fmt: skip
_BROADCASTING_OPS = COMMUTATIVE_OPS | frozenset(
    (
        "BitShift", "Div", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Mod", "PRelu",
        "Pow", "Sub", "Where",
    )
)  # fmt: skip

_FORMER_ATTRIBUTES: dict[str, dict[int, str]] = {
    "Clip": {1: "min", 2: "max"},
    "DFT": {2: "axis"},
    "Dropout": {1: "ratio", 2: "training_mode"},
    "Pad": {1: "pads", 2: "value", 3: "axes"},
    "Reduce": {1: "axes"},
    "Reshape": {1: "shape"},
    "Slice": {1: "starts", 2: "ends", 3: "axes", 4: "steps"},
    "Split": {1: "split"},
    "Squeeze": {1: "axes"},
    "TopK": {1: "k"},
    "Unsqueeze": {1: "axes"},
    "Upsample": {1: "scales"},
}
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_MEANING_CHANGED_AT = {
    **dict.fromkeys(_SOFTMAXES, 13),
    "GroupNormalization": 21,
    "Resize": 11,
    "RoiAlign": 16,
}
_FIXED_DEFAULTS: dict[tuple[str, Slot], Any] = {
    ("DFT", "axis"): -2,
    ("Dropout", "ratio"): 0.5,
    ("Dropout", "training_mode"): False,
    ("Pad", "value"): 0,
    ("Trilu", 1): 0,
}
_WINDOW_DEFAULTS: dict[Slot, list[int]] = {
    "dilations": [1],
    "output_padding": [0],
    "pads": [0, 0],
    "strides": [1],
}


def read_slots(node: Node, schema: OpSchema | None) -> dict[Slot, Any]:
    """The inputs, as outlets, and the attributes, as plain values, that a node sets."""
    names = _FORMER_ATTRIBUTES.get(_family(schema), {})
    empty_is_unset = _family(schema) in ("Reduce", "Resize")
    slots: dict[Slot, Any] = {
        names.get(index, index): value
        for index, value in enumerate(node._inputs)
        if value is not None and not (empty_is_unset and index and value.shape == (0,))
    }
    for name, value in node._attrs.items():
        if not name.startswith("__"):
            slots[name] = plain_attribute(value)
    return slots


def unset_value(node: Node, slot: Slot, *schemas: OpSchema | None) -> Any:
    """What leaving a slot unset would mean at a node, by the first of `schemas` that says."""
    for schema in schemas:
        if schema is not None and isinstance(slot, str) and slot in schema.defaults:
            return plain_attribute(schema.defaults[slot])
        if (_family(schema), slot) in _FIXED_DEFAULTS:
            return _FIXED_DEFAULTS[_family(schema), slot]
    if node.function is not None and isinstance(slot, str):
        return plain_attribute(node.function.attrs.get(slot))
    return _implied_value(node, slot) if _family(node.schema) else None


def has_old_meaning(schema: OpSchema | None) -> bool:
    """Whether later versions of an operator compute something else from the same slots."""
    return schema is not None and schema.since_version < _MEANING_CHANGED_AT.get(_family(schema), 0)


def means_the_same(node: Node, other: OpSchema) -> bool:
    """Whether a node computes what another version of its operator would."""
    if has_old_meaning(node.schema) == has_old_meaning(other):
        return True
    if other.name not in _SOFTMAXES:
        return False
    # Old versions work over all the axes from `axis` on.
    axis, shape = node.attrs.with_defaults()["axis"], _input_shape(node, 0)
    if shape is None or not isinstance(axis, int):
        return bool(axis == -1)
    return all(size == 1 for size in shape[axis:][1:])


def constant_of(value: Outlet) -> Outlet | None:
    """The constant that a value is. The builder wraps a function's literals in CastLike."""
    producer = value.producer
    if producer is not None and producer.is_op("CastLike"):
        value = producer.inputs[0]
    return None if value.tensor is None else value


def holds(node: Node, slot: Slot, found: Any, wanted: Any) -> bool:
    """Whether an attribute or array in a slot equals `wanted`, rounded to the dtype found."""
    if found is None or wanted is None:
        return found is wanted
    if not isinstance(found, np.ndarray | int | float | list | tuple):
        return type(found) is type(wanted) and bool(found == wanted)
    actual = as_array(found)
    try:
        expected = convert_literal(np.asarray(wanted).tolist(), actual.dtype)
    except (ValueError, TypeError, OverflowError):
        return False
    if slot in ("axis", "axes") and _family(node.schema):
        return _plain_axes(node, actual) == _plain_axes(node, expected)
    if isinstance(slot, str) or _broadcasts_alike(node, slot, actual, expected):
        actual, expected = actual.ravel(), expected.ravel()
    return same_elements(actual, expected)


def as_array(attribute: Any) -> Array:
    """An attribute as the array that it is in a file, where floats have 32 bits."""
    if isinstance(attribute, np.ndarray):
        return attribute
    array = np.array(attribute)
    if not array.size:
        return array.astype(INT64)
    if array.dtype.kind in "SU":
        return array.astype(object)
    return convert_literal(attribute, FLOAT32) if array.dtype.kind == "f" else array


def same_elements(first: Array, second: Array) -> bool:
    """Whether two arrays have one shape and equal elements, counting NaN as equal to NaN."""
    if first.shape != second.shape:
        return False
    return bool(np.all((first == second) | ((first != first) & (second != second))))


def _family(schema: OpSchema | None) -> str:
    if schema is None or not schema.is_standard:
        return ""
    return "Reduce" if schema.name.startswith("Reduce") else schema.name


def _input_shape(node: Node, index: int) -> tuple[Any, ...] | None:
    value = node.input(index)
    return None if value is None else value.shape


def _implied_value(node: Node, slot: Slot) -> Any:
    """The defaults that schemas give only in words."""
    schema, shape = node.schema, _input_shape(node, 0)
    family = _family(schema)
    if schema is not None and "kernel_shape" in schema.attributes:
        return _implied_window(node, slot)
    if family == "Split" and slot == "num_outputs":
        return len(node.outputs)
    if family == "Slice" and slot in ("axes", "steps"):
        count = _slice_count(node)
        return None if count is None else [1] * count if slot == "steps" else list(range(count))
    if shape is None:
        return None
    if family == "Transpose" and slot == "perm":
        return list(range(len(shape)))[::-1]
    if family in ("Reduce", "Pad") and slot == "axes":
        return [] if node.attrs.get("noop_with_empty_axes") else list(range(len(shape)))
    return None


def _implied_window(node: Node, slot: Slot) -> list[Any] | None:
    weights = _input_shape(node, 3 if node.op_type == "QLinearConv" else 1)
    kernel = node.attrs.get("kernel_shape", None if weights is None else weights[2:])
    if not isinstance(kernel, tuple):
        return None
    if slot == "kernel_shape":
        return list(kernel)
    return _WINDOW_DEFAULTS[slot] * len(kernel) if slot in _WINDOW_DEFAULTS else None


def _slice_count(node: Node) -> int | None:
    starts = node.attrs.get("starts")
    if isinstance(starts, tuple):
        return len(starts)
    shape = _input_shape(node, 1)
    return shape[0] if shape and isinstance(shape[0], int) else None


def _plain_axes(node: Node, axes: Array) -> list[int]:
    """Axes counted from the front if the rank is known, and sorted if their order is moot."""
    family = _family(node.schema)
    listed: list[int] = axes.ravel().tolist()
    shape = _input_shape(node, 0)
    if shape is not None:
        added = {"Unsqueeze": len(listed), "OneHot": 1}.get(family, 0)
        listed = [axis + len(shape) + added if axis < 0 else axis for axis in listed]
    return sorted(listed) if family in ("Reduce", "Squeeze", "Unsqueeze") else listed


def _broadcasts_alike(node: Node, position: int, actual: Array, expected: Array) -> bool:
    """Whether two constants differ at most in leading 1s that cannot change the result's rank."""
    if actual.shape == expected.shape or _family(node.schema) not in _BROADCASTING_OPS:
        return False
    rank = max(actual.ndim, expected.ndim)
    padded = [(1,) * (rank - array.ndim) + array.shape for array in (actual, expected)]
    others = [_input_shape(node, index) for index in range(len(node.inputs)) if index != position]
    return padded[0] == padded[1] and any(len(shape or ()) >= rank for shape in others)
