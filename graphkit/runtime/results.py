"""Hands a run's outputs over, in memory that is the caller's alone."""

from __future__ import annotations

import bisect
import itertools
from collections import Counter
from collections.abc import Callable, Collection, Mapping

import numpy as np
from numpy.lib.array_utils import byte_bounds

from graphkit.errors import FeedError
from graphkit.providers.base import ARRAYS, DeviceArray, RunContext, Value, is_on_device
from graphkit.runtime.planning.plan import download
from graphkit.types import Array

Buffer = Array | DeviceArray


class ResultCopier:
    """Copies an output only if a feed, a weight or another output shares its memory."""

    def __init__(self, feeds_and_outputs: Collection[Value], context: RunContext) -> None:
        self._context = context
        held = list(map(id, _leaves(feeds_and_outputs)))
        self._shared: Collection[int] = ()
        if len(set(held)) < len(held):
            self._shared = {key for key, count in Counter(held).items() if count > 1}

    def on_host(self, value: Value) -> Value:
        """A value as a writable, contiguous array, or a container of those."""
        if is_on_device(value):
            if self.is_shared(value) or self._context.recorder is not None:
                return download(value, self._context)
            return value.into_numpy()
        if isinstance(value, list):
            return [self.on_host(item) for item in value]
        if isinstance(value, dict):
            return {key: self.on_host(item) for key, item in value.items()}
        if not isinstance(value, np.ndarray):
            return value
        flags = value.flags
        if self.is_shared(value) or not (flags.owndata and flags.writeable and flags.c_contiguous):
            return value.copy()
        return value

    def is_shared(self, value: object) -> bool:
        """Whether this very object is also a feed or another output."""
        return id(value) in self._shared

    def fill(self, buffers: Mapping[str, Buffer], results: Mapping[str, Value]) -> None:
        """Copy outputs into preallocated buffers; none is written unless all fit."""
        for name, buffer in buffers.items():
            result = results[name]
            if not isinstance(result, ARRAYS):
                raise FeedError(f"Output {name!r} is not a tensor, so it cannot be preallocated.")
            if (buffer.dtype, buffer.shape) != (result.dtype, result.shape):
                raise FeedError(
                    f"Output {name!r} has dtype {result.dtype} and shape {result.shape}, but its "
                    f"buffer has dtype {buffer.dtype} and shape {buffer.shape}."
                )
        # One buffer may be the feed that another output is a view of.
        overlaps = _overlap_test(buffers.values())
        sources = {name: results[name] for name in buffers}
        for name, source in sources.items():
            if overlaps(source):
                sources[name] = (
                    download(source, self._context) if is_on_device(source) else source.copy()
                )
        for name, buffer in buffers.items():
            if isinstance(buffer, DeviceArray):
                buffer.copy_from(sources[name])
            elif isinstance(sources[name], DeviceArray) and buffer.flags.c_contiguous:
                download(sources[name], self._context, buffer)
            else:
                buffer[...] = download(sources[name], self._context)


def _leaves(values: Collection[Value]) -> Collection[Value]:
    """Values, with what they hold in the place of lists and dicts."""
    if not any(issubclass(kind, (list, dict)) for kind in set(map(type, values))):
        return values
    leaves: list[Value] = []
    for value in values:
        if isinstance(value, (list, dict)):
            leaves += _leaves(value.values() if isinstance(value, dict) else value)
        else:
            leaves.append(value)
    return leaves


def _overlap_test(buffers: Collection[Buffer]) -> Callable[[Buffer], bool]:
    """Tells whether an array may share memory with any of the buffers, without trying each."""
    identities = set(map(id, buffers))
    spans = sorted(byte_bounds(buffer) for buffer in buffers if isinstance(buffer, np.ndarray))
    furthest = [0, *itertools.accumulate((end for _, end in spans), max)]

    def overlaps(array: Buffer) -> bool:
        if not isinstance(array, np.ndarray):
            return id(array) in identities
        start, end = byte_bounds(array)
        return furthest[bisect.bisect_left(spans, (end,))] > start

    return overlaps


def check_buffer(name: str, buffer: object) -> None:
    """Raise unless an output could be written here."""
    if not isinstance(buffer, ARRAYS):
        raise FeedError(
            f"The buffer for output {name!r} must be an array, not {type(buffer).__name__}."
        )
    if isinstance(buffer, np.ndarray) and not buffer.flags.writeable:
        raise FeedError(f"The buffer for output {name!r} is read-only.")
