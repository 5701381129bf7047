"""Reads a node's inputs and attributes in one form, whatever its opset or spelling."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from operator import attrgetter
from typing import Any, TypeAlias

import numpy as np

from graphkit.ir.matching.terms import Key, Literal, Step, Term
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.ops import Fact, OpSchema, Trait, constant_fact, has_trait, plain_attribute
from graphkit.types import (
    FLOAT32,
    INT64,
    Array,
    Shape,
    SparseTensor,
    Tensor,
    convert_literal,
    is_float,
)

Facts: TypeAlias = Callable[[Outlet], Fact]
"""What a search may take as known of each value."""
inferred: Facts = attrgetter("fact")

_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")
_FIXED_DEFAULTS: dict[tuple[str, Key], Any] = {
    ("DFT", "axis"): -2,
    ("Dropout", "ratio"): 0.5,
    ("Dropout", "training_mode"): False,
    ("Pad", "value"): 0,
    ("Trilu", 1): 0,
}
_WINDOW_DEFAULTS: dict[Key, list[int]] = {
    "dilations": [1],
    "output_padding": [0],
    "pads": [0, 0],
    "strides": [1],
}


def stated(value: Outlet) -> Fact:
    """A value's type, and its contents if it is a constant, which a function wraps in CastLike."""
    producer = value.producer
    is_wrapped = producer is not None and producer.is_op("CastLike")
    return Fact(value.type, (producer.inputs[0] if producer and is_wrapped else value).tensor)


def contents(fact: Fact, size: int | None = None) -> Array | None:
    """What a value holds, unless its size alone rules it out: weights are read lazily."""
    tensor = fact.tensor
    if tensor is None and fact.computed is None:
        return None
    if tensor is not None and size not in (None, math.prod(tensor.shape)):
        return None
    array = tensor.as_dense_tensor().numpy() if isinstance(tensor, SparseTensor) else fact.array
    return array if array is not None and size in (None, array.size) else None


class Operands:
    """The inputs and attributes of one node, and what they mean there."""

    def __init__(self, node: Node, facts: Facts = stated) -> None:
        self.node, self.schema, self.facts = node, node.schema, facts

    @property
    def _family(self) -> str:
        return _family(self.schema)

    def given(self) -> dict[Key, Any]:
        """The inputs, as outlets, and the attributes, as plain values, that the node sets."""
        given: dict[Key, Any] = {i: x for i, x in enumerate(self.node._inputs) if x is not None}
        if self.schema and (self.schema.became_inputs or self.schema.name == "Resize"):
            names = {index: name for name, index in self.schema.became_inputs.items()}
            may_be_empty = self._family in ("Reduce", "Resize")
            given = {
                names.get(index, index): value
                for index, value in enumerate(self.node._inputs)
                if value is not None and not (may_be_empty and index and self._length(index) == 0)
            }
        for name, value in self.node._attrs.items():
            if not name.startswith("__"):
                given[name] = plain_attribute(value)
        return given

    def unset(self, key: Key, *schemas: OpSchema | None) -> Any:
        """What leaving an operand unset would mean, by the first of `schemas` that says."""
        for schema in schemas:
            if schema is not None and isinstance(key, str) and key in schema.defaults:
                return plain_attribute(schema.defaults[key])
            if (_family(schema), key) in _FIXED_DEFAULTS:
                return _FIXED_DEFAULTS[_family(schema), key]
        if self.node.function is not None and isinstance(key, str):
            return plain_attribute(self.node.function.attrs.get(key))
        return self._implied(key) if self._family else None

    def wanted_by(self, step: Step, given: Mapping[Key, Any]) -> Mapping[Key, Term]:
        """A step's terms, and the defaults of what it leaves out where the node may differ."""
        keys = [*given]
        if self.schema is not step.schema and self.schema and step.schema:
            keys += [*self.schema.defaults, *step.schema.defaults]
        wanted = step.operands
        for key in keys:
            if key not in wanted and not (key == "noop_with_empty_axes" and self._length(1)):
                wanted = {**wanted, key: Literal(self.unset(key, step.schema, self.schema))}
        return wanted

    def means_the_same(self, other: OpSchema) -> bool:
        """Whether the node computes what another version of its operator would."""
        if self.schema and self.schema.traits is other.traits:
            return True
        if has_trait(self.schema, Trait.OLD_MEANING) == has_trait(other, Trait.OLD_MEANING):
            return True
        if other.name not in _SOFTMAXES:
            return False
        # Old versions work over all the axes from `axis` on.
        axis, shape = self.node._attrs.get("axis", self.unset("axis", self.schema)), self._shape(0)
        if shape is None or not isinstance(axis, int):
            return bool(axis == -1)
        return all(size == 1 for size in shape[axis:][1:])

    def holds(self, key: Key, found: Any, wanted: Any) -> bool:
        """Whether an attribute or array equals `wanted`, once rounded to the dtype found."""
        # Flags, axes and exponents are usually written just as the pattern has them.
        plain = list if key == "axes" else int
        if type(wanted) is plain and np.asarray(found).tolist() == wanted:
            return True
        if not isinstance(found, np.ndarray | int | float | list | tuple) or wanted is None:
            return type(found) is type(wanted) and bool(found == wanted)
        actual = as_array(found)
        # A tensor attribute's dtype is part of its meaning, unlike that of an input.
        is_filling = self._family == "ConstantOfShape" and key == "value"
        if is_filling and isinstance(wanted, np.ndarray) and wanted.dtype != actual.dtype:
            return False
        try:
            expected = convert_literal(np.asarray(wanted).tolist(), actual.dtype)
        except (ValueError, TypeError, OverflowError):
            return False
        if key in ("axis", "axes") and self._family:
            return self._plain_axes(actual) == self._plain_axes(expected)
        if isinstance(key, str) or self._broadcasts_alike(key, actual, expected):
            actual, expected = actual.ravel(), expected.ravel()
        return same_elements(actual, expected)

    def as_value(self, key: Key, attribute: Any) -> Outlet:
        """A constant in no graph, for an attribute or default that a pattern has as an input."""
        array, dtype = as_array(attribute), self.node.inputs[0].dtype
        if key in ("min", "max", "value") and dtype is not None and is_float(dtype):
            with np.errstate(over="ignore"):
                array = array.astype(dtype)
        value = Outlet(str(key))
        value._tensor = Tensor.copy_of(array.reshape(1) if key == "k" else array)
        value._fact = constant_fact(value._tensor)
        return value

    def as_python(self, key: Key, found: Any) -> Any:
        """A captured value in one form, whether the model has it as an attribute or an input."""
        if isinstance(found, tuple):
            return list(found)
        if not isinstance(found, np.ndarray) or key in self.node._attrs:
            return found
        if key == "k":
            return found.item()
        return found.tolist() if isinstance(key, str) or not found.ndim else found

    def _shape(self, index: int) -> Shape | None:
        value = self.node.input(index)
        return None if value is None else self.facts(value).shape

    def _length(self, index: int) -> int | None:
        shape = self._shape(index)
        return shape[0] if shape and isinstance(shape[0], int) else None

    def _implied(self, key: Key) -> Any:
        """The defaults that schemas give only in words."""
        attributes, family, shape = self.node.attrs, self._family, self._shape(0)
        if self.schema is not None and "kernel_shape" in self.schema.attributes:
            weights = self._shape(3 if family == "QLinearConv" else 1)
            kernel = attributes.get("kernel_shape", None if weights is None else weights[2:])
            if not isinstance(kernel, tuple):
                return None
            if key == "kernel_shape":
                return list(kernel)
            return _WINDOW_DEFAULTS[key] * len(kernel) if key in _WINDOW_DEFAULTS else None
        if family == "Split" and key == "num_outputs":
            return len(self.node.outputs)
        if family == "Slice" and key in ("axes", "steps"):
            starts = attributes.get("starts")
            count = len(starts) if isinstance(starts, tuple) else self._length(1)
            return None if count is None else [1] * count if key == "steps" else list(range(count))
        if shape is not None and family == "Transpose" and key == "perm":
            return list(range(len(shape)))[::-1]
        if shape is not None and family in ("Reduce", "Pad") and key == "axes":
            return [] if attributes.get("noop_with_empty_axes") else list(range(len(shape)))
        return None

    def _plain_axes(self, axes: Array) -> list[int]:
        """Axes counted from the front if the rank is known, and sorted if their order is moot."""
        listed: list[int] = axes.ravel().tolist()
        if (shape := self._shape(0)) is not None:
            added = {"Unsqueeze": len(listed), "OneHot": 1}.get(self._family, 0)
            listed = [axis + len(shape) + added if axis < 0 else axis for axis in listed]
        return sorted(listed) if self._family in ("Reduce", "Squeeze", "Unsqueeze") else listed

    def _broadcasts_alike(self, position: int, actual: Array, expected: Array) -> bool:
        """Whether two constants differ at most in leading 1s that cannot change the result."""
        if actual.shape == expected.shape or not has_trait(self.schema, Trait.BROADCASTS):
            return False
        rank = max(actual.ndim, expected.ndim)
        padded = [(1,) * (rank - array.ndim) + array.shape for array in (actual, expected)]
        others = [self._shape(i) for i in range(len(self.node.inputs)) if i != position]
        return padded[0] == padded[1] and any(len(shape or ()) >= rank for shape in others)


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
    return "Reduce" if Trait.REDUCES in schema.traits else schema.name
