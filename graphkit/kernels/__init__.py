"""numpy kernels by operator family: plain functions on arrays."""

from graphkit.kernels.table import Kernel, bind_kernel, find_kernel

__all__ = ["Kernel", "bind_kernel", "find_kernel"]
