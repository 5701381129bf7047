from graphkit.providers.opencl.codegen.views import Storage
from graphkit.providers.opencl.lowering.scratch import assign_slots


def test_slots_are_shared_only_between_separate_lifetimes():
    lifetimes = {Storage(10): range(2), Storage(30): range(1, 3), Storage(20): range(2, 4)}
    slots, sizes = assign_slots(lifetimes)
    assert [slots[storage] for storage in lifetimes] == [1, 0, 1]
    assert sizes == [30, 20]
