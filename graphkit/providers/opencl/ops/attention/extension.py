"""What comes before a decoder's attention: rotating new tokens, and adding them to the cache."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import attrs

from graphkit.ir import Node, Outlet
from graphkit.ir.doors.looking import uses
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.sources import KernelSource, kernel_source
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context, GrowingCache
from graphkit.providers.opencl.ops.attention.heads import (
    head_arguments,
    row_defines,
    row_team,
    zeros,
)
from graphkit.providers.opencl.ops.attention.rotation import Rotation, rotation_arguments

FILES = ("attention/operands.cl", "attention/rotation.cl", "attention/cache.cl")
_CPU_ROWS_EACH = 64


@attrs.frozen
class Cache:
    """A layer's keys and values before and after a step, and the nodes that make the step.

    Either list may be empty, and a present value that nothing wants is None.
    """

    past: Sequence[Outlet]
    present: Sequence[Outlet | None]
    nodes: Collection[Node]

    @property
    def is_handed_round(self) -> bool:
        """Whether the region is only fed the past for this step, and only returns the present."""
        ends = [*self.past, *(value for value in self.present if value is not None)]
        return (
            len(set(ends)) == 4
            and all(reader in self.nodes for value in ends for reader in value.consumers)
            and all(value.is_input and len(uses(value)) == 1 for value in self.past)
            and all(value.is_output for value in ends[2:])
        )


@attrs.frozen
class Extension:
    """The work of attention/cache.cl, not yet launched. It writes `operands`: q, k and v."""

    operands: Sequence[View]
    state: View
    args: Sequence[Argument]


def extension(
    ctx: Context,
    new: Sequence[View],
    cache: Cache,
    rotation: Rotation | None,
    shifts: View | None = None,
    room: int | None = None,
) -> Extension:
    """For new queries, keys and values of one dtype. It binds the cache's present values.

    The present has `room` rows, by default just enough. `shifts` is as in attention/cache.cl.
    """
    q, k, v = new
    past = [ctx.view(value) for value in cache.past] or [x.sliced(2, 0, 0) for x in (k, v)]
    kept, added = past[0].shape[2], k.shape[2]
    for old, x in zip(past, (k, v), strict=True):
        if old.shape != (*x.shape[:2], kept, x.shape[3]):
            raise ValueError(f"a past of shape {list(old.shape)} does not fit {list(x.shape)}")
    room = kept + added if room is None else room
    present = [ctx.empty((*x.shape[:2], room, x.shape[3]), x.dtype) for x in (k, v)]
    for outlet, view in zip(cache.present, present, strict=False):
        if outlet is not None:
            ctx.bind(outlet, view)
    state = zeros(ctx)
    if cache.is_handed_round and room == kept + added:
        wanted = [outlet for outlet in cache.present if outlet is not None]
        state = ctx.let_grow(GrowingCache(cache.past, wanted, may_overwrite=shifts is not None))
    sizes = (k.shape[1], q.shape[1] // k.shape[1], q.shape[2], added, room, k.shape[3], v.shape[3])
    args = [
        *(argument for x in (*new, *past) for argument in head_arguments(x)),
        *((zeros(ctx), 0) if shifts is None else (shifts, shifts.strides[0])),
        (*sizes, kept),
        *rotation_arguments(ctx, rotation),
    ]
    return Extension([ctx.empty(q.shape, q.dtype), *present], state, args)


def extension_source(ctx: Context, work: Extension) -> KernelSource:
    """The kernel that does only this work."""
    defines = row_defines(ctx.target, work.operands[0].dtype)
    return kernel_source(*FILES, "attention/extend.cl", **defines)


def launch_extension(ctx: Context, work: Extension) -> None:
    """Do the work in a launch of its own."""
    q, k, v = work.operands
    rows = k.shape[2] + q.shape[1] // k.shape[1] * q.shape[2]
    each = _CPU_ROWS_EACH if ctx.target.family == "cpu" else 1
    items = k.shape[0] * k.shape[1] * blocks_in(rows, each) * row_team(ctx.target)
    args = [q.storage, k.storage, v.storage, work.state, each, items, *work.args]
    ctx.launch_items(extension_source(ctx, work), args, items)
