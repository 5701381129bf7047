"""Edits that span many nodes: rewriting by pattern, extracting a part, and composing models."""

from graphkit.edit.composition import Connections, compose
from graphkit.edit.extraction import extract
from graphkit.edit.rewriting import rewrite

__all__ = [
    "Connections",
    "compose",
    "extract",
    "rewrite",
]
