"""Convolution networks on OpenCL. Images stay channels-last from one operator to the next."""
