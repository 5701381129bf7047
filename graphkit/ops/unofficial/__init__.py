"""What ONNX Runtime accepts in the standard domain, although ONNX does not define it there."""

from graphkit.ops.unofficial import experimental, normalization  # noqa: F401  (defines them)
