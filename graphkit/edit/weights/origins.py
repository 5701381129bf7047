"""Works out, from their contents, how an exporter made a model's weights of a checkpoint."""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from graphkit.types import FLOAT32, Array, DType, is_float

Arrays: TypeAlias = Mapping[str, Array]

_MAX_PERMUTED_RANK = 5
_MIN_PIECE = 8
"""The fewest elements of a slice that are taken for more than a coincidence."""


@attrs.frozen
class Origin:
    """One way to make a weight from some tensors of a checkpoint."""

    names: tuple[str, ...]
    make: Callable[[Arrays], Array]
    """Gives the weight for any checkpoint that has those tensors."""
    is_transposed: bool = False


class Finder:
    """Finds arrays in one checkpoint."""

    def __init__(self, checkpoint: Arrays) -> None:
        self._checkpoint = checkpoint
        self._by_ends: dict[DType, dict[tuple[int, bytes], list[str]]] = {}

    def whole(self, weight: Array) -> list[Origin]:
        """Each tensor that the weight is, once that is cast, reshaped or transposed."""
        if weight.dtype not in self._by_ends:
            index = self._by_ends[weight.dtype] = defaultdict(list)
            for name, tensor in self._checkpoint.items():
                if tensor.size and _are_alike(tensor.dtype, weight.dtype):
                    index[_ends(tensor, weight.dtype)].append(name)
        if not weight.size or weight.dtype.kind == "O":
            return []
        found = []
        for name in self._by_ends[weight.dtype].get(_ends(weight, weight.dtype), ()):
            tensor = _cast(self._checkpoint[name], weight.dtype)
            for axes in _orders(tensor.shape, weight.shape):
                if _are_equal(tensor.transpose(axes), weight):
                    make = functools.partial(_permuted, name, axes, weight.shape)
                    found.append(Origin((name,), make, axes != tuple(sorted(axes))))
        return found

    def pieces(self, weight: Array, names: Sequence[str]) -> Origin | None:
        """The slices of some tensors that the weight joins, as fused projections and LSTMs do."""
        if not is_float(weight.dtype) or weight.size < _MIN_PIECE:
            return None
        matrices = [self._checkpoint[name] for name in names]
        layouts = [(False, 1)] if min(map(np.ndim, matrices), default=2) < 2 else []
        widths = {tensor[0].size for tensor in matrices if tensor.ndim > 1 and tensor.size}
        layouts += [(False, width) for width in sorted(widths) if width in _trailing_sizes(weight)]
        layouts += [(True, len(weight))] if weight.ndim == 2 and len(weight) in widths else []
        for is_transposed, width in layouts:
            rows = (weight.T if is_transposed else weight).reshape(-1, width)
            sources = {
                name: tensor.reshape(-1, width)
                for name, tensor in zip(names, matrices, strict=True)
                if tensor.size
                and tensor.ndim
                and tensor[0].size == width
                and is_float(tensor.dtype)
            }
            if runs := _runs(rows, sources):
                make = functools.partial(_joined, runs, is_transposed, weight.shape)
                return Origin(tuple(dict.fromkeys(name for name, _ in runs)), make, is_transposed)
        return None


def is_uniform(array: Array) -> bool:
    """Whether all elements are one number, so that the contents identify nothing."""
    return not array.size or bool(
        array.flat[0] == array.flat[-1] and np.all(array == array.flat[0])
    )


def _are_alike(one: DType, other: DType) -> bool:
    return one.kind not in "OUS" and other.kind != "O" and is_float(one) == is_float(other)


def _cast(array: Array, dtype: DType) -> Array:
    if array.dtype == dtype:
        return array
    with np.errstate(all="ignore"):
        return (array.astype(FLOAT32) if array.dtype.kind == "V" else array).astype(dtype)


def _ends(array: Array, dtype: DType) -> tuple[int, bytes]:
    """What no reshape or transpose changes."""
    return array.size, _cast(array.flat[[0, -1]], dtype).tobytes()


def _are_equal(tensor: Array, weight: Array) -> bool:
    """Bit for bit, in order, whatever the shapes."""
    head = slice(0, 64)
    return tensor.flat[head].tobytes() == weight.flat[head].tobytes() and (
        tensor.tobytes() == weight.tobytes()
    )


def _orders(source: Sequence[int], target: Sequence[int]) -> Iterator[tuple[int, ...]]:
    """The distinct orders of axes that could turn one shape into another, the plain one first."""
    plain = tuple(range(len(source)))
    yield plain
    long = [axis for axis in plain if source[axis] != 1]
    short = [axis for axis in plain if source[axis] == 1]
    if len(long) <= _MAX_PERMUTED_RANK:
        for axes in itertools.islice(itertools.permutations(long), 1, None):
            if [source[axis] for axis in axes] == [size for size in target if size != 1]:
                yield (*axes, *short)


def _permuted(name: str, axes: Sequence[int], shape: Sequence[int], checkpoint: Arrays) -> Array:
    return checkpoint[name].transpose(axes).reshape(shape)


def _trailing_sizes(array: Array) -> list[int]:
    return np.cumprod(array.shape[::-1]).tolist()  # type: ignore[no-any-return]


def _runs(rows: Array, sources: Arrays) -> list[tuple[str, slice]]:
    """Cover some rows with the longest runs of the sources' rows. Empty unless one way does."""
    runs: list[tuple[str, slice]] = []
    firsts = {name: _cast(source[:, 0], rows.dtype) for name, source in sources.items()}
    while len(rows):
        found = []
        for name, source in sources.items():
            starts = np.flatnonzero(firsts[name] == rows[0, 0])
            # Many equal rows are padding or an untrained tensor, and could go anywhere.
            for start in starts.tolist() if len(starts) <= 1024 else ():
                if _are_equal(_cast(source[start], rows.dtype), rows[0]):
                    part = _cast(source[start : start + len(rows)], rows.dtype)
                    same = (part == rows[: len(part)]).all(axis=1)
                    found.append((len(same) if same.all() else int(same.argmin()), name, start))
        found.sort(reverse=True)
        if not found or (len(found) > 1 and found[0][0] == found[1][0]):
            return []
        length, name, start = found[0]
        if rows[:length].size < _MIN_PIECE or is_uniform(rows[:length]):
            return []
        runs.append((name, slice(start, start + length)))
        rows = rows[length:]
    return runs


def _joined(
    runs: Sequence[tuple[str, slice]], is_transposed: bool, shape: Sequence[int], checkpoint: Arrays
) -> Array:
    parts = [checkpoint[name][rows] for name, rows in runs]
    joined = np.concatenate([part.reshape(len(part), -1) for part in parts])
    return (joined.T if is_transposed else joined).reshape(shape)
