import numpy as np

from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.lowering.scratch import assign_slots


def test_slots_are_shared_only_between_separate_lifetimes():
    lifetimes = {Storage(10): range(2), Storage(30): range(1, 3), Storage(20): range(2, 4)}
    slots, sizes = assign_slots(lifetimes)
    assert [slots[storage] for storage in lifetimes] == [1, 0, 1]
    assert sizes == [30, 20]


def test_crowds_never_share_while_alive_and_a_later_crowd_reuses_the_slots():
    lifetimes = {
        Storage(int(size)): range(begin + start, begin + start + length)
        for begin in (0, 1000)
        for size, start, length in np.random.default_rng(0).integers(1, 300, (400, 3))
    }
    slots, sizes = assign_slots(lifetimes)
    busy = [(slots[storage], step) for storage, life in lifetimes.items() for step in life]
    assert len(busy) == len(set(busy))
    assert all(storage.nbytes <= sizes[slot] for storage, slot in slots.items())
    assert 100 < len(sizes) < 400
