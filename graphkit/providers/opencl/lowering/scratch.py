"""Lets intermediates share scratch buffers where their lifetimes do not meet."""

from __future__ import annotations

import bisect
import heapq
from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence

from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.lowering.context import Launch
from graphkit.types.tracing import fingerprint, greatest, present_value

# Trying every slot, largest storage first, packs best, but is slow where thousands are alive.
_SEARCHED_SLOTS = 32


def lifetimes_of(launches: Sequence[Launch]) -> dict[Storage, range]:
    """The launches over which each storage is needed, other than constants."""
    lifetimes: dict[Storage, range] = {}
    for now, launch in enumerate(launches):
        for arg in launch.args:
            if isinstance(arg, Storage) and arg.buffer is None:
                lifetimes[arg] = range(lifetimes[arg].start if arg in lifetimes else now, now + 1)
    return lifetimes


def assign_slots(lifetimes: Mapping[Storage, range]) -> tuple[dict[Storage, int], list[int]]:
    """A slot for each storage, shared where lifetimes do not meet, and the slots' sizes."""
    slots: dict[Storage, int] = {}
    # For each slot, the steps at which it becomes busy and free in turn.
    turns: list[list[int]] = []
    crowded_out = []
    for storage in sorted(lifetimes, key=lambda storage: -present_value(storage.nbytes)):
        life = lifetimes[storage]
        slot = next((n for n, steps in enumerate(turns) if _is_free(steps, life)), len(turns))
        if slot == _SEARCHED_SLOTS:
            crowded_out.append(storage)
            continue
        if slot == len(turns):
            turns.append([])
        place = bisect.bisect(turns[slot], life.start)
        turns[slot][place:place] = life.start, life.stop
        slots[storage] = slot

    # The rest go in order of time, each to the slot of about its size that was free first.
    count = len(turns)
    freed: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for storage in sorted(crowded_out, key=lambda storage: lifetimes[storage].start):
        life, similar = lifetimes[storage], freed[present_value(storage.nbytes).bit_length()]
        slot = heapq.heappop(similar)[1] if similar and similar[0][0] <= life.start else count
        count += slot == count
        heapq.heappush(similar, (life.stop, slot))
        slots[storage] = slot
    sizes: list[dict[Hashable, int]] = [{} for _ in range(count)]
    for storage, slot in slots.items():
        sizes[slot][fingerprint(storage.nbytes)] = storage.nbytes
    return slots, [greatest(*each.values()) for each in sizes]


def _is_free(turns: list[int], life: range) -> bool:
    place = bisect.bisect(turns, life.start)
    return place % 2 == 0 and (place == len(turns) or life.stop <= turns[place])
