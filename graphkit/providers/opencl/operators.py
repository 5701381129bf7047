"""Imports every module that registers lowerings. A later one's rules are tried first."""

# ruff: noqa: F401, I001
from graphkit.providers.opencl import elementwise
from graphkit.providers.opencl import layout
from graphkit.providers.opencl import gather
from graphkit.providers.opencl import matmul
from graphkit.providers.opencl import rows
from graphkit.providers.opencl import attention_patterns
from graphkit.providers.opencl import norm_patterns
from graphkit.providers.opencl import projections
from graphkit.providers.opencl import conv
from graphkit.providers.opencl import ops
