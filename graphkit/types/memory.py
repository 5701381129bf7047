"""Memory for weights that is quick to fill."""

from __future__ import annotations

import contextlib
import mmap

import numpy as np

from graphkit.types.dtypes import Array

# From this size on, malloc too would give the bytes a mapping of their own.
_MAPPED_FROM_BYTES = 128 * 1024


def allocate(size: int) -> Array:
    """Bytes that are about to be written in full. They are aligned, and freed with the array.

    Most of the cost of filling new memory is a fault for each page, so all are asked for at once.
    Huge pages, which numpy asks for, take anything from half to three times as long in a VM.
    """
    if size >= _MAPPED_FROM_BYTES and hasattr(mmap, "MAP_POPULATE"):
        with contextlib.suppress(OSError):  # a process may hold only so many mappings
            mapping = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | mmap.MAP_POPULATE)
            return np.frombuffer(mapping, np.uint8)
    return np.empty(size, np.uint8)
