"""Type and symbolic shape rules by operator family."""

from graphkit.schema.rules import constant, control_flow  # noqa: F401  (importing registers)
from graphkit.schema.rules.table import BodyInference, Call, find_rule

__all__ = ["BodyInference", "Call", "find_rule"]
