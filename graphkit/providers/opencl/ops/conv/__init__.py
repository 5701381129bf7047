"""Convolution networks on OpenCL. Images stay channels-last from one operator to the next."""

from graphkit.providers.opencl.ops.conv import convolution, normalization, pooling

__all__ = ["convolution", "normalization", "pooling"]
