"""Finds patterns, written as builder code, in graphs. Nothing here changes a graph."""

from graphkit.ir.matching.callbacks import Callback
from graphkit.ir.matching.match import Match
from graphkit.ir.matching.operands import Facts, inferred
from graphkit.ir.matching.pattern import Formula, Pattern, explain_miss, match
from graphkit.ir.matching.tracing import either, product

__all__ = [
    "Callback",
    "Facts",
    "Formula",
    "Match",
    "Pattern",
    "either",
    "explain_miss",
    "inferred",
    "match",
    "product",
]
