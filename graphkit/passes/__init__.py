"""Optimisations and conversions, one to a file."""

from graphkit.passes.inline_functions import inline_functions
from graphkit.passes.optimize import DEFAULT_PASSES, Pass, optimize
from graphkit.passes.prune import prune

__all__ = ["DEFAULT_PASSES", "Pass", "inline_functions", "optimize", "prune"]
