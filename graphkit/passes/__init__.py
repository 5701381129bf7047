"""Optimisations and conversions, one to a file."""

from graphkit.passes.inline_functions import inline_functions

__all__ = ["inline_functions"]
