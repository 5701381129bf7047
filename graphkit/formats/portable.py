"""Asks onnx's own checker about a model."""

from __future__ import annotations

import onnx

from graphkit.errors import GraphError
from graphkit.formats import wire
from graphkit.formats.writer import Writer, check_size, placeholders
from graphkit.ir import Module

_WEIGHTS_FROM_BYTES = 64 * 1024


def check_portable(module: Module) -> None:
    """Raise GraphError unless `onnx.checker` accepts the model, with `full_check`.

    Large weights are left out, since loading has checked their sizes, so any size of model will do.
    """
    chunks = Writer(placeholders(_WEIGHTS_FROM_BYTES)).model(module)
    check_size(chunks)
    try:
        onnx.checker.check_model(wire.join(chunks), full_check=True)
    except (
        onnx.checker.ValidationError,
        onnx.shape_inference.InferenceError,
        RuntimeError,
        ValueError,
        IndexError,
    ) as error:
        raise GraphError(f"onnx's checker refuses the model: {str(error).strip()}") from None
