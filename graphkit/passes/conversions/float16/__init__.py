"""Converts a model's computation and weights between float32 and float16."""

from graphkit.passes.conversions.float16.convert import to_float16
from graphkit.passes.conversions.float16.widen import to_float32

__all__ = ["to_float16", "to_float32"]
