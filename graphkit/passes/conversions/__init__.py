"""Changes of a whole model's opset, shapes or precision that keep its meaning."""

from graphkit.passes.conversions.float16 import to_float16, to_float32
from graphkit.passes.conversions.opset import convert_opset
from graphkit.passes.conversions.resizing import set_batch
from graphkit.passes.conversions.shapes import set_dims, set_input_shapes

__all__ = ["convert_opset", "set_batch", "set_dims", "set_input_shapes", "to_float16", "to_float32"]
