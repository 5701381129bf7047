"""Moves a model from one version of the standard operators to another."""

from graphkit.passes.conversions.opset import (  # noqa: F401
    control_flow,
    downgrades,
    einsum,
    elementwise,
    indexing,
    layout,
    normalization,
    pooling,
    quantization,
    resampling,
    upgrades,
)
from graphkit.passes.conversions.opset.convert import convert_opset

__all__ = ["convert_opset"]
