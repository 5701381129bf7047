"""Edits that span many nodes: rewriting by pattern, extracting a part, and composing models."""

from graphkit.edit.rewriting import Rule, apply_rules, rewrite
from graphkit.ir.matching import Match, explain_miss, match

__all__ = ["Match", "Rule", "apply_rules", "explain_miss", "match", "rewrite"]
