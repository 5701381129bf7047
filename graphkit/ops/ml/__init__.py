"""The operators of ai.onnx.ml, a family to a file."""

from graphkit.ops.ml import maps  # noqa: F401  (importing defines the operators)
