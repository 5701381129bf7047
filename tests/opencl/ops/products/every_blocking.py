"""Runs each shape of GPU work-group, on sizes small enough for a simulated device.

The sizes alone would always choose the smallest.
"""

import itertools

import attrs
import pytest

import graphkit as gk
from graphkit.providers.opencl.codegen.targets import choose_target
from graphkit.providers.opencl.device.discovery import open_device
from graphkit.providers.opencl.ops.products import gpu_blocking
from tests.opencl.ops.conv.networks import Network
from tests.opencl.support import Cases


def check_products(patch):
    device = open_device(None)[1]
    target = choose_target(device.capabilities)
    smallest = attrs.evolve(target, group_size=32)
    for blocking in itertools.chain(*(gpu_blocking.blockings(t, 4) for t in (target, smallest))):
        patch.setattr(gpu_blocking, "blockings", lambda *_, only=blocking: [only])
        rows, cols = (size + 3 for size in blocking.block)
        depth = blocking.slices * blocking.step + 5
        net = Network()
        net.add(net.random(rows, depth) @ net.weight(depth, cols))
        net.add(net.conv(net.random(1, 10, 4, 5), (14, 5, 3, 3), group=2, pads=[1] * 4))
        net.check()


def check_attention(patch):
    device = open_device(None)[1]
    for compute_units in (1, 1000):
        described = attrs.evolve(device.capabilities, compute_units=compute_units)
        patch.setattr(device, "capabilities", described)
        cases = Cases()
        scores = cases.random(67, 34) @ cases.random(34, 69) * 0.2 + cases.random(69)
        cases.add(cases.op.Softmax(scores) @ cases.random(69, 35))
        cases.check()


if __name__ == "__main__":
    for check in (check_products, check_attention):
        with pytest.MonkeyPatch.context() as patch:
            check(patch)
    print(gk.devices()[0].platform)
