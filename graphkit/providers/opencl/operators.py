"""Imports every module that registers lowerings. A later one's rules are tried first."""

# ruff: noqa: F401, I001
from graphkit.providers.opencl.ops import elementwise
from graphkit.providers.opencl.ops import layout
from graphkit.providers.opencl.ops import gather
from graphkit.providers.opencl.ops.products import matmul
from graphkit.providers.opencl.ops import rows
from graphkit.providers.opencl.fusions import attention
from graphkit.providers.opencl.fusions import norms
from graphkit.providers.opencl.fusions import projections
from graphkit.providers.opencl.ops import conv
from graphkit.providers.opencl import ops
