"""numpy kernels by operator family: plain functions on arrays."""

# Importing a family registers its kernels.
from graphkit.kernels import (  # noqa: F401
    casts,
    elementwise,
    gathers,
    generators,
    layout,
    linalg,
    reductions,
    shapes,
    softmax,
)
from graphkit.kernels.table import Kernel, bind_kernel, find_kernel

__all__ = ["Kernel", "bind_kernel", "find_kernel"]
