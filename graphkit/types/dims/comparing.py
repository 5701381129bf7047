"""What can be proved of dimensions at every size of their names.

`given` lists dimensions that are known to be 0 or more, such as those of a tensor that exists:
where one is "H - 2", H is at least 2.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable

from graphkit.types.dims.arithmetic import add, maximum, minimum, multiply, subtract
from graphkit.types.dims.bindings import evaluate, names, substitute
from graphkit.types.dims.limits import lower_bound, upper_bound
from graphkit.types.dims.parsing import Dim, canonical, read, written
from graphkit.types.dims.polynomials import alone, atoms

_LARGEST_LEAST_SIZE = 4096


def bounds(dim: Dim, given: Iterable[Dim] = ()) -> tuple[float, float]:
    """Numbers that a dimension lies between, ends included: each an int, or an infinity."""
    if isinstance(dim, int):
        return dim, dim
    return _bounds(dim, tuple([size for size in given if isinstance(size, str)]))


@functools.lru_cache(maxsize=8192)
def _bounds(dim: Dim, given: tuple[str, ...]) -> tuple[float, float]:
    if canonical(dim) is None:
        return -math.inf, math.inf
    low, high = lower_bound(read(dim)), upper_bound(read(dim))
    telling = [size for size in given if bounds(size)[0] < 0]
    if not telling:
        return low, high
    least = dict(sorted(filter(None, map(_least_size, telling))))
    shifted = bounds(substitute(dim, {name: add(name, size) for name, size in least.items()}))
    low = max(low, shifted[0], *[bounds(subtract(dim, size))[0] for size in telling])
    high = min(high, shifted[1], *[bounds(add(dim, size))[1] for size in telling])
    return low, high


@functools.lru_cache(maxsize=1024)
def _least_size(dim: str) -> tuple[str, int] | None:
    """The one name of a dimension, and a size below which the dimension is negative."""
    if len(names(dim)) != 1:
        return None
    (name,) = names(dim)
    fitting = (n for n in range(_LARGEST_LEAST_SIZE) if (evaluate(dim, {name: n}) or 0) >= 0)
    return name, next(fitting, _LARGEST_LEAST_SIZE)


def at_most(first: Dim, second: Dim, given: Iterable[Dim] = ()) -> bool:
    """Whether `first <= second` is certain."""
    return bounds(subtract(second, first), given)[0] >= 0


def equal(first: Dim, second: Dim) -> bool:
    """Whether two dimensions are certain to be equal, even if they are spelled differently."""
    return bounds(subtract(first, second)) == (0, 0)


def unequal(first: Dim, second: Dim, given: Iterable[Dim] = ()) -> bool:
    """Whether two dimensions are certain to be unequal."""
    low, high = bounds(subtract(first, second), given)
    return low > 0 or high < 0


@functools.lru_cache(maxsize=8192)
def broadcast(first: Dim, second: Dim) -> Dim:
    """The size that two sizes broadcast to, in a run where they do."""
    if first == 1 or second == 1:
        return second if first == 1 else first
    pair = sorted([first, second], key=lambda dim: (isinstance(dim, str), len(str(dim)), str(dim)))
    for size, other in (pair, pair[::-1]):
        if size is not None and not _may_stretch(size, other):
            return size
    # The greater one, except that 1 stretches to 0.
    sources = sorted(_sources(first) | _sources(second), key=str)
    return _broadcast_of(sources)


def _broadcast_of(sources: list[Dim]) -> Dim:
    return multiply(functools.reduce(maximum, sources), functools.reduce(minimum, [1, *sources]))


def _sources(dim: Dim) -> set[Dim]:
    """The sizes that `dim` is the broadcast of; itself if it is no such result."""
    if isinstance(canonical(dim), str):
        extremes = [atom for atom in atoms(read(dim)) if atom.kind in ("min", "max")]
        for atom in extremes:
            sources = {written(operand) for operand in atom.operands} - {1}
            if _broadcast_of(sorted(sources, key=str)) == dim:
                return sources
    return {dim}


def _may_stretch(size: Dim, other: Dim) -> bool:
    """Whether `size` may be 1 while `other` is not."""
    if unequal(size, 1):
        return False
    if other is None or canonical(size) is None:
        return True
    if equal(size, other) or _sources(other) <= _sources(size):
        return False
    return substitute(other, dict.fromkeys(_ones(size), 1)) != 1


def _ones(dim: Dim) -> list[str]:
    """Dimensions that are 1 whenever `dim` is."""
    if not isinstance(dim, str):
        return []
    ones, polynomial = [dim], read(dim)
    factors = polynomial[0][0] if len(polynomial) == 1 else ()
    if len(factors) > 1:
        if all(lower_bound(alone(atom)) >= 0 for atom in factors):
            ones += [one for atom in factors for one in _ones(written(alone(atom)))]
    elif factors and factors[0].kind == "min" and polynomial[0][1] == 1:
        able = [operand for operand in factors[0].operands if lower_bound(operand) <= 1]
        ones += _ones(written(able[0])) if len(able) == 1 else []
    return ones
