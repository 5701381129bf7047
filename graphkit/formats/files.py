"""Loads and saves models."""

from __future__ import annotations

from typing import Any

import onnx

from graphkit.errors import GraphError
from graphkit.formats.reader import module_from_proto
from graphkit.formats.writer import module_to_proto
from graphkit.ir import Module
from graphkit.schema import Registry


def load_module(source: Any, registry: Registry | None = None) -> Module:
    """Read a model from a path, bytes, a binary file or a ModelProto."""
    if isinstance(source, bytes):
        source = onnx.load_from_string(source)
    proto = source if isinstance(source, onnx.ModelProto) else onnx.load(source)
    return module_from_proto(proto, registry)


def parse_module(text: str, registry: Registry | None = None) -> Module:
    """Read a model in ONNX text syntax."""
    return module_from_proto(onnx.parser.parse_model(text), registry)


def save_module(module: Module, path: Any, external_data: bool | str | None = None) -> None:
    """Write a model to a path or a binary file."""
    onnx.save(module_to_proto(module), path, save_as_external_data=bool(external_data))


def module_to_text(module: Module) -> str:
    """A model in ONNX text syntax."""
    return onnx.printer.to_text(module_to_proto(module))


def check_portable(module: Module) -> None:
    """Raise GraphError unless onnx's own checker accepts the model."""
    try:
        onnx.checker.check_model(module_to_proto(module), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise GraphError(f"onnx's checker refuses the model: {error}") from None
