"""Exact products of 8-bit matrices, and the Q/DQ groups that stand for them.

Neighbouring terms of a sum share a 32-bit lane, and the ordinary product kernels multiply those
lanes. Constant weights stay bytes, four to a lane, and zero points are allowed for afterwards.
Other operands lose their zero points first, and become pairs of 16-bit integers.
"""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.providers.narrow import Narrow, narrow_form
from graphkit.providers.opencl.codegen.expressions import Expr, code, load, result, scalar
from graphkit.providers.opencl.codegen.formulas import apply, cast
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in, round_up
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.levels import BYTES, dequantizer_of, quantized
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    input_of,
    output_of,
    shape_of,
    tensor_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import compute, copy, prepare_copy
from graphkit.providers.opencl.ops.integers.operands import DEEPEST_GROUP, SMALL, as_lanes
from graphkit.providers.opencl.ops.products.matmul import (
    gemm_value,
    multiply,
    operand_matrices,
    result_matrices,
)
from graphkit.providers.opencl.ops.products.panels import (
    Panels,
    joined,
    pack_on_device,
    pack_words,
    panel_width,
)
from graphkit.providers.opencl.ops.reducer import Reducer, reduce
from graphkit.types import FLOAT32, INT32, UINT8, Array, DType, Tensor

_CENTRED: DType = np.dtype(np.int16)
"""Holds an 8-bit integer less its zero point."""


@attrs.frozen
class _Product:
    """Operands for `multiply`, and the exact sums in terms of its result."""

    left: View
    right: Panels
    sums: Expr


@attrs.frozen
class _Quads:
    """Constant weights less `shift`, which makes them signed bytes, and their columns' sums."""

    panels: Panels
    shift: int
    totals: View


def _parameter(ctx: Context, outlet: Outlet, shape: tuple[int, ...], by_row: bool) -> Expr:
    """A scale or zero point, for the whole of an operand of this shape, or by row or column."""
    if (tensor := tensor_of(outlet)) is not None and tensor.size == 1:
        return scalar(tensor.numpy().item(), tensor.dtype)
    view = ctx.view(outlet)
    if view.size == 1:
        return load(view.single_value(outlet.name))
    if by_row and view.rank == 1:
        view = view.regrouped((view.size, 1))
    stretched = zip(view.shape[::-1], shape[::-1], strict=False)
    if view.rank > len(shape) or any(size not in (wanted, 1) for size, wanted in stretched):
        raise ValueError(f"{outlet.name} has shape {list(view.shape)}, for {list(shape)}")
    return load(view)


def _zero_point(ctx: Context, outlet: Outlet | None, x: View | Outlet, by_row: bool) -> Expr | None:
    return None if outlet is None else _parameter(ctx, outlet, shape_of(x), by_row)


def _pairs(ctx: Context, x: View, zero_point: Expr | None, is_left: bool) -> View:
    """An operand whose summed axis holds pairs, with a zero to complete the last one."""
    value = cast(load(x), _CENTRED)
    if zero_point is not None:
        value = apply("Sub", value, cast(zero_point, _CENTRED))
    *batch, lines, depth = x.shape if is_left else x.swapped().shape
    whole = ctx.empty((*batch, lines, round_up(depth, 2)), _CENTRED)
    terms = whole.sliced(-1, 0, depth)
    compute(ctx, value, terms if is_left else terms.swapped())
    copy(ctx, ctx.constant(np.zeros((), _CENTRED)), whole.sliced(-1, depth, depth % 2))
    return as_lanes(whole) if is_left else as_lanes(whole).swapped()


def _of_pairs(ctx: Context, a: View, a_zero: Expr | None, b: View, b_zero: Expr | None) -> _Product:
    left = _pairs(ctx, a, a_zero, is_left=True)
    right = pack_on_device(ctx, _pairs(ctx, b, b_zero, is_left=False))
    macros = {"X_MULADD(a, b, c)": "pair_products(a, b, c)"}
    return _Product(left, Panels(right.view, macros=macros), result(INT32))


def _pack_quads(ctx: Context, weights: Array, zero_point: int | None) -> _Quads:
    """Shifting by the zero point, where the weights have one and that fits, spares a correction."""
    low, high = int(weights.min()), int(weights.max())
    shift = 0 if weights.dtype == np.int8 else 128
    if zero_point is not None and -128 <= low - zero_point <= high - zero_point <= 127:
        shift = zero_point
    depth, cols = weights.shape
    lines = blocks_in(depth, 4)

    def words() -> Array:
        return joined(weights.view(UINT8) - UINT8.type(shift % 256), 8, lines)

    def add_up(totals: Array) -> None:
        totals[...] = weights.sum(axis=0, dtype=INT32) - np.int64(shift * depth)

    is_small = max(shift - low, high - shift) <= SMALL
    function = "small_quad_products" if is_small else "quad_products"
    macros = {"SMALL": is_small, "X_MULADD(a, b, c)": f"{function}(a, b, c)"}
    panels = Panels(pack_words(ctx, (lines, cols), words), "matmul/cpu_quads.cl", macros)
    return _Quads(panels, shift, ctx.filled((cols,), INT32, add_up))


def _unsigned_quads(ctx: Context, a: View) -> View:
    """Bytes as lanes, with 128 added if they are signed. Those that end the last lane are any."""
    prepare_copy(ctx, UINT8)
    depth = a.shape[-1]
    steps = [a.offset, depth, *a.strides[:-1]]
    if a.dtype == UINT8 and a.strides[-1] == 1 and all(step % 4 == 0 for step in steps):
        return as_lanes(a)
    whole = ctx.empty((*a.shape[:-1], round_up(depth, 4)), UINT8)
    value = load(a.reinterpreted(UINT8))
    value = value if a.dtype == UINT8 else code("{0} ^ #128", UINT8, value)
    compute(ctx, value, whole.sliced(-1, 0, depth))
    return as_lanes(whole)


def _of_quads(
    ctx: Context, a: View, a_zero: Expr | None, b: Narrow, b_zero: Expr | None
) -> _Product:
    """sum((a - za) * (b - zb)) is sum(a * b) - za * sum(b) - zb * sum(a - za)."""
    b_zero = b_zero or scalar(0, INT32)
    known = int(b_zero.number.item()) if isinstance(b_zero.number, np.generic) else None

    def pack() -> _Quads:
        return _pack_quads(ctx, b.data.numpy().T if b.transposed else b.data.numpy(), known)

    quads = ctx.once(("quads", panel_width(ctx.target), b.transposed, known), [b.data], pack)
    zero = scalar(0, INT32) if a_zero is None else cast(a_zero, INT32)
    raised = zero if a.dtype == UINT8 else code("{0} + #128", INT32, zero)
    sums = _less_product(result(INT32), raised, load(quads.totals))
    if known != quads.shift:
        rows = reduce(ctx, a, [a.rank - 1], Reducer(INT32), ctx.empty((*a.shape[:-1], 1), INT32))
        centred = _less_product(load(rows), zero, scalar(a.shape[-1], INT32))
        rest = apply("Sub", cast(b_zero, INT32), scalar(quads.shift, INT32))
        sums = _less_product(sums, rest, centred)
    return _Product(_unsigned_quads(ctx, a), quads.panels, sums)


def _less_product(total: Expr, a: Expr, b: Expr) -> Expr:
    return code("{0} - {1} * {2}", INT32, total, a, b)


def _single_or_loaded(ctx: Context, key: str, values: Tensor | int, dtype: DType) -> Expr:
    """Constants for each column, as one number if they are all the same."""
    if not isinstance(values, Tensor):
        return scalar(values, dtype)

    def make() -> Expr:
        array = np.asarray(values, dtype).reshape(-1)
        return scalar(array[0], dtype) if (array == array[0]).all() else load(ctx.shared(array))

    return ctx.once(key, [values], make)


def _product(ctx: Context, node: Node, inputs: tuple[int, int, int, int]) -> _Product:
    """`inputs` are the positions of A, B and their zero points."""
    a = operand_matrices(ctx.view(input_of(node, inputs[0])), is_left=True)
    b, b_zero = input_of(node, inputs[1]), node.input(inputs[3])
    a_zero = _zero_point(ctx, node.input(inputs[2]), a, by_row=True)
    weights, zeros = tensor_of(b), tensor_of(b_zero)
    if weights is None or len(weights.shape) != 2 or not weights.size:
        right = operand_matrices(ctx.view(b), is_left=False)
        return _of_pairs(ctx, a, a_zero, right, _zero_point(ctx, b_zero, right, by_row=False))
    if zeros is not None and zeros.shape == weights.shape[1:]:
        zero: Expr | None = _single_or_loaded(ctx, "zeros", zeros, INT32)
    else:
        zero = _zero_point(ctx, b_zero, b, by_row=False)
    return _of_quads(ctx, a, a_zero, Narrow.whole(weights), zero)


def _store(ctx: Context, node: Node, b: Outlet, product: _Product, value: Expr) -> None:
    """Run a product, along with the nodes that scale and requantise it."""
    into = result_matrices(ctx, input_of(node), b, output_of(node))
    multiply(ctx, product.left, product.right, into, value)


@lowers("MatMulInteger")
def _lower_matmul_integer(ctx: Context, node: Node) -> None:
    product = _product(ctx, node, (0, 1, 2, 3))
    _store(ctx, node, input_of(node, 1), product, product.sums)


def _is_integral(node: Node, target: Target) -> bool:
    return all(dtype_of(input_of(node, index)).kind in "iu" for index in (0, 3, 7))


@lowers("QLinearMatMul", supports=_is_integral)
def _lower_qlinear_matmul(ctx: Context, node: Node) -> None:
    a, b, shape = shape_of(input_of(node)), shape_of(input_of(node, 3)), shape_of(output_of(node))
    batch = shape[: max(len(a), len(b), 2) - 2]
    shape = (*batch, a[-2] if len(a) > 1 else 1, b[-1] if len(b) > 1 else 1)
    *scales, zero_point = (
        cast(_parameter(ctx, input_of(node, index), shape, by_row=index == 1), FLOAT32)
        for index in (1, 4, 6, 7)
    )
    product = _product(ctx, node, (0, 3, 2, 5))
    scaled = code("{0} * ({1} * {2} / {3})", FLOAT32, cast(product.sums, FLOAT32), *scales)
    value = quantized(scaled, zero_point, dtype_of(output_of(node)))
    _store(ctx, node, input_of(node, 3), product, value)


def _byte_weights(node: Node) -> Narrow | None:
    """A float product's weights as [depth, columns], if they are bytes with a scale a column."""
    narrow = narrow_form(input_of(node, 1).tensor)
    if narrow is None or narrow.dtype not in BYTES:
        return None
    narrow = narrow.turned if node.attrs.get("transB") else narrow
    depth, cols = narrow.shape[:: -1 if narrow.transposed else 1]
    down, across = narrow.block[:: -1 if narrow.transposed else 1]
    return narrow if down >= depth and (across == 1 or across >= cols) else None


def is_integer_group(node: Node) -> bool:
    """Whether a node is a float product of two dequantised matrices of bytes."""
    if not (node.is_op("MatMul") or node.is_op("Gemm")) or dequantizer_of(input_of(node)) is None:
        return False
    if shape_of(input_of(node))[0 if node.attrs.get("transA") else -1] > DEEPEST_GROUP:
        return False
    return _byte_weights(node) is not None or dequantizer_of(input_of(node, 1)) is not None


@lowers("MatMul", "Gemm", supports=lambda node, target: is_integer_group(node), priority=1)
def _lower_integer_group(ctx: Context, node: Node) -> None:
    a, a_scale, a_zero = _dequantized(ctx, node, 0)
    if (weights := _byte_weights(node)) is not None:
        b_scale = _single_or_loaded(ctx, "scales", weights.scales or 1, FLOAT32)
        b_zero: Expr | None = _single_or_loaded(ctx, "zeros", weights.zeros, INT32)
        product = _of_quads(ctx, a, a_zero, weights, b_zero)
    else:
        b, b_scale, b_zero = _dequantized(ctx, node, 1)
        product = _of_pairs(ctx, a, a_zero, b, b_zero)
    value = code("{0} * ({1} * {2})", FLOAT32, cast(product.sums, FLOAT32), a_scale, b_scale)
    value = gemm_value(ctx, node, value) if node.is_op("Gemm") else value
    _store(ctx, node, input_of(node, 1), product, value)


def _dequantized(ctx: Context, node: Node, index: int) -> tuple[View, Expr, Expr | None]:
    """The bytes behind an operand as matrices, their scale and their zero point."""
    source = dequantizer_of(input_of(node, index))
    assert source is not None
    x = operand_matrices(ctx.view(input_of(source)), is_left=index == 0)
    x = x.swapped() if node.attrs.get(("transA", "transB")[index]) else x
    scale = _parameter(ctx, input_of(source, 1), (), by_row=False)
    return x, cast(scale, FLOAT32), _zero_point(ctx, source.input(2), x, by_row=False)
