"""Memory for weights that is quick to fill, and is given back once they are copied."""

from __future__ import annotations

import contextlib
import mmap

import numpy as np

from graphkit.types.dtypes import Array

# From this size on, malloc too would give the bytes a mapping of their own.
_MAPPED_FROM_BYTES = 128 * 1024
_STRETCH_BYTES = 1 << 22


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


def release_pages(array: Array) -> None:
    """Let go of a file's pages behind an array. The system reads them again if they are needed.

    Each release interrupts the other cores, so small arrays wait for a neighbour that crosses
    into the next stretch of the file.
    """
    owner: object = array
    while isinstance(owner, np.ndarray | memoryview):
        owner = owner.obj if isinstance(owner, memoryview) else owner.base
    if not isinstance(owner, mmap.mmap) or not hasattr(mmap, "MADV_DONTNEED") or not array.size:
        return
    mapping = np.frombuffer(owner, np.uint8)
    # Pages that can be written may be the only copy of their contents.
    if not mapping.flags.writeable:
        start, end = (at - mapping.ctypes.data for at in np.lib.array_utils.byte_bounds(array))
        first, last = start // _STRETCH_BYTES, end // _STRETCH_BYTES
        if first < last:
            with contextlib.suppress(OSError):  # locked pages stay
                length = (last + 1 - first) * _STRETCH_BYTES
                owner.madvise(mmap.MADV_DONTNEED, first * _STRETCH_BYTES, length)
