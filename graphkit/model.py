"""`Model`: a module with its verbs, each one call downward."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import IO, Any, Self, TypeAlias

import onnx

from graphkit import edit, formats, passes
from graphkit.ir import Module
from graphkit.runtime import ProviderList, SessionOptions
from graphkit.schema import Registry
from graphkit.session import Session, Source

Destination: TypeAlias = str | os.PathLike[str] | IO[bytes]


class Model(Module):
    """A main graph with its opsets, functions and metadata."""

    __slots__ = ()

    @property
    def ir_version(self) -> int:
        """The IR version that saving would write."""
        return formats.ir_version_of(self)

    @ir_version.setter
    def ir_version(self, version: int) -> None:
        self._assign("_ir_version", version)

    def check(self, strict: bool = False, portable: bool = False) -> Self:
        """Resolve names, sort the nodes, and raise GraphError for the first fault.

        A declared shape that conflicts with the inferred one warns, or raises if `strict`.
        `portable` adds the rules of `onnx.checker`.
        """
        super().check(strict)
        if portable:
            formats.check_portable(self)
        return self

    # Files

    def save(
        self, path: Destination, external_data: bool | str | None = None, check: bool = True
    ) -> None:
        """Write the model in the format that the suffix names, replacing any old file whole.

        `external_data` puts weights in a separate file, which it may name; by default that is
        done for a model that came that way or is over 2 GB.
        """
        if check:
            self.check()
        formats.save_module(self, path, external_data)

    def to_proto(self) -> onnx.ModelProto:
        """A new `onnx.ModelProto` of the model."""
        return formats.module_to_proto(self)

    def to_text(self) -> str:
        """The model in ONNX text syntax."""
        return formats.module_to_text(self)

    # Running

    def into_session(
        self,
        options: SessionOptions | None = None,
        providers: ProviderList | None = None,
        registry: Registry | None = None,
    ) -> Session:
        """A session of the model as it is now, with no serialisation."""
        return Session(self, options, providers, registry)

    # Editing

    def rewrite(
        self,
        pattern: Callable[..., Any],
        replacement: Callable[..., Any],
        where: Callable[..., Any] | None = None,
    ) -> int:
        """Replace each match of `pattern`, both being builder code, and return how many."""
        return edit.rewrite(self, pattern, replacement, where)

    def inline_functions(self) -> Self:
        """Replace every call of a local function with its body."""
        passes.inline_functions(self)
        return self


def load(source: Source, registry: Registry | None = None) -> Model:
    """Read a model from a path, bytes, a binary file or a ModelProto, without judging its graph."""
    return _as_model(formats.load_module(source, registry))


def parse(text: str, registry: Registry | None = None) -> Model:
    """Read a model written in ONNX text syntax."""
    return _as_model(formats.parse_module(text, registry))


def _as_model(module: Module) -> Model:
    return Model._around(module.graph, module)
