"""Merges products of one value with several weights, such as a transformer's Q, K and V."""

from __future__ import annotations

from collections.abc import Hashable

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ir.doors.looking import uses
from graphkit.providers.opencl.codegen.expressions import load, result
from graphkit.providers.opencl.codegen.formulas import ELEMENTWISE, apply
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import (
    given_inputs,
    input_of,
    output_of,
    shape_of,
    tensor_of,
)
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.products.integer_matmul import is_integer_group
from graphkit.providers.opencl.ops.products.matmul import multiply
from graphkit.providers.opencl.ops.products.panels import kind_of, pack_weights
from graphkit.types import Tensor


@attrs.frozen
class _Projection:
    nodes: list[Node]
    weight: Tensor
    bias: Outlet | None

    @property
    def output(self) -> Outlet:
        return output_of(self.nodes[-1])

    @property
    def kind(self) -> Hashable:
        """What those that merge have in common."""
        return self.bias is None, kind_of(self.weight)


# Attention, which also starts at a MatMul, saves more.
@fuses("MatMul", priority=-1)
def _find_projections(node: Node, ctx: Context) -> Fusion | None:
    x = input_of(node)
    first = _projection(ctx, node, x) if len(uses(x)) > 1 else None
    if first is None or len(shape_of(x)) < 2 or 0 in shape_of(x):
        return None
    siblings = sorted(set(x.consumers), key=ctx.position.__getitem__)
    found = [_projection(ctx, sibling, x) for sibling in siblings]
    parts = [p for p in found if p is not None and p.kind == first.kind]
    if len(parts) < 2:
        return None
    nodes = [member for part in parts for member in part.nodes]
    outputs = [part.output for part in parts]
    return Fusion(nodes, lambda ctx: _emit(ctx, x, parts), outputs, early=True)


def _projection(ctx: Context, node: Node, x: Outlet) -> _Projection | None:
    """x @ weight + bias, unless merging it would cost it an epilogue or a copy."""
    if not node.is_op("MatMul") or node.inputs[0] is not x or ctx.is_taken(node):
        return None
    weight, product = tensor_of(input_of(node, 1)), output_of(node)
    if weight is None or len(weight.shape) != 2 or is_integer_group(node):
        return None
    found = _Projection([node], weight, None)
    add = ctx.sole_consumer(product)
    if add is not None and add.is_op("Add"):
        for bias in given_inputs(add):
            if bias.tensor is not None and bias.tensor.shape == weight.shape[1:]:
                found = _Projection([node, add], weight, bias)
    is_continued = any(reader.op_type in ELEMENTWISE for reader in found.output.consumers)
    return None if is_continued or found.output.is_output else found


def _emit(ctx: Context, x: Outlet, parts: list[_Projection]) -> None:
    a = ctx.view(x)
    widths = [part.weight.shape[1] for part in parts]
    value = result(a.dtype)
    if parts[0].bias is not None:
        bias = ctx.packed("joined", [part.bias for part in parts], lambda *all: np.concatenate(all))
        value = apply("Add", value, load(bias))
    panels = pack_weights(ctx, [part.weight for part in parts])
    merged = multiply(ctx, a, panels, ctx.empty((*a.shape[:-1], sum(widths)), a.dtype), value)
    start = 0
    for part, width in zip(parts, widths, strict=True):
        ctx.bind(part.output, merged.sliced(-1, start, width))
        start += width
