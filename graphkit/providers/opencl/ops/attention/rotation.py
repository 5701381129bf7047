"""Rotary embedding."""

from __future__ import annotations

import attrs

from graphkit.ir import Node
from graphkit.providers.opencl.codegen.sources import kernel_source
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.lowering.nodes import input_of, output_of
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.attention.heads import (
    head_arguments,
    row_defines,
    row_team,
    split_heads,
    zeros,
)
from graphkit.providers.opencl.ops.elementwise import widened
from graphkit.providers.opencl.ops.indexing import Addressing, take


@attrs.frozen
class Rotation:
    """Angles that broadcast to [batch, 1, sequence, columns], for a head's first `size` features.

    They have a column for each pair of features or, if `is_per_feature`, for each feature.
    """

    cos: View
    sin: View
    size: int
    interleaved: bool
    is_per_feature: bool = False


def rotation_arguments(ctx: Context, rotation: Rotation | None) -> list[Argument]:
    """The ROTATION_PARAMETERS of attention/rotation.cl."""
    if rotation is None:
        return [zeros(ctx).storage, (), zeros(ctx).storage, (), ()]
    pairs = rotation.size // 2
    features = (2, 1) if rotation.interleaved else (1, pairs)
    columns = features if rotation.is_per_feature else (1, 0)
    cos, sin = (_angle_arguments(ctx, table) for table in (rotation.cos, rotation.sin))
    return [*cos, *sin, (pairs, *features, *columns)]


def _angle_arguments(ctx: Context, table: View) -> list[Argument]:
    wide = ctx.reused("wide angles", table, lambda: widened(ctx, table))
    return head_arguments(wide.broadcast_to((1,) * (4 - wide.rank) + wide.shape))


def angles_at(ctx: Context, table: View, positions: View) -> View:
    """A table's rows for [batch, sequence] positions. The layers of a model share the result."""

    def look_up() -> View:
        addressing = Addressing.of_slices(table, positions.regrouped((*positions.shape, 1)))
        return take(ctx, addressing, ctx.empty(addressing.places.shape, table.dtype))

    return ctx.reused("angles", (table, positions), look_up)


def over_heads(table: View, wanted: tuple[int, int, int]) -> View:
    """[batch, sequence, pairs] angles, with an axis for the heads."""
    fits = all(size in (1, whole) for size, whole in zip(table.shape, wanted, strict=False))
    if table.rank != 3 or not fits or table.shape[2] != wanted[2]:
        raise ValueError(f"the caches must give {list(wanted)}, not {list(table.shape)}")
    batch, *others = table.shape
    sample, *strides = table.strides
    return attrs.evolve(table, shape=(batch, 1, *others), strides=(sample, 0, *strides))


def rotation_of(ctx: Context, node: Node, x: View) -> Rotation:
    """What a RotaryEmbedding node does to some heads."""
    batch, _, length, depth = x.shape
    size = node.attrs.get("rotary_embedding_dim") or depth
    if size % 2 or not 0 <= size <= depth:
        raise ValueError(f"cannot rotate {size} features, in pairs, of a head of {depth}")
    tables = [ctx.view(input_of(node, index)) for index in (1, 2)]
    if (positions := node.input(3)) is not None:
        tables = [angles_at(ctx, table, ctx.view(positions)) for table in tables]
    cos, sin = (over_heads(table, (batch, length, size // 2)) for table in tables)
    return Rotation(cos, sin, size, bool(node.attrs.get("interleaved")))


@lowers("RotaryEmbedding")
def _lower_rotary_embedding(ctx: Context, node: Node) -> None:
    heads = node.attrs.get("num_heads", 0)
    x = split_heads(ctx.view(input_of(node)), heads)
    angles = rotation_arguments(ctx, rotation_of(ctx, node, x))
    out = split_heads(ctx.output(output_of(node)), heads)
    source = kernel_source(
        "attention/rotation.cl", "attention/rotate.cl", **row_defines(ctx.target, x.dtype)
    )
    items = x.shape[0] * x.shape[2] * row_team(ctx.target)
    args = [*head_arguments(x), *head_arguments(out), x.shape[1:], items, *angles]
    ctx.launch_items(source, args, items)
