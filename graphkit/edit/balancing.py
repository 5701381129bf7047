"""Chooses where to cut a row of nodes, so that the stages weigh alike and little crosses a cut."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from graphkit.edit.weights.table import stored, weights_in
from graphkit.errors import GraphError
from graphkit.ir import Node, Outlet
from graphkit.types import Array, shape_of

_NOMINAL_SIZE = 16
"""What a dimension counts as if it has no size."""
_WIDTH_COST = 0.02
"""Halving what crosses a cut is worth moving a tenth of a stage's weight."""
_PLACES_PER_STAGE = 64
_MAX_PLACES = 1024


def balanced_cuts(nodes: Sequence[Node], count: int, fixed: Collection[Node]) -> list[int]:
    """The positions at which the second and later of `count` stages start.

    `nodes` are in order. The `fixed` nodes are not among them, and go wherever they are needed.
    """
    loads = [weights_read(node, fixed) for node in nodes]
    widths = _widths(nodes)
    places = [0, *_narrow_places(loads, widths, count), len(nodes)]
    if len(places) <= count:
        raise GraphError(
            f"The model can be split into {len(places) - 1} stages at most, not {count}: each "
            "needs a node of the main graph, and what crosses a cut needs a known type."
        )
    weight = _stage_weights(loads, places)
    cost = (weight / (weight[0, -1] / count)) ** 2
    cost += _WIDTH_COST * np.log2(1 + widths[places])
    cost[np.tril_indices(len(places))] = np.inf
    best, choices = cost[0], []
    for _ in range(count - 1):
        totals = best[:, None] + cost
        choices.append(totals.argmin(axis=0))
        best = totals.min(axis=0)
    chosen = [len(places) - 1]
    for choice in reversed(choices):
        chosen.append(int(choice[chosen[-1]]))
    return [places[index] for index in chosen[:0:-1]]


def weights_read(node: Node, fixed: Collection[Node]) -> dict[Outlet, int]:
    """The bytes of each weight that a node holds or reads, be it through `fixed` nodes."""
    found = {v: None for body in node.subgraphs for g in body.all_graphs() for v in weights_in(g)}
    seen, pending = set(), node.reads
    while pending:
        value = pending.pop()
        if value.initializer is not None or value.tensor is not None:
            found[value] = None
        elif value.producer in fixed and value not in seen and value.producer is not None:
            seen.add(value)
            pending += value.producer.reads
    return {v: math.prod(stored(v).shape) * stored(v).dtype.itemsize for v in found}


def _widths(nodes: Sequence[Node]) -> Array:
    """How many computed elements cross before each node. Infinite where one has no type."""
    last_read = {value: at for at, node in enumerate(nodes) for value in node.reads}
    sizes, untyped = np.zeros(len(nodes) + 2), np.zeros(len(nodes) + 2, np.int64)
    for at, node in enumerate(nodes):
        for value in node.outputs:
            if value is None:
                continue
            end = last_read.get(value, at)
            sizes[at + 1] += _elements(value)
            sizes[end + 1] -= _elements(value)
            if value.type is None:
                untyped[at + 1] += 1
                untyped[(len(nodes) if value.is_output else end) + 1] -= 1
    return np.where(untyped.cumsum() > 0, np.inf, sizes.cumsum().clip(0))[:-1]


def _elements(value: Outlet) -> float:
    shape = shape_of(value.type)
    # Other tools refuse an input whose rank is unknown, so such a value counts as huge.
    if shape is None:
        return 2.0**44
    return float(min(math.prod(d if isinstance(d, int) else _NOMINAL_SIZE for d in shape), 2**40))


def _narrow_places(loads: Sequence[dict[Outlet, int]], widths: Array, count: int) -> list[int]:
    """The narrowest place in each short stretch of the model's weight."""
    possible = [at for at in range(1, len(loads)) if np.isfinite(widths[at])]
    if len(possible) <= _MAX_PLACES:
        return possible
    before = np.cumsum([0, *(1 + sum(load.values()) for load in loads)])
    stretches = before * min(_PLACES_PER_STAGE * count, _MAX_PLACES) // before[-1]
    narrowest = {stretches[at]: at for at in sorted(possible, key=lambda at: -widths[at])}
    spread = possible[:: max(len(possible) // count, 1)]
    return sorted({*narrowest.values(), *spread})


def _stage_weights(loads: Sequence[dict[Outlet, int]], places: Sequence[int]) -> Array:
    """The weight of a stage from each place to each other. A node itself counts as one byte."""
    steps = np.zeros((len(places), len(places)))
    last_block: dict[Outlet, int] = {}
    for block in range(len(places) - 1):
        for load in loads[places[block] : places[block + 1]]:
            steps[: block + 1, block + 1] += 1
            for value, size in load.items():
                # A shared weight is new to the stages that start after its last reader.
                steps[last_block.get(value, -1) + 1 : block + 1, block + 1] += size
                last_block[value] = block
    return steps.cumsum(axis=1)
