"""What operators take and give."""

from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.traits import Trait

__all__ = ["Trait", "define"]
