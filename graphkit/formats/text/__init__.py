"""ONNX text syntax."""
