"""Moves a model from one version of the standard operators to another."""

from graphkit.passes.conversions.opset import downgrades, resampling, upgrades  # noqa: F401
from graphkit.passes.conversions.opset.convert import convert_opset

__all__ = ["convert_opset"]
