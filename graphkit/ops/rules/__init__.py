"""Type and symbolic shape rules by operator family."""

from graphkit.ops.rules import (  # noqa: F401  (importing registers)
    attention,
    casts,
    constant,
    control_flow,
    convolution,
    elementwise,
    gathers,
    generators,
    layout,
    linalg,
    normalization,
    recurrent,
    reductions,
    resize,
    shapes,
    slicing,
    spectral,
    strings,
)
from graphkit.ops.rules.table import BodyInference, Call

__all__ = ["BodyInference", "Call"]
