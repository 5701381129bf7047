"""Products and lookups with narrow weights, with what numpy makes of them in float64.

As a script it runs small ones, for a simulated device.
"""

import math
import os

import ml_dtypes
import numpy as np

import graphkit as gk
from tests.opencl.support import Cases, assert_close, sample

LEVELS = {
    "int2": (-2, 2), "uint4": (0, 16), "int4": (-8, 8), "int8": (-128, 128), "uint8": (0, 256),
}  # fmt: skip


def packed(levels, bits):
    """The last axis, as bytes whose lowest bits come first."""
    each = 8 // bits
    levels = np.pad(levels, [(0, 0)] * (levels.ndim - 1) + [(0, -levels.shape[-1] % each)])
    return sum(levels[..., n::each] << n * bits for n in range(each)).astype(np.uint8)


def rounded_to_bytes(a):
    """What accuracy level 4 allows: each 32 terms of a row share a scale."""
    groups = np.pad(a, [(0, 0)] * (a.ndim - 1) + [(0, -a.shape[-1] % 32)])
    groups = groups.reshape(*a.shape[:-1], -1, 32).astype(np.float64)
    scales = np.abs(groups).max(axis=-1, keepdims=True) / 127
    steps = np.rint(groups / np.where(scales, scales, 1))
    return (steps * scales).reshape(*a.shape[:-1], -1)[..., : a.shape[-1]]


class NarrowCases(Cases):
    """Its sessions fold constants, as they do by default."""

    def __init__(self):
        super().__init__(opset={"": 25, "com.microsoft": 1})
        self.rng = np.random.default_rng(0)

    def n_bits(self, a, width, bits=4, block=32, zeros=None, level=0, bias=False, exact=None):
        """A MatMulNBits, and a function that gives its result. Its scales fit the dtype `exact`."""
        depth, dtype = a.shape[-1], a.dtype
        grid = (width, math.ceil(depth / block))
        levels = self.rng.integers(0, 1 << bits, (*grid, block))
        scales = self.rng.uniform(-1, 1, grid).astype(exact or dtype).astype(dtype)
        points, stored = np.full(grid, 1 << bits - 1), None
        if zeros == "packed":
            stored = packed(points := self.rng.integers(0, 1 << bits, grid), bits)
        elif zeros == "float":
            stored = points = self.rng.uniform(0, 1 << bits, grid).astype(dtype)
        added = sample(width, dtype) if bias else None
        product = self.op(
            "MatMulNBits", a, packed(levels, bits), scales, stored, None, added, K=depth, N=width,
            bits=bits, block_size=block, accuracy_level=level, domain="com.microsoft",
        )  # fmt: skip
        weights = ((levels - points[..., None]) * scales[..., None]).reshape(width, -1)[:, :depth]
        return product, lambda x: (x @ weights.T + (added if bias else 0)).astype(dtype)

    def add_n_bits(self, shape, width, rounds=False, dtype=np.float32, **form):
        a = self.random(*shape, dtype=dtype)
        product, expect = self.n_bits(a, width, **form)
        fed = self.feeds[a.name]
        self.add(product, expect(rounded_to_bytes(fed) if rounds else fed))

    def dequantized(self, shape, dtype, axis=None, block=0, zeros=False, limits=None):
        """A DequantizeLinear of constants, and its value."""
        limits, kind = limits or LEVELS[dtype], getattr(ml_dtypes, dtype, dtype)
        levels, grid = self.rng.integers(*limits, shape), [1, 1]
        if axis is not None:
            grid = list(shape) if block else [1, 1]
            grid[axis] = math.ceil(shape[axis] / (block or 1))
        scales = self.rng.uniform(0.01, 0.02, grid).astype(np.float32)
        points = self.rng.integers(*limits, grid) * zeros
        stored = grid if block else () if axis is None else -1
        outlet = self.op.DequantizeLinear(
            self.graph.constant(levels.astype(kind)), scales.reshape(stored),
            points.astype(kind).reshape(stored) if zeros else None,
            axis=axis or 0, block_size=block,
        )  # fmt: skip
        if block:
            scales, points = (
                each.take(np.arange(shape[axis]) // block, axis) for each in (scales, points)
            )
        return outlet, ((levels - points) * scales).astype(np.float32)

    def halves(self, shape, dtype):
        values = sample(shape).astype(dtype)
        return self.graph.constant(values).cast("float32"), values.astype(np.float32)

    def add_product(self, rows, weights, transposed=False):
        outlet, values = (each.T if transposed else each for each in weights)
        a = self.random(*rows, len(values))
        self.add(a @ outlet, (self.feeds[a.name] @ values.astype(np.float64)).astype(np.float32))

    def add_lookup(self, table, axis):
        indices = np.array([[0, -1, 7], [7, 3, -table[1].shape[axis]]])
        self.add(table[0].gather(self.feed(indices), axis), table[1].take(indices, axis))

    def add_integers(self, shape, width, a_type, b_type, b_zero=None, limits=None):
        """A MatMulInteger whose first row and columns are as large as they can be."""
        low, high = limits or LEVELS[b_type]
        a = self.rng.integers(*LEVELS[a_type], shape).astype(a_type)
        b = self.rng.integers(low, high, (shape[-1], width)).astype(b_type)
        a.reshape(-1, shape[-1])[0], b[:, 0], b[:, 1] = LEVELS[a_type][1] - 1, low, high - 1
        a_zero = np.array(3, a_type)
        if b_zero == "columns":
            b_zero = self.rng.integers(low, high, width)
        b_zero = None if b_zero is None else np.asarray(b_zero, b_type)
        product = self.op.MatMulInteger(self.feed(a), b, self.feed(a_zero), b_zero)
        expected = (a.astype(int) - 3) @ (b.astype(int) - (0 if b_zero is None else b_zero))
        self.add(product, expected.astype(np.int32))

    def session(self, **options):
        return gk.Session(self.model, gk.SessionOptions(**options), providers=["opencl"])

    def check(self, tolerance=None):
        session = self.session()
        actual = session.run(self.feeds)
        assert set(session.placement.values()) - {"plan"} == {"opencl"}
        for name, value in self._expected.items():
            assert_close(actual[name], value, name, tolerance)


if __name__ == "__main__":
    cases, is_cpu = NarrowCases(), os.environ["GRAPHKIT_OPENCL_KERNELS"] != "gpu"
    for rows in (1, 3):
        cases.add_n_bits((rows, 37), 35, zeros="packed", block=16, exact=ml_dtypes.bfloat16)
        cases.add_n_bits((rows, 37), 35, level=4, rounds=is_cpu, exact=ml_dtypes.bfloat16)
        cases.add_integers((rows, 70), 5, "uint8", "int8")
        cases.add_product((rows,), cases.halves((31, 35), np.float16))
    cases.add_lookup(cases.dequantized((31, 35), "int4", 1, 8, zeros=True), 0)
    cases.add_lookup(cases.halves((31, 35), np.float16), 1)
    cases.check()
    print(gk.devices()[0].platform)
