import attrs
import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl.codegen.matrix_stacks import reciprocals
from graphkit.providers.opencl.codegen.targets import Capabilities, choose_target
from graphkit.providers.opencl.ops.products.gpu_blocking import best_blocking, blockings
from tests.opencl.ops.products import every_blocking
from tests.opencl.support import run_under_oclgrind, use_kernels


@pytest.fixture(autouse=True)
def _gpu_kernels(monkeypatch):
    use_kernels(monkeypatch, "gpu")


@pytest.fixture
def large_gpu():
    return choose_target(Capabilities(False, 1, 132, 1024, 48 * 1024, True, False))


def test_every_blocking_of_a_product(monkeypatch):
    every_blocking.check_products(monkeypatch)


def test_every_blocking_of_attention(monkeypatch):
    every_blocking.check_attention(monkeypatch)


def test_every_blocking_under_oclgrind():
    run_under_oclgrind("tests.opencl.ops.products.every_blocking")


def test_blocks_grow_with_the_product(large_gpu):
    areas = [
        np.prod(best_blocking(large_gpu, 4, (rows, 768, 1), 768).block) for rows in (1, 512, 65536)
    ]
    assert areas[0] < areas[1] < areas[2]


def test_a_device_gets_only_blockings_that_fit(large_gpu):
    for itemsize in (4, 8):
        modest = attrs.evolve(large_gpu, group_size=64, local_memory=16 * 1024)
        assert [blocking.threads for blocking in blockings(modest, itemsize)] == [32]
    with pytest.raises(gk.DeviceError, match="work-groups of 32"):
        blockings(attrs.evolve(large_gpu, group_size=16), 4)


def test_reciprocals_divide_every_int_exactly():
    divisors = [1, 2, 3, 7, 224, 641, 65537, 2**31 - 1]
    for divisor, multiplier, shift in zip(divisors, *reciprocals(divisors), strict=True):
        assert -(2**31) <= multiplier < 2**31
        last = (2**31 - 1) // divisor * divisor
        for n in (0, divisor - 1, divisor, last - 1, last, 2**31 - 1):
            assert ((n * (multiplier % 2**32) >> 32) + n) >> shift == n // divisor
