"""Changes a model's batch size, or makes it dynamic."""

from graphkit.passes.conversions.batch.convert import set_batch

__all__ = ["set_batch"]
