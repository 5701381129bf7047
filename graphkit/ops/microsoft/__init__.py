"""ONNX Runtime's own operators, of the domain com.microsoft, a family to a file."""

from graphkit.ops.microsoft import (  # noqa: F401  (importing defines the operators)
    activations,
    attention,
    decoder_attention,
    fused,
    normalization,
    packed_weights,
    qlinear,
    quantization,
    recurrent,
    tokenizer,
)
