"""Changes of a whole model's opset, shapes or precision that keep its meaning."""

from graphkit.passes.conversions.opset import convert_opset

__all__ = ["convert_opset"]
