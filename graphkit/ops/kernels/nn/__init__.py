"""Kernels for the layers of neural networks, and for signal processing."""

# Importing a family registers its kernels.
from graphkit.ops.kernels.nn import (  # noqa: F401
    attention,
    convolution,
    detection,
    losses,
    normalization,
    packed,
    pooling,
    quantization,
    recurrent,
    resize,
    sampling,
    spectral,
)
