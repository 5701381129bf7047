"""Finds patterns, written as builder code, in graphs. Nothing here changes a graph."""

from graphkit.ir.matching.callbacks import Callback
from graphkit.ir.matching.match import Match
from graphkit.ir.matching.pattern import Pattern, explain_miss, match

__all__ = ["Callback", "Match", "Pattern", "explain_miss", "match"]
