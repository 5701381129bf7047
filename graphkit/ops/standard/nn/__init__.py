"""The layers of neural networks, and signal processing."""

from graphkit.ops.standard.nn import (  # noqa: F401  (importing defines the operators)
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
