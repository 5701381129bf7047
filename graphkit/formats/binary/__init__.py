"""ONNX's protobuf messages, to and from the IR."""
