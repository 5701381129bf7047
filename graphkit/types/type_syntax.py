"""Reads a type written in ONNX text syntax."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import NoReturn, TypeAlias

from graphkit.errors import GraphError, suggest
from graphkit.types.dims import Dim, canonical
from graphkit.types.dtypes import DTYPES_BY_NAME, DType, DTypeLike, as_dtype, is_integer
from graphkit.types.value_types import (
    MapType,
    OpaqueType,
    OptionalType,
    SequenceType,
    Shape,
    SparseTensorType,
    TensorType,
    ValueType,
    tensor_type,
)

TypeLike: TypeAlias = ValueType | str | DTypeLike

_TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|#[^\n]*|[\w.]+|\S', re.DOTALL)
_MAX_NESTING = 32
_CONTAINERS = ("seq", "optional", "map", "sparse_tensor", "opaque")


@lru_cache(maxsize=1024)
def parse_type(text: str) -> ValueType:
    """Read a type such as `float[N,?,3]`, `float` (a scalar), `float[]` (any rank) or `seq(..)`."""
    reader = _TypeReader(text)
    parsed = reader.type(depth=0)
    if reader.peek():
        reader.fail("the end of the type")
    return parsed


def as_type(spec: TypeLike, shape: Iterable[Dim] | None = None) -> ValueType:
    """A type from text, from a type, or from a dtype and a shape (any rank if left out)."""
    if isinstance(spec, ValueType):
        if shape is not None:
            raise GraphError(f"Give either the type {spec} or a dtype and a shape, not both.")
        return spec
    if isinstance(spec, str) and shape is None:
        return parse_type(spec)
    return tensor_type(spec, shape)


class _TypeReader:
    def __init__(self, text: str) -> None:
        self.text = text
        matches = (match for match in _TOKEN.finditer(text) if match[0][0] != "#")
        self.tokens = [(match[0], match.start()) for match in matches]
        self.tokens.append(("", len(text)))
        self.position = 0

    def peek(self) -> str:
        return self.tokens[self.position][0]

    def take(self) -> str:
        token = self.peek()
        self.position += bool(token)
        return token

    def accept(self, token: str) -> bool:
        return self.peek() == token and bool(self.take())

    def expect(self, token: str) -> None:
        if not self.accept(token):
            self.fail(repr(token))

    def fail(self, expected: str, hint: str = "") -> NoReturn:
        token, offset = self.tokens[self.position]
        line = self.text.count("\n", 0, offset) + 1
        column = offset - self.text.rfind("\n", 0, offset)
        found = repr(token) if token else "nothing"
        raise GraphError(
            f"Cannot read the type {self.text[:200]!r}: at line {line}, column {column}, "
            f"expected {expected} but found {found}.{hint}"
        )

    def type(self, depth: int) -> ValueType:
        if depth > _MAX_NESTING:
            self.fail(f"at most {_MAX_NESTING} levels of nesting")
        if self.peek() not in _CONTAINERS:
            return TensorType(self.dtype(), self.shape())
        container = self.take()
        self.expect("(")
        parsed = self.contents(container, depth + 1)
        self.expect(")")
        return parsed

    def contents(self, container: str, depth: int) -> ValueType:
        if container == "seq":
            return SequenceType(self.type(depth))
        if container == "optional":
            return OptionalType(self.type(depth))
        if container == "sparse_tensor":
            return SparseTensorType(self.dtype(), self.shape())
        if container == "opaque":
            first = "" if self.peek() in ",)" else self.take()
            return OpaqueType(first, self.take()) if self.accept(",") else OpaqueType("", first)
        if self.peek() != "string" and not is_integer(DTYPES_BY_NAME.get(self.peek(), as_dtype(1))):
            self.fail("an integer or string key type")
        key = self.dtype()
        self.expect(",")
        return MapType(key, self.type(depth))

    def dtype(self) -> DType:
        name = {"float32": "float", "float64": "double"}.get(self.peek(), self.peek())
        if name not in DTYPES_BY_NAME:
            self.fail("an element type", suggest(name, [*DTYPES_BY_NAME, *_CONTAINERS]))
        self.take()
        return DTYPES_BY_NAME[name]

    def shape(self) -> Shape | None:
        if not self.accept("["):
            return ()
        if self.accept("]"):
            return None
        dims = [self.dim()]
        while self.accept(","):
            dims.append(self.dim())
        self.expect("]")
        return tuple(dims)

    def dim(self) -> Dim:
        token = self.peek()
        if self.accept("?"):
            return None
        if token.isascii() and token.isdigit() and len(token) < 20:
            return int(self.take())
        if token.isidentifier():
            return canonical(self.take())
        if len(token) > 1 and token.startswith('"'):
            return canonical(re.sub(r"\\(.)", r"\1", self.take()[1:-1], flags=re.DOTALL))
        self.fail("a size, a name or '?'")
