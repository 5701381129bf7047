"""Build, edit and run ONNX models in memory, on OpenCL devices or numpy."""
