"""ONNX Runtime's own operators, of the domain com.microsoft, a family to a file."""

from graphkit.ops.microsoft import activations, attention, decoder_attention, packed_weights  # noqa: F401  (importing defines the operators)
