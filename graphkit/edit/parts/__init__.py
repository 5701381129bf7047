"""Models as parts of others: a call of a model copies its nodes to where it is made."""

from graphkit.edit.parts.calling import Results, call_model
from graphkit.edit.parts.imports import convert_function

__all__ = ["Results", "call_model", "convert_function"]
