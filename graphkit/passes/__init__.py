"""Optimisations and conversions, one to a file."""

from graphkit.passes.conversions import (
    convert_opset,
    set_batch,
    set_dims,
    set_input_shapes,
    to_float16,
)
from graphkit.passes.inline_functions import inline_functions
from graphkit.passes.optimize import DEFAULT_PASSES, Pass, optimize
from graphkit.passes.prune import prune

__all__ = [
    "DEFAULT_PASSES",
    "Pass",
    "convert_opset",
    "inline_functions",
    "optimize",
    "prune",
    "set_batch",
    "set_dims",
    "set_input_shapes",
    "to_float16",
]
