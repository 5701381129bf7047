"""Attribute values: their kinds, and how Python values become them."""

from __future__ import annotations

import enum
import numbers
from collections.abc import Callable, Iterable
from typing import Any, Self

import attrs
import numpy as np
from onnx import TensorProto

from graphkit.errors import GraphError
from graphkit.types import SparseTensor, Tensor, ValueType, as_dtype, dtype_code, parse_type


class AttrKind(enum.IntEnum):
    """ONNX's `AttributeProto.AttributeType`."""

    UNDEFINED = 0
    FLOAT = 1
    INT = 2
    STRING = 3
    TENSOR = 4
    GRAPH = 5
    FLOATS = 6
    INTS = 7
    STRINGS = 8
    TENSORS = 9
    GRAPHS = 10
    SPARSE_TENSOR = 11
    SPARSE_TENSORS = 12
    TYPE_PROTO = 13
    TYPE_PROTOS = 14


LIST_KINDS = {
    kind: AttrKind[kind.name + "S"] for kind in AttrKind if kind.name + "S" in AttrKind.__members__
}
ITEM_KINDS = {many: one for one, many in LIST_KINDS.items()}


class Body:
    """The base of whatever a graph attribute holds."""

    __slots__ = ()


@attrs.frozen
class AttrRef:
    """Inside a function, stands for the value of one of the function's attributes."""

    name: str
    kind: AttrKind = AttrKind.UNDEFINED


class AttrList(tuple[Any, ...]):
    """A list attribute: immutable, equal to a list of its items, and typed even when empty."""

    kind: AttrKind

    def __new__(cls, items: Iterable[Any] = (), kind: AttrKind = AttrKind.INTS) -> Self:
        self = super().__new__(cls, items)
        self.kind = kind
        return self

    def __eq__(self, other: object) -> bool:
        return tuple.__eq__(self, tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        return repr(list(self))


_SCALAR_KINDS: tuple[tuple[type | tuple[type, ...], AttrKind], ...] = (
    ((numbers.Integral, np.bool_), AttrKind.INT),
    (numbers.Real, AttrKind.FLOAT),
    ((str, bytes), AttrKind.STRING),
    ((Tensor, np.ndarray, np.generic, TensorProto), AttrKind.TENSOR),
    (Body, AttrKind.GRAPH),
    (SparseTensor, AttrKind.SPARSE_TENSOR),
    (ValueType, AttrKind.TYPE_PROTO),
    ((np.dtype, type), AttrKind.INT),
)
_NUMERIC_KINDS = (AttrKind.INT, AttrKind.FLOAT, AttrKind.INTS, AttrKind.FLOATS)
_COMMON_KINDS = {
    int: AttrKind.INT,
    float: AttrKind.FLOAT,
    str: AttrKind.STRING,
    Tensor: AttrKind.TENSOR,
}


def kind_of(value: object) -> AttrKind:
    """The kind that a value has, or would take with no schema to go by."""
    if type(value) in _COMMON_KINDS:
        return _COMMON_KINDS[type(value)]
    if isinstance(value, (AttrList, AttrRef)):
        return value.kind
    if isinstance(value, list | tuple | range):
        if any(isinstance(item, list | tuple) for item in value):
            return AttrKind.UNDEFINED
        kinds = {kind_of(item) for item in value} or {AttrKind.INT}
        if kinds == {AttrKind.INT, AttrKind.FLOAT}:
            return AttrKind.FLOATS
        return (
            LIST_KINDS.get(kinds.pop(), AttrKind.UNDEFINED)
            if len(kinds) == 1
            else AttrKind.UNDEFINED
        )
    return next((kind for cls, kind in _SCALAR_KINDS if isinstance(value, cls)), AttrKind.UNDEFINED)


def as_attribute(name: str, value: Any, kind: AttrKind = AttrKind.UNDEFINED) -> Any:
    """A user's value in the form in which nodes keep it, of the given kind if there is one."""
    if isinstance(value, AttrRef):
        return value if value.kind or not kind else AttrRef(value.name, kind)
    kind = kind or kind_of(value)
    if not kind:
        raise GraphError(f"attribute {name!r} cannot hold {_brief(value)}.")
    if kind == AttrKind.INT and isinstance(value, str) and name.endswith(("to", "type")):
        value = as_dtype(value)
    if kind in _NUMERIC_KINDS and isinstance(array := getattr(value, "value", value), np.ndarray):
        # A constant that a pattern matched is often what its replacement's attribute needs.
        value = array.item() if array.size == 1 and kind not in ITEM_KINDS else array.tolist()
    try:
        if kind not in ITEM_KINDS:
            return _CONVERTERS[kind](value)
        if isinstance(value, str | bytes):
            raise TypeError
        return AttrList(map(_CONVERTERS[ITEM_KINDS[kind]], value), kind)
    except (TypeError, ValueError, OverflowError):
        raise GraphError(
            f"attribute {name!r} takes {describe_kind(kind)}, not {_brief(value)}."
        ) from None


def plain_attribute(value: Any) -> Any:
    """A stored attribute as users and kernels see it, with tensors as read-only arrays."""
    if isinstance(value, Tensor):
        return value.numpy()
    if isinstance(value, AttrList) and value.kind == AttrKind.TENSORS:
        return AttrList((item.numpy() for item in value), value.kind)
    return value


def describe_kind(kind: AttrKind) -> str:
    """A kind's name for messages."""
    noun = ITEM_KINDS.get(kind, kind).name.lower().replace("_proto", "").replace("_", " ")
    if kind in ITEM_KINDS:
        return f"a list of {noun}s"
    return f"an {noun}" if noun[0] in "iu" else f"a {noun}"


def _brief(value: object) -> str:
    text = repr(value)
    return text if len(text) <= 60 else f"this {type(value).__name__}"


def _as_int(value: Any) -> int:
    if type(value) is not int:
        if isinstance(value, np.dtype | type):
            return dtype_code(as_dtype(value))
        if not isinstance(value, numbers.Integral | np.bool_):
            raise TypeError
        value = int(value)
    if not -(2**63) <= value < 2**63:
        raise OverflowError
    return int(value)


def _as_float(value: Any) -> float:
    if not isinstance(value, numbers.Real):
        raise TypeError
    return float(value)


def _as_string(value: Any) -> str | bytes:
    if isinstance(value, str):
        return str(value)
    if not isinstance(value, bytes):
        raise TypeError
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


def _as_tensor(value: Any) -> Tensor:
    if isinstance(value, Tensor):
        return value
    tensor = Tensor.copy_of(value)
    if (
        tensor.dtype == np.float64
        and isinstance(value, float | list | tuple)
        and not isinstance(value, np.generic)
    ):
        return Tensor.wrap(tensor.numpy().astype(np.float32))
    return tensor


def _as_type(value: Any) -> Any:
    return parse_type(value) if isinstance(value, str) else _instance_of(ValueType)(value)


def _instance_of(cls: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if not isinstance(value, cls):
            raise TypeError
        return value

    return check


_CONVERTERS: dict[AttrKind, Callable[[Any], Any]] = {
    AttrKind.INT: _as_int,
    AttrKind.FLOAT: _as_float,
    AttrKind.STRING: _as_string,
    AttrKind.TENSOR: _as_tensor,
    AttrKind.GRAPH: _instance_of(Body),
    AttrKind.SPARSE_TENSOR: _instance_of(SparseTensor),
    AttrKind.TYPE_PROTO: _as_type,
}
