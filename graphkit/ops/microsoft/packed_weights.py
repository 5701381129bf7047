"""Products and lookups whose weights are quantised in blocks, to as few as two bits."""

from __future__ import annotations

import math

import ml_dtypes
import numpy as np

from graphkit.errors import GraphError, OpsetTooOldError
from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.schema.traits import Trait
from graphkit.ops.support import axes, costs
from graphkit.ops.support.bodies import NARROW_FLOATS, Value, count_to, rank_of, refuse, size_of
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import checked_axis, differ, replaced, show
from graphkit.types import Array, TensorType, dims, is_integer, static_shape

_FIRST_WITH_BLOCKS = 21
INT8_ACCURACY = 4
_FP4 = (0, 1 / 192, 2 / 3, 1, 1 / 3, 1 / 2, 1 / 6, 1 / 4)
_CODEBOOKS = (
    (*_FP4, *(-magnitude for magnitude in _FP4)),
    (
        -1, -0.69619280, -0.52507305, -0.39491749, -0.28444138, -0.18477343, -0.09105004, 0,
        0.07958030, 0.16093020, 0.24611230, 0.33791524, 0.44070983, 0.56261700, 0.72295684, 1,
    ),
)  # fmt: skip
"""What each of bitsandbytes' codes stands for, by quant_type: FP4, then NF4."""


def _fields(packed: Value, bits: int) -> Value:
    """The fields of each byte, the lowest first, along a new last axis."""
    column = packed.unsqueeze(-1)
    if bits == 8:
        return column
    return (column >> np.arange(0, 8, bits, dtype=np.uint8)) % (1 << bits)


def _unpacked(packed: Value, bits: int, rows: int, columns: int) -> Value:
    """A uint8 matrix, from rows of bytes that may end in padding."""
    levels = _fields(packed, bits).reshape(rows, -1)
    return levels if levels.shape[1] == columns else levels[:, :columns]


def unpacked_array(packed: Array, bits: int, rows: int, columns: int) -> Array:
    """`_unpacked` for an array."""
    fields = [packed >> shift & (1 << bits) - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, axis=-1).reshape(rows, -1)[:, :columns]


def _product_type(call: Call, inner: int, outer: int) -> TensorType:
    left = call.tensor(0)
    if left.shape is None:
        return left
    if not left.shape or differ(left.shape[-1], inner):
        raise GraphError(f"A has shape {show(left.shape)}, but its last axis must be {inner}.")
    return TensorType(left.dtype, (*left.shape[:-1], outer))


def _check_count(call: Call, index: int, wanted: int) -> None:
    """Files differ in how they group these elements into axes, and some leave them out."""
    fact = call.input(index)
    shape = static_shape(fact.type) if fact else None
    if shape is not None and math.prod(shape) not in (0, wanted):
        raise GraphError(
            f"{call.describe(index)} has shape {show(shape)}, but needs {wanted} elements "
            "for this K, N and block_size."
        )


def _infer_matmul_n_bits(call: Call) -> TensorType:
    depth, width, block, bits = map(call.positive_attribute, ("K", "N", "block_size", "bits"))
    blocks = math.ceil(depth / block)
    if not call.attrs["weight_prepacked"]:
        _check_count(call, 1, width * blocks * math.ceil(block * bits / 8))
        _check_count(call, 2, width * blocks)
        if call.input(3) is not None:
            is_packed = call.tensor(3).dtype == np.uint8
            _check_count(call, 3, width * (math.ceil(blocks * bits / 8) if is_packed else blocks))
    call.check_shape(5, (width,), "a bias for each column")
    return _product_type(call, depth, width)


def _matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zero_points: Value = None,
    g_idx: Value = None,
    bias: Value = None,
    *,
    K: int,
    N: int,
    bits: int,
    block_size: int,
    accuracy_level: int,
    weight_prepacked: int,
) -> Value:
    refuse(weight_prepacked=weight_prepacked, **{"empty B": 0 in (b.shape or ())})
    if bits not in (2, 4, 8):
        raise GraphError(f"graphkit supports 2, 4 and 8 bits, not {bits}.")
    if a.graph.opset < _FIRST_WITH_BLOCKS:
        raise OpsetTooOldError(f"weights in blocks need opset {_FIRST_WITH_BLOCKS} or later.")
    blocks = math.ceil(K / block_size)
    if scales.shape != (N, blocks):
        scales = scales.reshape(N, blocks)
    if g_idx is not None or (zero_points is not None and zero_points.dtype != np.uint8):
        groups = np.arange(K) // block_size if g_idx is None else g_idx[:K]
        weights = _by_group(_unpacked(b, bits, N, K), scales, zero_points, groups, bits).T
    elif bits == 4 and _can_repack(b) and (zero_points is None or _can_repack(zero_points)):
        # ONNX Runtime turns MatMul(a, DequantizeLinear(...)) back into this operator, and rounds
        # `a` to int8 in it. So weights are stored that way only where that was asked for.
        transposed = accuracy_level == INT8_ACCURACY and scales.value is not None
        weights = _from_four_bits(b, scales, zero_points, K, block_size, transposed)
    else:
        middle = a.graph.constant(np.uint8(1 << bits - 1))
        zeros = (
            middle.expand(N, blocks)
            if zero_points is None
            else _unpacked(zero_points, bits, N, blocks)
        )
        levels = _unpacked(b, bits, N, K)
        weights = levels.dequantize_linear(scales, zeros, axis=1, block_size=block_size).T
    product = a @ weights
    return product if bias is None else product + bias


def _can_repack(packed: Value) -> bool:
    """Weights that another node reads, as a tied embedding does, would be stored twice."""
    return len(packed.consumers) <= 1 and packed.value is not None


def _from_four_bits(
    b: Value, scales: Value, zero_points: Value, depth: int, block_size: int, transposed: bool
) -> Value:
    """Constant weights as [K, N], from a tensor of ONNX's own four-bit integers."""
    rows, blocks = scales.shape
    levels = unpacked_array(b.value, 4, rows, depth)

    def stored(array: Array) -> Value:
        return b.graph.constant(np.ascontiguousarray(array.T if transposed else array))

    if zero_points is None:
        # Less the default zero point of 8, a level has its top bit flipped.
        data, zeros = stored((levels ^ 8).view(ml_dtypes.int4)), None
    else:
        data = stored(levels.view(ml_dtypes.uint4))
        zeros = stored(unpacked_array(zero_points.value, 4, rows, blocks).view(ml_dtypes.uint4))
    if transposed:
        return data.dequantize_linear(stored(scales.value), zeros, axis=0, block_size=block_size)
    return data.dequantize_linear(scales, zeros, axis=1, block_size=block_size).T


def _by_group(levels: Value, scales: Value, zero_points: Value, groups: Value, bits: int) -> Value:
    """Weights as [N, K], where `groups` says which block each column belongs to."""
    rows, blocks = scales.shape
    # Unlike a Cast, this is never folded into a wide constant.
    wide = levels.dequantize_linear(np.ones((), scales.dtype))
    if zero_points is None:
        return (wide - (1 << bits - 1)) * scales.gather(groups, 1)
    if zero_points.dtype == np.uint8:
        zero_points = _unpacked(zero_points, bits, rows, blocks)
    zeros = zero_points.reshape(rows, blocks).cast(scales.dtype)
    return (wide - zeros.gather(groups, 1)) * scales.gather(groups, 1)


define(
    "MatMulNBits", domain=MICROSOFT_DOMAIN, rule=_infer_matmul_n_bits, body=_matmul_n_bits,
    cost=costs.product, traits=Trait.DEQUANTIZES,
    inputs={
        "A": "T1", "B": "uint8", "scales": "T1", "zero_points?": "T3", "g_idx?": "int32",
        "bias?": "T1",
    },
    outputs={"Y": "T1"}, types={"T1": NARROW_FLOATS, "T3": ("uint8", *NARROW_FLOATS)},
    axes="*#->*#",
    attrs={
        "K": int, "N": int, "bits": 4, "block_size": int, "accuracy_level": 0,
        "weight_prepacked": 0,
    },
)  # fmt: skip


def _infer_matmul_bnb4(call: Call) -> TensorType:
    depth, width, block = map(call.positive_attribute, ("K", "N", "block_size"))
    _check_count(call, 1, math.ceil(depth * width / 2))
    _check_count(call, 2, math.ceil(depth * width / block))
    return _product_type(call, *((depth, width) if call.attrs["transB"] else (width, depth)))


def _matmul_bnb4(
    a: Value,
    b: Value,
    absmax: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    transB: int,
    training_mode: int,
) -> Value:
    codebook = np.array(_CODEBOOKS[quant_type], absmax.dtype)
    pairs = np.stack([codebook.repeat(16), np.tile(codebook, 16)], axis=1)  # high nibble first
    values = a.graph.constant(pairs).gather(b.cast("int32")).reshape(-1)
    if spare := -(K * N + K * N % 2) % block_size:
        values = values.pad([0, spare])
    scaled = values.reshape(-1, block_size) * absmax.reshape(-1, 1)
    weights = (scaled.reshape(-1)[: K * N] if K * N % block_size else scaled).reshape(N, K)
    return a @ (weights.T if transB else weights)


define(
    "MatMulBnb4", domain=MICROSOFT_DOMAIN, rule=_infer_matmul_bnb4, body=_matmul_bnb4,
    cost=costs.product, traits=Trait.DEQUANTIZES, choices={"quant_type": (0, 1)},
    inputs={"A": "T1", "B": "uint8", "absmax": "T1"}, outputs={"Y": "T1"},
    types={"T1": NARROW_FLOATS}, axes="*#->*#",
    attrs={
        "K": int, "N": int, "block_size": int, "quant_type": int, "transB": 1, "training_mode": 0,
    },
)  # fmt: skip


def _infer_gather_blocks(call: Call) -> TensorType:
    data, indices, dtype = call.tensor(0), call.shape(1), call.tensor(2).dtype
    if data.shape is None or indices is None:
        return TensorType(dtype, None)
    rank, shape = len(data.shape), data.shape
    axis = checked_axis(call.attrs["gather_axis"], rank, "gather_axis")
    checked_axis(call.attrs["quantize_axis"], rank, "quantize_axis")
    call.ranked_shape(2, rank)
    if data.dtype == np.uint8:
        shape = replaced(shape, rank - 1, dims.multiply(shape[-1], 8 // call.attrs["bits"]))
    return TensorType(dtype, (*shape[:axis], *indices, *shape[axis + 1 :]))


def _gather_blocks_axes(call: Call) -> str:
    rank = axes.rank_of(call)
    axis = call.attrs["gather_axis"] % rank
    return f"#,*->{axes.FIXED * axis}*{axes.FIXED * (rank - axis - 1)}"


def _gather_blocks(
    data: Value,
    indices: Value,
    scales: Value,
    zero_points: Value = None,
    *,
    bits: int,
    block_size: int,
    gather_axis: int,
    quantize_axis: int,
) -> Value:
    """Gathers first, so that only the slices that are wanted are widened."""
    rank, dtype, is_bytes = rank_of(data, "data"), scales.dtype, data.dtype == np.uint8
    axis, blocked = gather_axis % rank, quantize_axis % rank
    is_packed = is_bytes and bits < 8
    if is_packed and (axis == rank - 1 or blocked != rank - 1):
        raise GraphError("packed uint8 data needs quantize_axis, and not gather_axis, to be last.")
    count = size_of(data, axis)
    given = indices.cast("int64").reshape(-1)
    wanted = (given < 0).where(given + count, given)
    rows = wanted.maximum(0).minimum(count - 1)

    def widened(x: Value, at: Value) -> Value:
        if not is_bytes:  # Gather takes none of the other types.
            x = x.cast("int8" if is_integer(x.dtype) else "float16")
        x = x.gather(at, axis)
        if is_packed:
            x = _fields(x, bits).reshape(*[0] * (rank - 1), size_of(x, -1) * (8 // bits))
        return x.cast(dtype)

    levels = widened(data, rows)
    block = block_size or size_of(data, blocked)
    scale_rows = rows // block if blocked == axis else rows

    def spread(x: Value) -> Value:
        return x if blocked == axis else x.gather(count_to(levels.dim(blocked)) // block, blocked)

    if zero_points is not None:
        levels = levels - spread(widened(zero_points, scale_rows))
    elif is_bytes:
        levels = levels - (1 << bits - 1)
    if not is_integer(data.dtype):  # One scale may serve every slice.
        scale_rows = scale_rows.minimum(size_of(scales, axis) - 1)
    slices = levels * spread(scales.gather(scale_rows, axis))
    # An index that is out of range gives zeros.
    slices = rows.equal(wanted).unsqueeze(range(1, rank - axis)).where(slices, 0)
    sizes = [size_of(slices, each) for each in range(rank)]
    return slices.reshape(*sizes[:axis], indices.shape_of(), *sizes[axis + 1 :], allowzero=True)


define(
    "GatherBlockQuantized", domain=MICROSOFT_DOMAIN, rule=_infer_gather_blocks,
    body=_gather_blocks, cost=costs.selection, traits=Trait.DEQUANTIZES,
    choices={"bits": (2, 4, 8)}, axes=_gather_blocks_axes,
    inputs={"data": "T1", "indices": "Tind", "scales": "T2", "zero_points?": "T1"},
    outputs={"output": "T2"},
    types={
        "T1": (
            "int4", "uint4", "uint8", "float8e4m3fn", "float8e4m3fnuz", "float8e5m2",
            "float8e5m2fnuz", "float4e2m1",
        ),
        "T2": NARROW_FLOATS, "Tind": ("int32", "int64"),
    },
    attrs={"bits": 4, "block_size": 128, "gather_axis": 0, "quantize_axis": 1},
)  # fmt: skip
