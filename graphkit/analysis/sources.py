"""Takes a model in whichever form the user has it."""

from __future__ import annotations

import os
from typing import TypeAlias

import onnx

from graphkit.errors import GraphError
from graphkit.formats import ModelSource, load_module
from graphkit.ir import Function, Graph, Module

ModelLike: TypeAlias = Module | Graph | ModelSource

_LOADABLE = (str, os.PathLike, bytes, bytearray, memoryview, onnx.ModelProto)


def as_module(source: ModelLike, purpose: str) -> Module:
    """A model itself, one round a copy of a main graph, or one that is loaded."""
    if isinstance(source, Module):
        return source
    if isinstance(source, Graph):
        if source.parent is None and not isinstance(source, Function):
            return Module(source.copy())
    elif isinstance(source, _LOADABLE) or hasattr(source, "read"):
        return load_module(source)
    raise GraphError(
        f"{purpose} takes a model, its main graph, or what gk.load does, "
        f"not {type(source).__name__}."
    )
