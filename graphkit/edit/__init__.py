"""Edits that span many nodes: rewriting by pattern, extracting a part, and composing models."""

from graphkit.edit.composition import Connections, compose
from graphkit.edit.extraction import extract
from graphkit.edit.rewriting import Rule, apply_rules, rewrite
from graphkit.ir.matching import Match, explain_miss, match

__all__ = [
    "Connections",
    "Match",
    "Rule",
    "apply_rules",
    "compose",
    "explain_miss",
    "extract",
    "match",
    "rewrite",
]
