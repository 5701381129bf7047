"""Works out where the batch lands when a tensor is reshaped."""

from __future__ import annotations

import math
from collections.abc import Iterable

import attrs

from graphkit.types import Dim, Shape
from graphkit.types.dims import is_name

_LARGE_PRIMES = (10007, 10009, 10037, 10039, 10061, 10067, 10069, 10079)


@attrs.frozen
class Landing:
    """An axis that holds the batch, perhaps merged with other axes."""

    axis: int
    outer: int = 1
    """The size of what was merged in ahead of the batch."""


def find_landing(source: Shape, start: Landing, target: Shape, batch: int) -> Landing | None:
    """Where the batch of `source` is in `target`; None if it is cut in pieces.

    A batch of 1 fits in several places. An axis of its own is the likeliest, then a merge with
    the axis before that leaves the rest alone, and a merge into the last axis the least likely.
    """
    names = [dim for dim in dict.fromkeys((*source, *target)) if is_name(dim)]
    stand_ins: dict[Dim, int] = dict(zip(names, _LARGE_PRIMES, strict=False))

    def size(dims: Iterable[Dim]) -> int | None:
        sizes = [dim if isinstance(dim, int) else stand_ins.get(dim, 0) for dim in dims]
        return math.prod(sizes) or None

    ahead = size((*source[: start.axis], start.outer))
    fits = []
    for axis, dim in enumerate(target):
        prefix, own = size(target[:axis]), size([dim])
        if ahead is None or prefix is None or ahead % prefix:
            continue
        if own is None or own % (ahead // prefix * batch) == 0:
            fits.append(Landing(axis, ahead // prefix))

    def likelihood(fit: Landing) -> tuple[bool, ...]:
        alone = target[fit.axis] == batch
        same_rest = target[fit.axis + 1 :] == source[start.axis + 1 :]
        is_last = fit.axis == len(target) - 1
        return alone, alone and fit.axis == start.axis, same_rest, not is_last, fit.outer == 1

    return max(fits, key=likelihood, default=None)
