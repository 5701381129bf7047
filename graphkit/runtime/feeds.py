"""Checks a run's inputs against the model's types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np

from graphkit.errors import FeedError, GraphError
from graphkit.ir.doors.looking import is_literal
from graphkit.providers.base import DeviceArray, Value, to_host
from graphkit.types import (
    STRING,
    Array,
    DType,
    MapType,
    OptionalType,
    SequenceType,
    SparseTensor,
    SparseTensorType,
    TensorType,
    ValueType,
    as_dtype,
    convert_literal,
    dims,
    shapes_conflict,
)

Feeds: TypeAlias = Mapping[str, Any] | Sequence[Any] | Array | DeviceArray


class FeedChecker:
    """Converts the feeds of one run, and remembers the size that each named dimension has."""

    def __init__(self) -> None:
        self._sizes: dict[str, tuple[int, str]] = {}
        self._expressions: list[str] = []
        self._agreed: set[tuple[object, ...]] = set()

    def check(self, name: str, type_: ValueType | None, value: Any, agree: bool = True) -> Value:
        """The value as kernels want it; FeedError if it is not of the input's type."""
        if isinstance(type_, TensorType):
            tensor = _as_tensor(name, type_, value)
            self._check_tensor(name, type_, tensor.dtype, tensor.shape, agree)
            return tensor
        if type_ is None:
            is_container = (
                value is None or isinstance(value, dict | SparseTensor) or _is_sequence(value)
            )
            return value if is_container else _as_tensor(name, None, value)
        if isinstance(type_, OptionalType):
            return None if value is None else to_host(self.check(name, type_.element, value))
        if isinstance(type_, SequenceType):
            _require(name, type_, value, list | tuple, "a list")
            # The tensors of a sequence may differ along a named dimension.
            return [
                to_host(self.check(f"{name}[{i}]", type_.element, x, False))
                for i, x in enumerate(value)
            ]
        if isinstance(type_, MapType):
            _require(name, type_, value, Mapping, "a dict")
            keys = _as_tensor(f"{name} (a key)", TensorType(type_.key), list(value)).tolist()
            entries = (
                self.check(f"{name}[{k!r}]", type_.element, x, False) for k, x in value.items()
            )
            return {
                k: x.item() if getattr(x, "shape", None) == () else x
                for k, x in zip(keys, entries, strict=True)
            }
        if isinstance(type_, SparseTensorType):
            _require(name, type_, value, SparseTensor, "a gk.SparseTensor")
            self._check_tensor(name, type_, value.dtype, value.shape, agree)
        return value

    def _check_tensor(
        self,
        name: str,
        type_: TensorType | SparseTensorType,
        dtype: DType,
        shape: tuple[int, ...],
        agree: bool,
    ) -> None:
        if dtype != type_.dtype:
            raise FeedError(
                f"Input {name!r} must have dtype {type_.dtype} ({type_}), but has dtype {dtype}. "
                f"Convert it with .astype({type_.dtype.name!r})."
            )
        # A decoder is fed a cache of the same shape for each layer.
        if type_.shape is None or type_.shape == shape or (type_.shape, shape) in self._agreed:
            return
        if shapes_conflict(type_.shape, shape):
            raise FeedError(
                f"Input {name!r} must be {type_}, "
                f"but is {TensorType(dtype, shape)}, of shape {shape}."
            )
        for index, dim in enumerate(type_.shape):
            if agree and isinstance(dim, str) and (names := dims.names(dim)):
                size = shape[index]
                if dim not in self._sizes and _is_binding_expression(dim, names):
                    self._expressions.append(dim)
                known, source = self._sizes.setdefault(dim, (size, name))
                if known != size:
                    raise FeedError(
                        f"Input {name!r} ({type_}) has {dim} = {size}, "
                        f"but input {source!r} has {dim} = {known}."
                    )
        if self._expressions:
            self._check_expressions()
        if agree:
            self._agreed.add((type_.shape, shape))

    def _check_expressions(self) -> None:
        """Check each dimension such as "P + S", once the feeds so far give sizes to its names."""
        sizes = {dim: size for dim, (size, _) in self._sizes.items()}
        for dim in self._expressions:
            size, source = self._sizes[dim]
            if (wanted := dims.evaluate(dim, sizes)) not in (None, size):
                parts = " and ".join(f"{name} = {sizes[name]}" for name in dims.names(dim))
                raise FeedError(
                    f"Input {source!r} has {dim} = {size}, but with {parts} that is {wanted}."
                )


def _is_binding_expression(dim: str, names: tuple[str, ...]) -> bool:
    # Exporters trace one step of a decoder, and write "past + 1" where any number may be added.
    return dim != names[0] and dim != dims.add(names[0], 1)


def _as_tensor(name: str, type_: TensorType | None, value: Any) -> Value:
    is_ready = type(value) is np.ndarray and type_ and value.dtype == type_.dtype != STRING
    if is_ready or isinstance(value, DeviceArray):
        return value
    expected = type_ or "a tensor"
    if not is_literal(value) and not hasattr(value, "__array__"):
        raise FeedError(
            f"Input {name!r} must be {expected}, as an array, but is {type(value).__name__}."
        )
    try:
        if type_ is not None and is_literal(value):
            array = convert_literal(value, type_.dtype)
        else:
            array = np.asarray(value)
            array = array.astype(as_dtype(array.dtype), copy=False)
        return _as_strings(array) if array.dtype == STRING else array
    except (ValueError, TypeError, OverflowError, GraphError) as error:
        raise FeedError(f"Input {name!r} must be {expected}, but {error}.") from None


def _as_strings(array: Array) -> Array:
    if all(type(item) is str for item in array.flat):
        return array
    texts = [item.decode() if isinstance(item, bytes) else item for item in array.flat]
    if not all(isinstance(text, str) for text in texts):
        raise ValueError("it is an object array that holds more than strings")
    return np.array(list(map(str, texts)), STRING).reshape(array.shape)


def _is_sequence(value: object) -> bool:
    return isinstance(value, list) and all(isinstance(item, np.ndarray | dict) for item in value)


def _require(name: str, type_: ValueType, value: object, kind: Any, wording: str) -> None:
    if not isinstance(value, kind):
        raise FeedError(
            f"Input {name!r} must be {type_}, as {wording}, but is {type(value).__name__}."
        )
