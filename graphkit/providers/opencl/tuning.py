"""Times the kernels' variants on a device, and keeps the fastest for later sessions."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import attrs
import numpy as np

from graphkit.errors import DeviceError
from graphkit.ir import Graph, Outlet
from graphkit.providers.base import Executable, RunContext
from graphkit.providers.opencl.codegen.targets import Target, choose_target
from graphkit.providers.opencl.device.discovery import DeviceChoice, DeviceInfo, open_device
from graphkit.providers.opencl.device.tuning_cache import attention_rows, product_tiles, save_target
from graphkit.providers.opencl.lowering.context import Resources
from graphkit.providers.opencl.provider import OpenCLProvider
from graphkit.types import Array

__all__ = ["Tuning", "tune"]

_ROUNDS = 12
_TOLERANCE = 1e-4
# A variant must win by this much, so that noise does not displace the table's choice.
_MARGIN = 1.03
# Rows, depth and columns. The last is there to leave every tile partly empty.
_PRODUCTS = ((128, 384, 1536), (128, 1536, 384), (512, 768, 768), (37, 19, 53))
# Heads, queries, keys and depth.
_ATTENTIONS = ((12, 256, 256, 64), (2, 37, 53, 19))


@attrs.frozen
class Tuning:
    """What `tune` chose for a device."""

    device: DeviceInfo
    choices: dict[str, int]
    speedups: dict[str, float]
    """For "matmul" and "attention", how many times faster than with the built-in choices."""
    path: Path | None
    """Where the choices are kept. None if the cache cannot be written, and they are lost."""


def tune(
    device: DeviceChoice = None, progress: Callable[[int, int], object] | None = None
) -> Tuning:
    """Find the fastest tile sizes and multiply-add form for a device, and cache them on disk.

    Sessions made afterwards use them, in any process. Run it on an idle machine; it takes some
    seconds. `progress(done, total)` is called as variants are tried. The cache is under
    `GRAPHKIT_CACHE_DIR`, by default the user's cache folder for graphkit.
    """
    info, opened = open_device(device)
    table = choose_target(opened.capabilities)
    forms = [table.explicit_fma, not table.explicit_fma]
    tiles, rows = product_tiles(table), attention_rows(table)
    contest = _Contest(info, len(forms) + len(tiles) + len(rows), progress)

    products = _products(table)
    best, by_form = contest.run(products, [attrs.evolve(table, explicit_fma=f) for f in forms])
    best, by_tile = contest.run(products, [_with_tiles(best, rows=r, vectors=v) for r, v in tiles])
    best, by_rows = contest.run(_attentions(), [_with_tiles(best, attention_rows=r) for r in rows])
    return Tuning(
        device=info,
        choices={**attrs.asdict(best.tiles), "explicit_fma": best.explicit_fma},
        speedups={"matmul": by_form * by_tile, "attention": by_rows},
        path=save_target(opened, best),
    )


def _with_tiles(target: Target, **sizes: int) -> Target:
    return attrs.evolve(target, tiles=attrs.evolve(target.tiles, **sizes))


class _Workload:
    """A graph, its feeds and the results that numpy gives."""

    def __init__(self) -> None:
        self.graph = Graph(opset=21)
        self.feeds: list[Array] = []
        self.expected: list[Array] = []
        self._random = np.random.default_rng(0)

    def sample(self, *shape: int) -> Array:
        return self._random.standard_normal(shape, np.float32)

    def feed(self, array: Array) -> Outlet:
        self.feeds.append(array)
        return self.graph.input(f"x{len(self.feeds)}", array.dtype, array.shape)

    def expect(self, outlet: Outlet, array: Array) -> None:
        self.expected.append(array)
        self.graph.output(outlet, f"y{len(self.expected)}")


def _products(target: Target) -> _Workload:
    work, sizes = _Workload(), list(_PRODUCTS)
    if target.family == "gpu":
        # A GPU uses the tile only in products that give every compute unit several blocks.
        sizes.insert(0, (128 * target.compute_units, 768, 768))
    pairs = [(work.sample(rows, depth), work.sample(depth, cols)) for rows, depth, cols in sizes]
    # A tile must also fit the device with the widest elements.
    pairs.append(((pairs[-1][0] * 9).astype(np.int64), (pairs[-1][1] * 9).astype(np.int64)))
    for a, b in pairs:
        weights = work.graph.initializer(f"w{len(work.feeds)}", b)
        work.expect(work.graph.op("MatMul", work.feed(a), weights), a @ b)
    return work


def _attentions() -> _Workload:
    work = _Workload()
    op = work.graph.op
    for heads, queries, keys, depth in _ATTENTIONS:
        q, k = work.sample(heads, queries, depth) / depth, work.sample(heads, depth, keys)
        v = work.sample(heads, keys, depth)
        weights = op("Softmax", op("MatMul", work.feed(q), work.feed(k)))
        powers = np.exp(q @ k)
        work.expect(op("MatMul", weights, work.feed(v)), powers @ v / powers.sum(-1, keepdims=True))
    return work


class _Variant(OpenCLProvider):
    """A workload, compiled for a target of the tuner's choosing."""

    def __init__(self, device: DeviceInfo, target: Target, work: _Workload) -> None:
        super().__init__(device)
        self._resources = Resources(self._device, target)
        self.target = target
        self.seconds = math.inf
        self._feeds = [self.to_device(array) for array in work.feeds]
        compiled = self.compile(work.graph)
        assert isinstance(compiled, Executable)
        self._compiled = compiled
        for result, expected in zip(
            compiled.run(self._feeds, RunContext()), work.expected, strict=True
        ):
            error = np.abs(result.numpy() - expected).max()
            if not error <= _TOLERANCE * np.abs(expected).max():
                raise DeviceError(f"{device.name} gave a wrong result while tuning.")

    def time_once(self) -> None:
        start = time.perf_counter()
        self._compiled.run(self._feeds, RunContext())
        self.synchronize()
        self.seconds = min(self.seconds, time.perf_counter() - start)


@attrs.define
class _Contest:
    device: DeviceInfo
    total: int
    progress: Callable[[int, int], object] | None
    done: int = 0

    def run(self, work: _Workload, targets: Sequence[Target]) -> tuple[Target, float]:
        """The best of the targets that work, and its speed as a multiple of the first's."""
        variants: list[_Variant] = []
        for target in targets:
            try:
                variants.append(_Variant(self.device, target, work))
            except DeviceError:
                if not variants:
                    raise
            self.done += 1
            if self.progress is not None:
                self.progress(self.done, self.total)
        # Taking turns spreads any disturbance over all the variants.
        for _ in range(_ROUNDS):
            for variant in variants:
                variant.time_once()
        fastest = min(variants, key=lambda variant: variant.seconds)
        speedup = variants[0].seconds / fastest.seconds
        return (fastest.target, speedup) if speedup >= _MARGIN else (targets[0], 1.0)
