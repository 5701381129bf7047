"""Lowerings of reductions, indexing, resampling, quantisation and the other general operators."""

# ruff: noqa: F401
from graphkit.providers.opencl.ops import (
    generators,
    indexing,
    normalizations,
    quantization,
    recurrent,
    reductions,
    resampling,
    searches,
    transformers,
)
from graphkit.providers.opencl.ops.products import integer_matmul
