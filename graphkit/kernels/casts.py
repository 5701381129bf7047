"""Conversions between element types."""

from __future__ import annotations

from graphkit.kernels.table import kernel
from graphkit.types import Array, as_dtype


@kernel("Cast", since=6)
def cast(x: Array, *, to: int, saturate: int = 1, round_mode: str = "up") -> Array:
    """Convert to another element type."""
    return x.astype(as_dtype(to), copy=False)
