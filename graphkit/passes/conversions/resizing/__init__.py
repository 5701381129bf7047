"""Changes a model's batch size, resolution or length, and repairs the sizes in its nodes."""

from graphkit.passes.conversions.resizing.batch.convert import set_batch
from graphkit.passes.conversions.resizing.convert import Resizing, resize_inputs
from graphkit.passes.conversions.resizing.walk import RefusalError

__all__ = ["RefusalError", "Resizing", "resize_inputs", "set_batch"]
