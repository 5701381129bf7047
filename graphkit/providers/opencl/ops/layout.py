"""Operators that only rearrange elements. Most become other strides over the same storage."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.ops import input_named
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    constant_number,
    dtype_of,
    given_inputs,
    has_known_structure,
    input_of,
    known_integers,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import copy, fill, prepare_copy, reshape
from graphkit.types.tracing import fingerprint, present_value


@lowers("BitCast")
def _lower_bit_cast(ctx: Context, node: Node) -> None:
    outlet = output_of(node)
    ctx.bind(outlet, ctx.view(input_of(node)).reinterpreted(dtype_of(outlet)))


def _is_inference(node: Node, target: Target) -> bool:
    training = input_named(node, "training_mode")
    return training is None or 0 in (constant_number(training), constant_number(node.inputs[1]))


@lowers("Dropout", supports=_is_inference)
def _lower_dropout(ctx: Context, node: Node) -> None:
    ctx.bind(output_of(node), ctx.view(input_of(node)))
    for mask in node.outputs[1:]:
        if mask is not None and mask.is_used:
            fill(ctx, ctx.output(mask), 1)


@lowers("Transpose")
def _lower_transpose(ctx: Context, node: Node) -> None:
    view = ctx.view(input_of(node))
    permutation = node.attrs.get("perm") or range(view.rank)[::-1]
    ctx.bind(output_of(node), view.transposed(permutation))


@lowers("Expand")
def _lower_expand(ctx: Context, node: Node) -> None:
    outlet = output_of(node)
    ctx.bind(outlet, ctx.view(input_of(node)).broadcast_to(shape_of(outlet)))


@lowers("Tile")
def _lower_tile(ctx: Context, node: Node) -> None:
    view, shape = ctx.view(input_of(node)), shape_of(output_of(node))
    spaced = [size for own in view.shape for size in (1, own)]
    pairs = zip(shape, view.shape, strict=True)
    repeated = [size for whole, own in pairs for size in (whole // own, own)]
    tiles = reshape(ctx, view, spaced).broadcast_to(repeated)
    ctx.bind(output_of(node), reshape(ctx, tiles, shape))


@lowers("Slice", supports=has_known_structure)
def _lower_slice(ctx: Context, node: Node) -> None:
    view, shape = ctx.view(input_of(node)), shape_of(output_of(node))
    starts = known_integers(node, "starts")
    axes = known_integers(node, "axes") or range(len(starts))
    steps = known_integers(node, "steps") or [1] * len(starts)
    for axis, start, step in zip(axes, starts, steps, strict=True):
        size = view.shape[axis]
        first = min(max(start + size if start < 0 else start, 0), size - 1)
        view = view.sliced(axis, first, shape[axis], step)
    ctx.bind(output_of(node), view)


def _has_all_outputs(node: Node, target: Target) -> bool:
    return None not in node.outputs


@lowers("Split", supports=_has_all_outputs)
def _lower_split(ctx: Context, node: Node) -> None:
    view, axis = ctx.view(input_of(node)), node.attrs.get("axis", 0)
    start = 0
    for part in node.outputs:
        ctx.bind(part, view.sliced(axis, start, shape_of(part)[axis]))
        start += shape_of(part)[axis]


@lowers("Concat")
def _lower_concat(ctx: Context, node: Node) -> None:
    parts = [ctx.view(outlet) for outlet in given_inputs(node)]
    outlet, axis = output_of(node), node.attrs["axis"]
    largest = max(parts, key=lambda part: present_value(part.size))
    whole = ctx.concat_destination(node, None if outlet.is_output else largest.order)
    prepare_copy(ctx, whole.dtype)
    start = 0
    for part in parts:
        if part.size:
            place = whole.sliced(axis, start, part.shape[axis])
            if part != place and (pair := fingerprint((part, place))) not in ctx.copies:
                ctx.copies.add(pair)
                copy(ctx, part, place)
            start += part.shape[axis]


@lowers("DepthToSpace", "SpaceToDepth")
def _lower_depth_and_space(ctx: Context, node: Node) -> None:
    view, outlet = ctx.view(input_of(node)), output_of(node)
    block = node.attrs["blocksize"]
    depth_first = node.attrs.get("mode", "DCR") == "DCR"
    batch, channels, height, width = view.shape
    if node.op_type == "SpaceToDepth":
        split = (batch, channels, height // block, block, width // block, block)
        permutation = (0, 3, 5, 1, 2, 4) if depth_first else (0, 1, 3, 5, 2, 4)
    elif depth_first:
        split = (batch, block, block, channels // block**2, height, width)
        permutation = (0, 3, 4, 1, 5, 2)
    else:
        split = (batch, channels // block**2, block, block, height, width)
        permutation = (0, 1, 4, 2, 5, 3)
    moved = reshape(ctx, view, split).transposed(permutation)
    ctx.bind(outlet, reshape(ctx, moved, shape_of(outlet)))
