"""Attention as one kernel, which never stores the scores."""

from __future__ import annotations

import enum
from collections.abc import Callable, Mapping, Sequence

import attrs

from graphkit.providers.opencl.codegen.expressions import Expr
from graphkit.providers.opencl.codegen.matrix_stacks import MatrixAxes, blocks_in, round_up
from graphkit.providers.opencl.codegen.sources import computed_dtype, kernel_source, type_defines
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.chains import bind_chain, loads_of
from graphkit.providers.opencl.lowering.context import Argument, Context
from graphkit.providers.opencl.ops.attention import extension
from graphkit.providers.opencl.ops.attention.extension import Extension
from graphkit.providers.opencl.ops.attention.heads import grouped, neutral, row_defines, zeros
from graphkit.providers.opencl.ops.elementwise import copied, prepare_copy, widened
from graphkit.types import FLOAT32, DType

_MAX_DEPTH = 256
_CPU_QUERY_VECTORS = 8
_CPU_FEW_QUERIES = 3
_CPU_MANY_QUERIES = 80
# The sizes that kernels_cl/attention/gpu.cl is written for.
_GPU_ACROSS, _GPU_KEYS, _GPU_STAGE_DEPTH = 8, 64, 32
_GPU_DOWN = 16
_GPU_ROWS = (4, 2, 1)
_SHARED = "attention/operands.cl"
_QUOTIENT = "((sum) * (1.0f / (total)))"


class Zeros(enum.Enum):
    """Which queries give zeros, where a plain softmax gives NaN."""

    NONE = _QUOTIENT
    UNDEFINED = f"(total > 0 ? {_QUOTIENT} : FLOATS(0))"
    """Those whose softmax is NaN for any reason."""
    BLIND = f"(total == 0 ? FLOATS(0) : {_QUOTIENT})"
    """Those that see no key."""


@attrs.frozen
class Scoring:
    """How the products of queries and keys become what the softmax takes."""

    value: Expr
    shape: tuple[int, ...]
    """Of the scores. It may group the leading axes otherwise than the operands do."""
    zeros: Zeros
    is_rising: bool
    """Whether `value` never falls as the product rises."""
    band: View | None = None
    """[batch, 1, queries, 2], as in attention/operands.cl."""


def has_kernel(target: Target, depth: int, value_depth: int, *dtypes: DType) -> bool:
    """Whether one kernel can attend over heads of these sizes and dtypes."""
    is_single = all(computed_dtype(dtype) == FLOAT32 for dtype in dtypes)
    has_room = target.family == "cpu" or bool(_gpu_rows(target, depth))
    return is_single and max(depth, value_depth) <= _MAX_DEPTH and has_room


def _gpu_rows(target: Target, depth: int) -> list[int]:
    """The queries that a work-item may take, most first, within the device's limits."""
    query_floats = round_up(depth or 1, _GPU_STAGE_DEPTH) + 4 + _GPU_KEYS + 4 + _GPU_ACROSS
    room = target.local_memory // 4 - _GPU_KEYS * (_GPU_STAGE_DEPTH + 4)
    if target.group_size < _GPU_DOWN * _GPU_ACROSS:
        return []
    return [rows for rows in _GPU_ROWS if rows * _GPU_DOWN * query_floats <= room]


def attend(ctx: Context, operands: Sequence[View], scoring: Scoring, out: View) -> None:
    """Attend over q, k transposed and v, whose leading axes broadcast."""
    masks = _masks(ctx, scoring, out.shape[-2])
    _launch(ctx, operands, scoring, masks, _band(ctx, scoring, out), out)


def attend_by_head(
    ctx: Context, given: Sequence[View] | Extension, scoring: Scoring, out: View
) -> None:
    """Attend over q, k and v as [batch, heads, sequence, features], or those that some work writes.

    Runs of query heads may share a head of keys and values. Keys beyond the scores' are hidden.
    """
    work = given if isinstance(given, Extension) else None
    q, k, v = given.operands if isinstance(given, Extension) else given
    key_heads, group = k.shape[1], q.shape[1] // k.shape[1]
    k, v = (x.sliced(2, 0, scoring.shape[3]) for x in (k, v))
    views = [q, k.swapped(), v, _band(ctx, scoring, out), out, *_masks(ctx, scoring, q.shape[2])]
    views = [grouped(view, key_heads) for view in views]
    if ctx.target.family == "gpu" and q.shape[2] == 1:
        # The heads that share keys are then the rows of one matrix, and read them together.
        views = [x if n in (1, 2) else x.transposed((0, 1, 3, 2, 4)) for n, x in enumerate(views)]
        group = 1
    q, k, v, band, out, *masks = views
    scoring = attrs.evolve(scoring, shape=(*out.shape[:-1], v.shape[-2]))
    _launch(ctx, (q, k, v), scoring, masks, band, out, _Heads(key_heads, group, work))


@attrs.frozen
class _Heads:
    """A sample's heads of keys, how many matrices share each, and the work that writes them."""

    count: int = 1
    group: int = 1
    work: Extension | None = None


def _band(ctx: Context, scoring: Scoring, out: View) -> View:
    band = neutral(ctx).sliced(0, 0, 2) if scoring.band is None else scoring.band
    return band.broadcast_to((*out.shape[:-1], 2))


def _masks(ctx: Context, scoring: Scoring, queries: int) -> list[View]:
    """What the scoring loads. A CPU reads a vector of queries, so it turns a shared mask."""

    def turned(mask: View) -> View:
        if ctx.target.family != "cpu" or mask.rank < 2:
            return mask
        prepare_copy(ctx, mask.dtype)
        whole = mask.broadcast_to(scoring.shape)
        if queries < _CPU_MANY_QUERIES or whole.strides[-2] in (0, 1):
            return mask
        for axis in range(mask.rank):
            if mask.strides[axis] == 0:
                mask = mask.sliced(axis, 0, 1)
        if mask.size == whole.size:
            return mask
        order = (*range(mask.rank - 2), mask.rank - 1, mask.rank - 2)
        return ctx.reused("turned mask", mask, lambda: copied(ctx, mask, order))

    return [turned(mask).broadcast_to(scoring.shape) for mask in loads_of(scoring.value)]


def _launch(
    ctx: Context,
    operands: Sequence[View],
    scoring: Scoring,
    masks: Sequence[View],
    band: View,
    out: View,
    heads: _Heads = _Heads(),
) -> None:
    target, (*batch, queries, value_depth), work = ctx.target, out.shape, heads.work
    if len({x.dtype for x in operands}) > 1:
        operands = [widened(ctx, x) for x in operands]
    q, k, v = (x.broadcast_to((*batch, *x.shape[-2:])) for x in operands)
    q_shape, tensors = MatrixAxes.last_two(out.rank).describe(q, k, v, out, band)

    lanes_are_queries = target.family == "cpu" and queries > _CPU_FEW_QUERIES
    matrix = MatrixAxes.last_two(len(scoring.shape))
    if lanes_are_queries:
        matrix = MatrixAxes(matrix.outer, rows=matrix.cols, cols=matrix.rows)
    scores = View.new(scoring.shape, FLOAT32)
    chain = bind_chain(ctx, scoring.value, matrix, scores, masks, stores=False)
    defines = {
        "NORMALIZED(sum, total)": scoring.zeros.value,
        **row_defines(target, q.dtype),
        **type_defines("OUT", out.dtype),
        **chain.defines,
    }
    state = zeros(ctx) if work is None else work.state
    common: list[Argument] = [*tensors, state, q_shape, v.shape[-2], value_depth, heads.group]

    def arguments(queries_each: int) -> tuple[list[Argument], int]:
        items = q_shape[-1] * blocks_in(queries, queries_each)
        return [*common, items, *chain.args], items

    if target.family == "gpu":
        if work is not None:
            extension.launch_extension(ctx, work)
        _launch_on_gpu(ctx, q.shape[-1], value_depth, defines, arguments)
        return

    defines["MAX_DEPTH"] = max(16, 1 << int(max(q.shape[-1], value_depth) - 1).bit_length())
    sizes = {"ROWS": target.tiles.attention_rows, "QUERY_VECTORS": _CPU_QUERY_VECTORS}
    many = kernel_source(
        _SHARED, "attention/cpu.cl", IS_RISING=scoring.is_rising, **sizes, **defines
    )
    # A head of keys for each work-item saves reading and a launch, if that leaves no core idle.
    fills_cores = heads.count >= target.compute_units
    extends = work is not None and fills_cores
    files = extension.FILES if extends else [_SHARED]
    few = kernel_source(*files, "attention/single.cl", EXTENDS=extends, **defines)
    # A decoder's prompt is followed by single tokens.
    ctx.prepare(
        few if lanes_are_queries else many, is_awaited=lanes_are_queries and work is not None
    )
    if work is not None and extends and not lanes_are_queries:
        ctx.prepare(extension.extension_source(ctx, work))
    elif work is not None:
        extension.launch_extension(ctx, work)
    if lanes_are_queries:
        ctx.launch_items(many, *arguments(_CPU_QUERY_VECTORS * target.width))
    else:
        each = heads.group if fills_cores else 1
        items = q_shape[-1] // each
        preceding = work.args if work is not None and extends else ()
        ctx.launch_items(few, [*common, items, each, *preceding, *chain.args], items)


def _launch_on_gpu(
    ctx: Context,
    depth: int,
    value_depth: int,
    defines: Mapping[str, object],
    arguments: Callable[[int], tuple[list[Argument], int]],
) -> None:
    """Groups take as many queries as fit, or few if there would be too few groups."""
    sizes = {
        "DOWN": _GPU_DOWN,
        "KEY_STAGES": blocks_in(depth or 1, _GPU_STAGE_DEPTH),
        "VALUE_STAGES": blocks_in(value_depth or 1, _GPU_STAGE_DEPTH),
    }
    most = _gpu_rows(ctx.target, depth)[0]
    sources = {
        rows: kernel_source(_SHARED, "attention/gpu.cl", ROWS=rows, **sizes, **defines)
        for rows in (most, 1)
    }
    for source in sources.values():
        ctx.prepare(source)
    many, few = (arguments(rows * _GPU_DOWN)[1] for rows in (most, 1))
    rows = most if ctx.target.compute_units <= many <= few // 2 else 1
    ctx.launch(sources[rows], *arguments(rows * _GPU_DOWN), [_GPU_DOWN * _GPU_ACROSS])
