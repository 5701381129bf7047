"""The operators of ai.onnx.ml, a family to a file."""

from graphkit.ops.ml import (  # noqa: F401  (importing defines the operators)
    categories,
    features,
    linear,
    maps,
    svm,
    trees,
)
