"""numpy kernels by operator family: plain functions on arrays."""

# Importing a family registers its kernels.
from graphkit.ops.kernels import (  # noqa: F401
    activations,
    casts,
    containers,
    elementwise,
    gathers,
    generators,
    layout,
    linalg,
    nn,
    padding,
    random,
    reductions,
    scatters,
    search,
    shapes,
    softmax,
    strings,
)
from graphkit.ops.kernels.table import Kernel, bind_kernel, find_kernel

__all__ = ["Kernel", "bind_kernel", "find_kernel"]
