"""Edits that span many nodes: rewriting by pattern, extracting, splitting and composing."""

from graphkit.edit.composition import Connections, compose
from graphkit.edit.extraction import extract
from graphkit.edit.parts import call_model, convert_function
from graphkit.edit.rewriting import rewrite
from graphkit.edit.splitting import Cut, split

__all__ = [
    "Connections",
    "Cut",
    "call_model",
    "compose",
    "convert_function",
    "extract",
    "rewrite",
    "split",
]
