"""ONNX text syntax, and protobuf's JSON and text."""
