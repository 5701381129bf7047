"""Views as [batch, heads, sequence, features], and what all kernels over them need."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.sources import type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import CACHE_STATE_SIZE, Argument, Context
from graphkit.types import INT32, DType

_GPU_TEAM = 8


def by_head(shape: tuple[int, ...], heads: int) -> tuple[int, ...]:
    """A shape as [batch, heads, sequence, features]."""
    if len(shape) == 4:
        return shape
    if len(shape) != 3 or heads < 1 or shape[2] % heads:
        raise ValueError(f"an input of shape {list(shape)} does not split into {heads} heads")
    return shape[0], heads, shape[1], shape[2] // heads


def split_heads(x: View, heads: int) -> View:
    """`x` as [batch, heads, sequence, features]."""
    if x.rank == 4:
        return x
    shape, (sample, row, feature) = by_head(x.shape, heads), x.strides
    return attrs.evolve(x, shape=shape, strides=(sample, feature * shape[3], row, feature))


def grouped(x: View, groups: int) -> View:
    """[batch, heads, ...] as [batch, groups, heads that share a key head, ...]."""
    batch, heads, *sizes = x.shape
    sample, head, *strides = x.strides
    each = heads // groups
    return attrs.evolve(
        x, shape=(batch, groups, each, *sizes), strides=(sample, head * each, head, *strides)
    )


def head_arguments(x: View) -> list[Argument]:
    """The storage and layout that attention/rotation.cl reads."""
    return [x.storage, (*x.strides, x.offset)]


def row_team(target: Target) -> int:
    """How many work-items share the copying or rotating of a row."""
    return _GPU_TEAM if target.family == "gpu" else 1


def row_defines(target: Target, dtype: DType) -> dict[str, object]:
    """The macros that attention/rotation.cl needs."""
    return {"TEAM": row_team(target), **type_defines("X", dtype)}


def neutral(ctx: Context) -> View:
    """The band of all keys, then zeros: no shift, and the state of a cache that shares nothing."""
    numbers = [0, np.iinfo(INT32).max, *[0] * CACHE_STATE_SIZE]
    return ctx.reused("neutral", (), lambda: ctx.constant(np.array(numbers, INT32)))


def zeros(ctx: Context) -> View:
    """The zeros of `neutral`."""
    return neutral(ctx).sliced(0, 2, CACHE_STATE_SIZE)


def wanted_output(node: Node, index: int) -> Outlet | None:
    """An optional output, if anything reads it."""
    outlet = node.outputs[index] if index < len(node.outputs) else None
    return outlet if outlet is not None and outlet.is_used else None
