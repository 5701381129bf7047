"""A model's weights: as a mapping, and to and from checkpoints."""

from graphkit.edit.weights.loading import load_weights, save_weights
from graphkit.edit.weights.table import Weights

__all__ = ["Weights", "load_weights", "save_weights"]
