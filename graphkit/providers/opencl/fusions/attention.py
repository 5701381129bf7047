"""Recognises attention in MatMul, elementwise nodes, Softmax and MatMul."""

from __future__ import annotations

from typing import TYPE_CHECKING

import attrs

from graphkit.providers.opencl.codegen.expressions import result, scalar
from graphkit.providers.opencl.codegen.formulas import apply
from graphkit.providers.opencl.lowering.context import Lowering
from graphkit.providers.opencl.lowering.epilogues import (
    chain_expression,
    following_nodes,
    loaded_by,
)
from graphkit.providers.opencl.lowering.nodes import (
    constant_number,
    dtype_of,
    input_of,
    is_op,
    output_of,
    shape_of,
)
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.attention import has_kernel, launch_attention
from graphkit.providers.opencl.ops.rows import softmax_axes

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet

_MOST_RESHAPES = 4
_LEAST_FACTOR = 2**-10


@attrs.define
class _Path:
    """The nodes from the first product up to `end`."""

    nodes: list[Node]
    end: Outlet
    runs: list[tuple[Outlet, list[Node]]] = attrs.Factory(list)
    """Each run of elementwise nodes on the scores, with the value that it starts from."""
    nan_as_zero: bool = False

    def extend(self, *nodes: Node) -> None:
        self.nodes += nodes
        self.end = output_of(self.nodes[-1])


@attrs.frozen
class _Scaled:
    """Queries or keys as `outlet` times `factor`. Exporters often scale both, not the scores."""

    outlet: Outlet
    factor: float = 1.0
    nodes: tuple[Node, ...] = ()

    @classmethod
    def of(cls, ctx: Lowering, value: Outlet) -> _Scaled:
        node = value.producer
        if node is None or not is_op(node, "Mul", "Div") or ctx.is_taken(node):
            return cls(value)
        operand, factor = input_of(node), constant_number(input_of(node, 1))
        if not factor or ctx.sole_consumer(value) is None or shape_of(operand) != shape_of(value):
            return cls(value)
        factor = factor if node.op_type == "Mul" else 1 / factor
        # Another factor might be there to keep the product in range.
        return cls(operand, factor, (node,)) if _LEAST_FACTOR <= factor <= 1 else cls(value)


@fuses("MatMul")
def _find_attention(product: Node, ctx: Lowering) -> Fusion | None:
    q, k, logits = input_of(product), input_of(product, 1), output_of(product)
    path = _Path([product], logits)
    if k.tensor is not None or min(len(shape_of(q)), len(shape_of(k))) < 2:
        return None
    if not _reach_softmax(ctx, path):
        return None
    scores_dtype = dtype_of(path.end)
    if not _reach_product(ctx, path):
        return None
    v, mixed = input_of(path.nodes[-1], 1), path.end
    if len(shape_of(v)) < 2 or 0 in shape_of(mixed):
        return None
    if not has_kernel(ctx.target, shape_of(q), shape_of(v), dtype_of(q), scores_dtype):
        return None
    scores_shape = _scores_shape(path, shape_of(logits))
    if scores_shape is None:
        return None

    left, right = _Scaled.of(ctx, q), _Scaled.of(ctx, k)
    scalings = list(dict.fromkeys([*left.nodes, *right.nodes]))

    def emit(ctx: Lowering) -> None:
        value = result(dtype_of(logits))
        if scalings:
            value = apply("Mul", value, scalar(left.factor * right.factor, value.dtype))
        for start, run in path.runs:
            value = chain_expression(ctx, run, {start: value})
        operands = [ctx.view(outlet) for outlet in (left.outlet, right.outlet, v)]
        out = ctx.destination(mixed)
        launch_attention(ctx, operands, value, scores_shape, out, path.nan_as_zero)

    return Fusion([*scalings, *path.nodes], emit)


def _reach_softmax(ctx: Lowering, path: _Path) -> bool:
    """Extend the path over the scaling and masking, and a softmax of the last axis."""
    tensors = 0
    for _ in range(_MOST_RESHAPES + 1):
        if run := following_nodes(ctx, path.end, lambda outlet: True, tensors):
            tensors += len(loaded_by(path.end, run))
            path.runs.append((path.end, run))
            path.extend(*run)
        node = ctx.sole_consumer(path.end)
        if node is None or node.inputs[0] is not path.end:
            break
        if is_op(node, "Softmax"):
            path.extend(node)
            return list(softmax_axes(node)) == [len(shape_of(path.end)) - 1]
        if not _regroups(node):
            break
        path.extend(node)
    return False


def _reach_product(ctx: Lowering, path: _Path) -> bool:
    """Extend the path over what leaves the weights as they are, and their product with V."""
    if guard := _nan_guard(path.end):
        path.nan_as_zero = True
        path.extend(*guard)
    while (node := ctx.sole_consumer(path.end)) is not None and node.inputs[0] is path.end:
        weights = path.end
        path.extend(node)
        if is_op(node, "MatMul"):
            return node.inputs[1] is not weights
        is_same_cast = is_op(node, "Cast") and dtype_of(path.end) == dtype_of(weights)
        if not (is_same_cast or is_op(node, "Identity", "Dropout") or _regroups(node)):
            break
    return False


def _regroups(node: Node) -> bool:
    """Whether a node only reshapes the axes before the last two, such as batch and heads."""
    return (
        is_op(node, "Reshape") and shape_of(input_of(node))[-2:] == shape_of(output_of(node))[-2:]
    )


def _nan_guard(weights: Outlet) -> list[Node]:
    """The nodes of Where(IsNaN(weights), 0, weights), if they are all that reads the weights."""
    readers = weights.consumers
    if len(readers) != 2 or not is_op(readers[0], "IsNaN") or not is_op(readers[1], "Where"):
        return []
    condition, chosen, otherwise = readers[1].inputs
    is_guard = condition is output_of(readers[0]) and otherwise is weights
    is_same = shape_of(output_of(readers[1])) == shape_of(weights)
    return readers if is_guard and is_same and constant_number(chosen) == 0 else []


def _scores_shape(path: _Path, logits: tuple[int, ...]) -> tuple[int, ...] | None:
    """The one shape against which all the masks broadcast, if there is one."""
    whole = (*shape_of(path.end)[:-1], logits[-1])
    if not any(is_op(node, "Reshape") for node in path.nodes):
        return whole
    shapes = {shape_of(start) for start, run in path.runs if loaded_by(start, run)}
    # The kernel finds a head's operands and its masks by the same number.
    if whole != logits or shape_of(input_of(path.nodes[-1])) != logits or len(shapes) > 1:
        return None
    return shapes.pop() if shapes else whole
