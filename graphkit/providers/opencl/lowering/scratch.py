"""Lets intermediates share scratch buffers where their lifetimes do not meet."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.lowering.context import Launch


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
    sizes: list[int] = []
    busy_steps: list[int] = []
    for storage in sorted(lifetimes, key=lambda storage: -storage.nbytes):
        steps = (1 << lifetimes[storage].stop) - (1 << lifetimes[storage].start)
        slot = next((n for n, busy in enumerate(busy_steps) if not busy & steps), len(sizes))
        if slot == len(sizes):
            sizes.append(storage.nbytes)
            busy_steps.append(0)
        busy_steps[slot] |= steps
        slots[storage] = slot
    return slots, sizes
