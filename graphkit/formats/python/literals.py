"""Writes numbers, arrays and types as Python expressions that give them back bit for bit."""

from __future__ import annotations

import base64
import contextlib
import math
from collections.abc import Sequence
from pathlib import Path

import attrs
import numpy as np

from graphkit.errors import GraphError
from graphkit.formats.external.staging import write_whole
from graphkit.formats.python import syntax
from graphkit.formats.python.syntax import Code, Group, Identifiers, around, call, list_of, quote
from graphkit.types import (
    STRING,
    Array,
    DType,
    SparseTensor,
    Tensor,
    ValueType,
    is_float,
    parse_type,
)

MAX_SPELLED_ELEMENTS = 64


class Literals:
    """Spells out small arrays, and sets large ones aside in `weights`."""

    def __init__(self) -> None:
        self.weights: dict[str, Array] = {}
        self.imports: set[str] = set()
        self._keys = Identifiers(["file", "allow_pickle"])  # np.savez takes these for itself

    def tensor(self, tensor: Tensor | SparseTensor, name: str) -> Code:
        """A dense or sparse tensor. `name` suggests its key among the weights."""
        if isinstance(tensor, Tensor):
            return self.array(tensor.numpy(), name)
        values = self.array(tensor.values, f"{name}_values")
        indices = self.array(tensor.indices, f"{name}_indices")
        return call("gk.SparseTensor", values, indices, _shape(tensor.shape))

    def array(self, array: Array, name: str) -> Code:
        """An array of any dtype."""
        dtype = self.dtype(array.dtype)
        if array.size == 0:
            return call("np.zeros", _shape(array.shape), dtype)
        if array.dtype == STRING:
            return call("np.array", _nested([quote(x) for x in array.flat], array.shape), dtype)
        is_large = array.size > MAX_SPELLED_ELEMENTS
        if not is_large and (texts := _exact_texts(array)):
            return call("np.array", _nested(texts, array.shape, is_numbers=True), dtype)
        if is_large and _is_uniform(array) and (texts := _exact_texts(array.flat[:1])):
            return call("np.full", _shape(array.shape), texts[0], dtype)
        if not is_large:
            bits = _bits(array)
            words = Group("[", [hex(word) for word in bits.tolist()], "]", is_numbers=True)
            stored = call("np.array", words, self.dtype(bits.dtype))
            return around("", stored, f".view({dtype}).reshape({_shape(array.shape)})")
        key = self._keys.like(name, "weight")
        # An .npy file can describe only numpy's own dtypes.
        is_native = _is_native(array.dtype)
        self.weights[key] = array if is_native else _bits(array).reshape(array.shape)
        return f"weights[{quote(key)}]" + ("" if is_native else f".view({dtype})")

    def dtype(self, dtype: DType) -> str:
        """An element type."""
        if dtype == STRING:
            return "object"
        if _is_native(dtype):
            return f"np.{dtype.name}"
        self.imports.add("import ml_dtypes")
        return f"ml_dtypes.{dtype.name}"

    def type(self, type_: ValueType) -> Code:
        """A value type: as text, unless the text would read back as something else."""
        with contextlib.suppress(GraphError):
            if parse_type(str(type_)) == type_:
                return quote(str(type_))
        return call(
            f"gk.{type(type_).__name__}", *map(self._field, attrs.astuple(type_, recurse=False))
        )

    def type_object(self, type_: ValueType) -> Code:
        """A value type, where text will not do."""
        code = self.type(type_)
        return call("gk.parse_type", code) if isinstance(code, str) else code

    def _field(self, field: ValueType | DType | str | Sequence[int | str | None] | None) -> Code:
        if isinstance(field, ValueType):
            return self.type_object(field)
        if isinstance(field, np.dtype):
            return call("np.dtype", self.dtype(field))
        return (
            quote(field) if isinstance(field, str) else "None" if field is None else _shape(field)
        )

    def embedded_weights(self) -> Code:
        """The weights as a dictionary of calls of `decode(dtype, shape, *base64_lines)`."""
        entries: dict[str, Code] = {}
        step = syntax.WIDTH - 16
        for key, array in self.weights.items():
            data = array.astype(array.dtype.newbyteorder("<")).tobytes()
            text = base64.b64encode(data).decode()
            lines = (f'"{text[start : start + step]}"' for start in range(0, len(text), step))
            entries[key] = call(
                "decode", quote(f"<{array.dtype.str[1:]}"), _shape(array.shape), *lines
            )
        return syntax.dict_of(entries)

    def save_weights(self, path: Path) -> None:
        """Write the weights as an .npz file, replacing any old one whole."""
        write_whole(path.absolute(), lambda file: np.savez(file, **self.weights))  # type: ignore[arg-type]


def float_literal(number: float) -> str:
    """A float attribute. One that came from a file is a float32, and is short when written so."""
    double = np.array(number)
    if not _exact_texts(double):
        return f"np.uint64({_bits(double).item():#x}).view(np.float64)"
    with np.errstate(over="ignore"):
        single = np.float32(number)
    plain, short = _float_text(number), f"np.float32({single!s})"
    is_long = len(plain) > len(str(single)) + 2 and math.isfinite(number)
    return short if is_long and float(np.float32(float(str(single)))) == number else plain


def _exact_texts(array: Array) -> list[str] | None:
    """The elements as literals, or None if they would lose bits, such as a NaN's payload."""
    flat = array.reshape(-1)
    numbers: Sequence[complex]
    with np.errstate(all="ignore"):
        if flat.dtype.kind == "c":
            parts = [(_shortest(x.real), _shortest(x.imag)) for x in flat]
            numbers = [complex(*pair) for pair in parts]
            texts = [f"complex({_float_text(real)}, {_float_text(imag)})" for real, imag in parts]
        elif is_float(flat.dtype):
            numbers = floats = [_shortest(x) for x in flat]
            texts = [_float_text(number) for number in floats]
        else:
            numbers = flat.tolist()
            texts = [str(number) for number in numbers]
        return texts if np.array(numbers, flat.dtype).tobytes() == flat.tobytes() else None


def _shortest(element: np.generic) -> float:
    """The Python float with the fewest digits that rounds to an element."""
    return float(str(element))


def _float_text(number: float) -> str:
    return repr(number).replace("inf", "np.inf").replace("nan", "np.nan")


def _bits(array: Array) -> Array:
    return np.ascontiguousarray(array).reshape(-1).view(f"u{min(array.dtype.itemsize, 8)}")


def _is_uniform(array: Array) -> bool:
    elements = _bits(array).reshape(array.size, -1)
    return bool((elements[-1] == elements[0]).all() and (elements == elements[0]).all())


def _is_native(dtype: DType) -> bool:
    return dtype.type.__module__ == "numpy"


def _shape(dims: Sequence[int | str | None]) -> str:
    texts = [quote(dim) if isinstance(dim, str) else str(dim) for dim in dims]
    return f"({', '.join(texts)}{',' if len(texts) == 1 else ''})"


def _nested(texts: Sequence[str], shape: Sequence[int], is_numbers: bool = False) -> Code:
    """Flat elements as nested lists."""
    items: Sequence[Code] = texts
    for depth, size in enumerate(reversed(shape)):
        rows = [items[start : start + size] for start in range(0, len(items), size)]
        items = [list_of(row) if depth else Group("[", row, "]", is_numbers) for row in rows]
    return items[0]
