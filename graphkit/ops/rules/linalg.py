"""Rules for matrix products and Einsum."""

from __future__ import annotations

import collections
import re

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import broadcast, differ, show, try_broadcast
from graphkit.ops.rules.operands import check_stretches, ranked_shape, shape_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.types import Dim, Shape, TensorType

_TERM = re.compile(r"[A-Za-z]*(\.\.\.)?[A-Za-z]*")


@rule("MatMul")
def _matmul(call: Call) -> Inferred:
    left = tensor_at(call, 0)
    return TensorType(left.dtype, _product_shape(left.shape, tensor_at(call, 1).shape))


@rule("MatMulInteger")
def _matmul_integer(call: Call) -> Inferred:
    return TensorType(np.dtype(np.int32), _product_shape(shape_at(call, 0), shape_at(call, 1)))


@rule("QLinearMatMul")
def _quantized_matmul(call: Call) -> Inferred:
    shape = _product_shape(shape_at(call, 0), shape_at(call, 3))
    return TensorType(tensor_at(call, 7).dtype, shape)


def _product_shape(left: Shape | None, right: Shape | None) -> Shape | None:
    if left == () or right == ():
        raise GraphError("a matrix product cannot take a scalar; multiply with * instead.")
    if left is None or right is None:
        return None
    inner = right[-2] if len(right) > 1 else right[0]
    if left[-1] != inner and differ(left[-1], inner):
        raise GraphError(
            f"cannot multiply {show(left)} by {show(right)}: the inner sizes {left[-1]} and "
            f"{inner} differ. Transpose or reshape one of them."
        )
    if len(right) <= 2:
        return left[:-1] + right[1:]
    batch = try_broadcast(left[:-2], right[:-2])
    if batch is None:
        raise GraphError(
            f"cannot multiply {show(left)} by {show(right)}: the batch sizes {show(left[:-2])} "
            f"and {show(right[:-2])} do not broadcast."
        )
    return batch + left[-2:-1] + right[-1:]


@rule("Gemm")
def _gemm(call: Call) -> Inferred:
    left = shape_at(call, 0) if call.schema.since_version >= 29 else ranked_shape(call, 0, 2)
    if left and call.attrs["transA"]:
        left = left[:-2] + left[-2:][::-1]
    right = ranked_shape(call, 1, 2)
    shape = _product_shape(left, right[::-1] if call.attrs["transB"] else right)
    check_stretches(call, 2, shape)
    return TensorType(tensor_at(call, 0).dtype, shape)


@rule("Einsum")
def _einsum(call: Call) -> Inferred:
    terms, result = _parse_equation(call.attrs["equation"], len(call.inputs))
    sizes: dict[str, Dim] = {}
    batch: Shape | None = ()
    for index, term in enumerate(terms):
        shape = shape_at(call, index)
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
    dtype = tensor_at(call, 0).dtype
    before, ellipsis, after = result.partition("...")
    middle = batch if ellipsis else ()
    if middle is None:
        return TensorType(dtype)
    return TensorType(dtype, (*map(sizes.get, before), *middle, *map(sizes.get, after)))


def _parse_equation(equation: str | bytes, num_inputs: int) -> tuple[list[str], str]:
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
