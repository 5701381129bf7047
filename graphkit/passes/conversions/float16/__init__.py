"""Converts a model's float32 computation and weights to float16."""

from graphkit.passes.conversions.float16.convert import Keep, to_float16

__all__ = ["Keep", "to_float16"]
