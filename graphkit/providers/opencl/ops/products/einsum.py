"""An Einsum of two operands, as one product of stacks of matrices, or of one as a view."""

from __future__ import annotations

import math

from graphkit.ir import Node
from graphkit.ops.standard.linalg import axis_labels
from graphkit.providers.opencl.codegen.targets import Target
from graphkit.providers.opencl.codegen.views import View
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    given_inputs,
    input_of,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import lowers
from graphkit.providers.opencl.ops.elementwise import reshape
from graphkit.providers.opencl.ops.products.matmul import matmul


def _labels(node: Node) -> tuple[list[list[str]], list[str]]:
    return axis_labels(node.attrs["equation"], [len(shape_of(x)) for x in given_inputs(node)])


def _is_product(node: Node, target: Target) -> bool:
    """Whether it takes no diagonal, and sums only along axes that both operands have in full."""
    terms, wanted = _labels(node)
    if len(terms) != 2 or dtype_of(output_of(node)).kind != "f":
        return False
    shapes = [shape_of(x) for x in given_inputs(node)]
    left, right = (
        {label: size for label, size in zip(term, shape, strict=True) if label not in wanted}
        for term, shape in zip(terms, shapes, strict=True)
    )
    has_diagonal = any(len(set(term)) < len(term) for term in terms)
    return left == right and not has_diagonal and all(map(all, shapes))


def _is_transpose(node: Node, target: Target) -> bool:
    terms, wanted = _labels(node)
    return len(terms) == 1 and sorted(terms[0]) == sorted(wanted)


@lowers("Einsum", supports=_is_transpose, priority=1)
def _lower_permutation(ctx: Context, node: Node) -> None:
    (labels,), wanted = _labels(node)
    ctx.bind(output_of(node), ctx.view(input_of(node)).transposed(list(map(labels.index, wanted))))


@lowers("Einsum", supports=_is_product)
def _lower_einsum(ctx: Context, node: Node) -> None:
    (left, right), wanted = _labels(node)
    batch = [label for label in wanted if label in left and label in right]
    rows = [label for label in wanted if label not in right]
    columns = [label for label in wanted if label not in left]
    inner = [label for label in left if label not in wanted]

    def matrices(view: View, labels: list[str], down: list[str], across: list[str]) -> View:
        view = view.transposed([labels.index(label) for label in batch + down + across])
        start, middle = len(batch), len(batch) + len(down)
        sides = math.prod(view.shape[start:middle]), math.prod(view.shape[middle:])
        return reshape(ctx, view, (*view.shape[:start], *sides))

    a, b = map(ctx.view, given_inputs(node))
    outlet, order = output_of(node), batch + rows + columns
    out = ctx.output(outlet, [wanted.index(label) for label in order])
    operands = matrices(a, left, rows, inner), matrices(b, right, inner, columns)
    matmul(ctx, *operands, matrices(out, wanted, rows, columns))
