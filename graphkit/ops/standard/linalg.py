"""Matrix products and determinants."""

from __future__ import annotations

import collections
import math
import re
from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.errors import OperandError
from graphkit.ops.schema import define
from graphkit.ops.support import costs
from graphkit.ops.support.arrays import rounded_once, widened
from graphkit.ops.support.axes import spare_letters
from graphkit.ops.support.call import Call, Inferred
from graphkit.ops.support.dims import best_known, broadcast, concrete, differ, show, try_broadcast
from graphkit.types import Array, Dim, Shape, TensorType, dims

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


def _infer_matmul(call: Call) -> Inferred:
    left = call.tensor(0)
    return TensorType(left.dtype, product_shape(left.shape, call.tensor(1).shape))


def product_shape(left: Shape | None, right: Shape | None) -> Shape | None:
    """The shape of a matrix product; None if either rank is unknown."""
    if left == () or right == ():
        raise OperandError("a matrix product cannot take a scalar; multiply with * instead.")
    if left is None or right is None:
        return None
    inner = right[-2] if len(right) > 1 else right[0]
    if left[-1] != inner and differ(left[-1], inner):
        raise OperandError(
            f"cannot multiply {show(left)} by {show(right)}: the inner sizes {left[-1]} and "
            f"{inner} differ. Transpose or reshape one of them."
        )
    if left[-1] != inner and isinstance(size := best_known(left[-1], inner), int):
        # In a run that succeeds the inner sizes are equal, wherever else they appear.
        known = {dim: size for dim in (left[-1], inner) if isinstance(dim, str)}
        left, right = (tuple([dims.substitute(d, known) for d in each]) for each in (left, right))
    if len(right) <= 2:
        return left[:-1] + right[1:]
    batch = try_broadcast(left[:-2], right[:-2])
    if batch is None:
        raise OperandError(
            f"cannot multiply {show(left)} by {show(right)}: the batch sizes {show(left[:-2])} "
            f"and {show(right[:-2])} do not broadcast."
        )
    return batch + left[-2:-1] + right[-1:]


def product_axes(call: Call) -> str:
    """How a matrix product treats its axes. QLinearMatMul has two inputs between its factors."""
    gap = 2 if call.schema.name == "QLinearMatMul" else 0
    row, column = (
        "" if len(call.shape(at) or "..") == 1 else name for at, name in ((0, "m"), (1 + gap, "n"))
    )
    return f"*{row}k,{'#,' * gap}*k{column}->*{row}{column}"


@define("MatMul", rule=_infer_matmul, cost=costs.product, axes=product_axes)
@rounded_once
def matmul(a: Array, b: Array) -> Any:
    """The matrix product, broadcast over leading axes."""
    shape = concrete(product_shape(a.shape, b.shape))
    b = widened(b)
    if b.ndim == 2 and a.ndim > 2:
        # One tall product packs b once, where a batch would pack it for each matrix.
        rows = a.reshape(math.prod(a.shape[:-1]), a.shape[-1])
        return np.matmul(rows, b).reshape(shape)
    return np.matmul(_with_unit_stride(a), _with_unit_stride(b))


def _with_unit_stride(x: Array) -> Array:
    """BLAS needs adjacent elements along rows or columns; numpy's own loop is far slower."""
    strides = x.strides[-2:]
    return x if x.itemsize in strides and min(strides) > 0 else np.ascontiguousarray(x)


def _infer_gemm(call: Call) -> Inferred:
    left = call.shape(0) if call.schema.since_version >= 29 else call.ranked_shape(0, 2)
    if left and call.attrs["transA"]:
        left = left[:-2] + left[-2:][::-1]
    right = call.ranked_shape(1, 2)
    shape = product_shape(left, right[::-1] if call.attrs["transB"] else right)
    call.check_stretches(2, shape)
    return TensorType(call.tensor(0).dtype, shape)


def _gemm_axes(call: Call) -> str:
    left, right = "km" if call.attrs["transA"] else "mk", "nk" if call.attrs["transB"] else "kn"
    return f"{left},{right},*MN->mn"


@define("Gemm", rule=_infer_gemm, cost=costs.product, axes=_gemm_axes)
@rounded_once
def gemm(
    a: Array,
    b: Array,
    c: Array | None = None,
    *,
    alpha: float,
    beta: float,
    transA: int,
    transB: int,
    broadcast: int = 1,
) -> Any:
    """alpha * a @ b + beta * c. Opset 6's `broadcast` only restricts the shape of c."""
    if b.ndim != 2:
        raise ValueError(f"B must be a matrix, but has shape {list(b.shape)}")
    result = matmul(a.mT if transA and a.ndim > 1 else a, b.T if transB else b)
    if alpha != 1:
        result = result * alpha
    if c is None or beta == 0:
        return result
    bias = widened(c) if beta == 1 else widened(c) * beta
    try:
        return result + np.broadcast_to(bias, result.shape)
    except ValueError:
        raise ValueError(f"cannot broadcast C {list(c.shape)} to {list(result.shape)}") from None


@define("GroupedMatMul", axes="m#,#,m#->m#")
@rounded_once
def grouped_matmul(
    tokens: Array, weights: Array, groups: Array, bias: Array | None = None, *, transB: int
) -> Array:
    """Multiply each token by the matrices of its groups, in one product for each group."""
    if (tokens.ndim, weights.ndim, groups.ndim) != (2, 3, 2) or len(groups) != len(tokens):
        shapes = ", ".join(str(list(x.shape)) for x in (tokens, weights, groups))
        raise ValueError(f"needs shapes [M, K], [G, K, N] and [M, S], not {shapes}")
    matrices = weights.mT if transB else weights
    result = np.empty((*groups.shape, matrices.shape[2]), tokens.dtype)
    for group in np.unique(groups):
        if not 0 <= group < len(matrices):
            raise IndexError(f"group {group} is out of range [0, {len(matrices) - 1}]")
        rows, slots = np.nonzero(groups == group)
        product = matmul(tokens[rows], matrices[group])
        result[rows, slots] = product if bias is None else product + widened(bias[group])
    return result


def _infer_einsum(call: Call) -> Inferred:
    terms, result = parse_equation(call.attrs["equation"], len(call.inputs))
    sizes: dict[str, Dim] = {}
    batch: Shape | None = ()
    for index, term in enumerate(terms):
        shape = call.shape(index)
        labelled, rest = _label_dims(term, shape)
        batch = broadcast(batch, rest)
        for label, dim in labelled:
            merged = try_broadcast((sizes.get(label, 1),), (dim,))
            if merged is None:
                raise GraphError(
                    f"label {label!r} has size {sizes[label]}, but {dim} in input {index}, "
                    f"of shape {show(shape)}."
                )
            sizes[label] = merged[0]
    dtype = call.tensor(0).dtype
    before, ellipsis, after = result.partition("...")
    middle = batch if ellipsis else ()
    if middle is None:
        return TensorType(dtype)
    return TensorType(dtype, (*map(sizes.get, before), *middle, *map(sizes.get, after)))


def parse_equation(equation: str | bytes, num_inputs: int) -> tuple[list[str], str]:
    """The term of each input, and that of the result."""
    sources, arrow, result = str(equation).replace(" ", "").partition("->")
    terms = sources.split(",")
    if not all(_TERM.fullmatch(term) for term in (*terms, result)):
        raise GraphError(f"{equation!r} is not an equation like 'bij,bjk->bik'.")
    if len(terms) != num_inputs:
        raise GraphError(f"{equation!r} has {len(terms)} terms for {num_inputs} inputs.")
    counts = collections.Counter(filter(str.isalpha, sources))
    if not arrow:
        return terms, "..." + "".join(sorted(label for label in counts if counts[label] == 1))
    for label in filter(str.isalpha, result):
        if label not in counts or result.count(label) > 1:
            raise GraphError(
                f"in {equation!r}, the result's label {label!r} must come from an input and "
                "appear once."
            )
    return terms, result


def axis_labels(equation: str, ranks: list[int]) -> tuple[list[list[str]], list[str]]:
    """A label for each axis of each input, and of the result. Those of an ellipsis count down."""

    def labels(term: str, spare: int) -> list[str]:
        before, ellipsis, after = term.partition("...")
        return [*before, *map(str, range(spare if ellipsis else 0, 0, -1)), *after]

    terms, result = parse_equation(equation, len(ranks))
    spare = [rank - len(term.replace("...", "")) for rank, term in zip(ranks, terms, strict=True)]
    return list(map(labels, terms, spare)), labels(result, max(spare))


def _label_dims(term: str, shape: Shape | None) -> tuple[list[tuple[str, Dim]], Shape | None]:
    """The dimension under each label of a term, and the dimensions under its ellipsis."""
    before, ellipsis, after = term.partition("...")
    labels = before + after
    if shape is None:
        return [(label, None) for label in labels], None if ellipsis else ()
    if len(shape) < len(labels) or (len(shape) > len(labels) and not ellipsis):
        raise GraphError(f"the term {term!r} does not fit an input of shape {show(shape)}.")
    start, end = len(before), len(shape) - len(after)
    return list(zip(labels, shape[:start] + shape[end:], strict=True)), shape[start:end]


def _einsum_axes(call: Call) -> str:
    terms, result = parse_equation(call.attrs["equation"], len(call.inputs))
    text = f"{','.join(terms)}->{result}".replace("...", "*")
    labels = "".join(dict.fromkeys(filter(str.isalpha, text)))
    return text.translate(dict(zip(map(ord, labels), spare_letters(len(labels)), strict=False)))


@define("Einsum", rule=_infer_einsum, axes=_einsum_axes)
@rounded_once
def einsum(first: Array, *others: Array, equation: str) -> Any:
    """Sums of products, in Einstein's notation."""
    operands = [first, *map(widened, others)]
    return np.einsum(equation.replace(" ", ""), *operands, optimize=bool(others))


@define("Det", axes="*##->*")
@rounded_once
def determinant(x: Array) -> Any:
    """The determinant of each square matrix."""
    if x.ndim < 2 or x.shape[-1] != x.shape[-2]:
        raise ValueError(f"the input must hold square matrices, but has shape {list(x.shape)}")
    return np.linalg.det(x)
