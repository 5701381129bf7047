"""How a GPU shares out a matrix product, for `MatMul` and for convolution alike."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence

import attrs

from graphkit.errors import DeviceError
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up, tiling
from graphkit.providers.opencl.codegen.sources import kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.chains import Chain
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.types import DType
from graphkit.types.tracing import for_each_shape

GPU_PANEL = 32
"""Columns in a panel of weights. It suits every blocking, so weights are packed only once."""


@attrs.frozen
class Blocking:
    """One work-group's share of a product. kernels_cl/matmul/gpu_blocks.cl explains the sizes."""

    down: int
    across: int
    rows: int
    vectors: int
    slices: int
    step: int
    buffers: int
    speed: float = 1.0
    """Beside the largest's, estimated from how many of its loop's instructions multiply."""

    @property
    def threads(self) -> int:
        return self.down * self.across * self.slices

    @property
    def block(self) -> tuple[int, int]:
        return self.down * self.rows, self.across * self.vectors * 4

    @property
    def defines(self) -> dict[str, int]:
        sizes = attrs.asdict(self, filter=attrs.filters.exclude("speed"))
        return {"PANEL": GPU_PANEL} | {name.upper(): size for name, size in sizes.items()}

    def fits(self, target: Target, itemsize: int) -> bool:
        staged = self.buffers * self.slices * self.step * (sum(self.block) + 4)
        local_memory = max(staged, 16 * self.threads) * itemsize
        return self.threads <= target.group_size and local_memory <= target.local_memory

    def cost(self, target: Target, shape: Sequence[int], depth: int) -> float:
        """How long the busiest compute unit works, in no particular unit."""
        rows, cols = self.block
        turns = blocks_in(tiling(shape, rows, cols)[-1], target.compute_units)
        return turns * rows * cols * round_up(depth or 1, self.slices * self.step) / self.speed


_LARGE = Blocking(16, 8, 8, 2, slices=1, step=16, buffers=2)
_SMALLER = (
    Blocking(8, 8, 8, 1, slices=4, step=8, buffers=2, speed=0.8),
    Blocking(4, 8, 4, 1, slices=8, step=8, buffers=2, speed=0.5),
)
_MODEST = Blocking(4, 8, 4, 1, slices=1, step=16, buffers=1)


@functools.cache
def blockings(target: Target, itemsize: int) -> list[Blocking]:
    """Those that a device has room for. The largest has the target's tile, which can be tuned."""
    large = attrs.evolve(_LARGE, rows=target.tiles.rows, vectors=target.tiles.vectors)
    for listed in ([large, *_SMALLER], [_MODEST]):
        if fitting := [blocking for blocking in listed if blocking.fits(target, itemsize)]:
            return fitting
    raise DeviceError(f"Matrix products need work-groups of {_MODEST.threads} or more.")


def best_blocking(target: Target, itemsize: int, shape: Sequence[int], depth: int) -> Blocking:
    """The quickest for a result of this described shape, with `depth` terms in each sum."""
    return blockings(target, itemsize)[_cheapest(target, itemsize, shape, depth)]


@for_each_shape
def _cheapest(target: Target, itemsize: int, shape: Sequence[int], depth: int) -> int:
    costs = [each.cost(target, shape, depth) for each in blockings(target, itemsize)]
    return costs.index(min(costs))


def launch_product(
    ctx: Context,
    file: str,
    dtype: DType,
    args: Sequence[Argument],
    shape: tuple[int, ...],
    depth: int,
    chain: Chain,
    defines: Mapping[str, object] | None = None,
    lone_row: str = "",
) -> None:
    """Run the product whose operands `file` defines, with `args` as its PRODUCT_PARAMETERS.

    `shape` describes the result. Every blocking is built, since another shape may prefer another.
    `lone_row` is a kernel for matrices of one row, which takes a panel to a work-group.
    """
    common = {**type_defines("X", dtype), **chain.defines, **(defines or {})}
    sources = {
        blocking: kernel_source(file, "matmul/gpu_blocks.cl", **blocking.defines, **common)
        for blocking in blockings(ctx.target, dtype.itemsize)
    }
    for source in sources.values():
        ctx.prepare(source)
    if lone_row:
        by_row = kernel_source(file, lone_row, PANEL=GPU_PANEL, **common)
        ctx.prepare(by_row)
    if lone_row and shape[-3] == 1:
        source, block, threads = by_row, (1, GPU_PANEL), ctx.target.group_size
    else:
        best = best_blocking(ctx.target, dtype.itemsize, shape, depth)
        source, block, threads = sources[best], best.block, best.threads
    blocks = tiling(shape, *block)
    ctx.launch(source, [*args, depth, shape, blocks, *chain.args], blocks[-1], [threads])
