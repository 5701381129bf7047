"""Loads a model as a script's options ask, and fits it to the feeds that ONNX Runtime takes."""

from __future__ import annotations

import os
from collections import Counter
from pathlib import Path

import onnx

from graphkit import passes
from graphkit.errors import LoadError
from graphkit.formats import ModelSource
from graphkit.model import Model, load
from graphkit.ort.errors import MissingFileError, OptionError
from graphkit.ort.options import GraphOptimizationLevel, SessionOptions
from graphkit.types import dims

_DATA_FOLDER = "session.model_external_initializers_file_folder_path"
_DATA_FILE = "session.optimized_model_external_initializers_file_name"
_UNSUPPORTED = {
    "ep.context_enable": ("0",),
    "optimization.enable_gelu_approximation": ("0",),
    "session.collect_node_memory_stats_to_file": ("",),
    "session.debug_layout_transformation": ("0",),
    "session.load_model_format": ("ONNX", ""),
    "session.optimized_model_external_initializers_min_size_in_bytes": ("1024",),
    "session.save_external_prepacked_constant_initializers": ("0",),
    "session.save_model_format": ("ONNX", ""),
    "session.set_denormal_as_zero": ("0",),
}
"""Entries that change results or files, with the values that ask for what graphkit does."""


def open_model(source: ModelSource | Model, options: SessionOptions) -> Model:
    """The model that a session is to run, checked, and with what the options add to it."""
    _refuse_unsupported(options)
    model = source.copy() if isinstance(source, Model) else _load(source, options)
    options.apply_to(model)
    return model.check(strict=options.entry("session.strict_shape_type_inference") == "1")


def save_optimized(model: Model, options: SessionOptions) -> None:
    """Write the file that `optimized_model_filepath` asks for."""
    optimized = model.copy()
    if options.graph_optimization_level != GraphOptimizationLevel.ORT_DISABLE_ALL:
        passes.optimize(optimized)
    optimized.save(options.optimized_model_filepath, options.entry(_DATA_FILE) or None)


def untied(model: Model) -> Model:
    """The model with no input size bound to another: in ONNX Runtime a name promises nothing."""
    shapes = {v.name: v.shape for v in model.graph.inputs if v.shape and v.initializer is None}
    uses = Counter(name for shape in shapes.values() for dim in shape for name in dims.names(dim))
    if max(uses.values(), default=0) < 2:
        return model
    loose = {
        name: [None if isinstance(dim, str) else dim for dim in shape]
        for name, shape in shapes.items()
    }
    return model.copy().set_input_shapes(loose)


def _refuse_unsupported(options: SessionOptions) -> None:
    for key, allowed in _UNSUPPORTED.items():
        if (value := options.entry(key)) not in (None, *allowed):
            raise OptionError(f"graphkit cannot honour the configuration entry {key}={value!r}.")
    target = os.fspath(options.optimized_model_filepath)
    if target.lower().endswith(".ort") and options.entry("session.save_model_format") != "ONNX":
        raise OptionError(f"graphkit cannot write {target!r} in ORT format. Name an .onnx file.")


def _load(source: ModelSource, options: SessionOptions) -> Model:
    if (folder := options.entry(_DATA_FOLDER)) is not None:
        return _load_with_data_in(source, folder)
    try:
        return load(source)
    except LoadError as error:
        if isinstance(source, str | os.PathLike) and not Path(source).expanduser().exists():
            raise MissingFileError(str(error)) from None
        if not options.replaces_external_data:
            raise
    return load(source, external_data=False)


def _load_with_data_in(source: ModelSource, folder: str) -> Model:
    proto = load(source, external_data=False).to_proto()
    try:
        onnx.load_external_data_for_model(proto, folder)
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise LoadError(f"Cannot read the model's external data in {folder!r}: {error}") from None
    return load(proto)
