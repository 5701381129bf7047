"""Pictures of models, through Graphviz."""

from graphkit.analysis.drawing.picture import Drawing, draw, notebook_bundle

__all__ = ["Drawing", "draw", "notebook_bundle"]
