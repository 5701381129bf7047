"""Small integers that are equal exactly when the things that they stand for are."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.formats.binary.tensors import is_unread, loaded_reference
from graphkit.ir import Node, Outlet
from graphkit.ops import AttrRef, Body
from graphkit.types import STRING, Array, SparseTensor, Tensor


@attrs.define
class Signatures:
    """Numbers tensors, attributes and operations by content. Share one between two models."""

    _numbers: dict[Hashable, int] = attrs.Factory(dict)
    _tensors: dict[Tensor | SparseTensor, int] = attrs.Factory(dict)

    def of(self, *parts: Hashable) -> int:
        """The number of some hashable parts."""
        return self._numbers.setdefault(parts, len(self._numbers))

    def tensor(self, tensor: Tensor | SparseTensor) -> int:
        """The number of a tensor's type and contents."""
        if tensor not in self._tensors:
            self._tensors[tensor] = self.of(tensor.type, _contents(tensor))
        return self._tensors[tensor]

    def attribute(self, value: Any) -> int:
        """The number of an attribute's value. All graphs count as the same."""
        if isinstance(value, Tensor | SparseTensor):
            return self.tensor(value)
        if isinstance(value, tuple):
            return self.of("list", *map(self.attribute, value))
        if isinstance(value, float):
            # A file holds a float32, and a NaN is to equal itself.
            with np.errstate(over="ignore"):
                return self.of("float", np.float32(value).tobytes())
        if isinstance(value, AttrRef):
            return self.of("reference", value.name)
        return self.of("graph") if isinstance(value, Body) else self.of("plain", value)

    def operation(self, node: Node) -> int:
        """The number of a node's operator and attributes."""
        attributes = sorted((name, self.attribute(v)) for name, v in attributes_of(node).items())
        return self.of(*operator_of(node), *attributes)


def pair_by_name(before: Sequence[Outlet], after: Sequence[Outlet]) -> dict[Outlet, Outlet]:
    """Pair two interfaces by name, and the rest by position if as many are left on each side."""
    by_name = {value.name: value for value in after}
    pairs = {value: by_name[value.name] for value in before if value.name in by_name}
    taken = {*pairs, *pairs.values()}
    old, new = (
        [v for v in values if v not in taken and not (v.is_input and v.initializer is not None)]
        for values in (before, after)
    )
    return pairs | dict(zip(old, new, strict=True)) if len(old) == len(new) else pairs


def operator_of(node: Node) -> tuple[str, str, str]:
    """What a node calls."""
    return node.domain, node.op_type, node.overload


def attributes_of(node: Node) -> Mapping[str, Any]:
    """A node's stored attributes, with the defaults of those that are unset."""
    schema = node.schema
    return {**schema.defaults, **node.attrs.stored} if schema else node.attrs.stored


def _contents(tensor: Tensor | SparseTensor) -> Hashable:
    if isinstance(tensor, SparseTensor):
        return _digest(tensor.values), _digest(tensor.indices)
    if is_unread(tensor):
        return frozenset(loaded_reference(tensor).items())
    return _digest(tensor.numpy())


def _digest(array: Array) -> Hashable:
    if array.dtype == STRING:
        return tuple(item.encode() if isinstance(item, str) else item for item in array.flat)
    return hashlib.sha256(np.ascontiguousarray(array).reshape(-1).view(np.uint8).data).digest()
