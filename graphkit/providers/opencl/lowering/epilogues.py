"""Finds the elementwise nodes that can run inside the kernel that computes their operand."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence

import attrs

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.expressions import Expr, load, scalar, terms
from graphkit.providers.opencl.codegen.formulas import ELEMENTWISE, apply, cast
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.levels import levels_of
from graphkit.providers.opencl.lowering.lookups import tabulated
from graphkit.providers.opencl.lowering.nodes import (
    dtype_of,
    given_inputs,
    input_of,
    output_of,
    shape_of,
    tensor_of,
)

# A device need only allow 1024 bytes of arguments, and a tensor takes up to 64.
MOST_TENSORS = 8
_MOST_NODES = 24
_MOST_OPERANDS = 20


def operands_of(node: Node) -> list[Outlet]:
    """The inputs whose elements an elementwise node reads."""
    return given_inputs(node)[: 1 if node.op_type == "CastLike" else None]


def is_inlined(node: Node) -> bool:
    """Whether chains repeat a node rather than load its result: it costs less than its launch.

    That is a dequantisation, or a dynamic scale times a constant one.
    """
    if node.is_op("Mul") and shape_of(output_of(node)) == ():
        sources = [each.producer for each in given_inputs(node) if each.tensor is None]
        return len(sources) == 1 and bool(sources[0] and sources[0].is_op("DynamicQuantizeLinear"))
    return node.op_type == "DequantizeLinear" and levels_of(node) is not None


def _inlined_source(ctx: Context, outlet: Outlet) -> Node | None:
    node = outlet.producer
    if node is None or (ctx.is_taken(node) and not ctx.is_postponed(outlet)):
        return None
    return node if is_inlined(node) else None


def can_read(ctx: Context, outlet: Outlet) -> bool:
    """Whether `operand` can give a value yet."""
    source = _inlined_source(ctx, outlet)
    return all(map(ctx.is_ready, [outlet] if source is None else given_inputs(source)))


def node_expression(ctx: Context, node: Node, known: dict[Outlet, Expr]) -> Expr:
    """An elementwise node's result. Its operands are taken from `known`, or are added to it."""
    if levels := levels_of(node):
        x = known.get(input_of(node)) or operand(ctx, input_of(node))
        value = levels.quantized(x) if node.op_type == "QuantizeLinear" else levels.dequantized(x)
        return tabulated(ctx, node, {input_of(node): x}, value)
    return tabulated(ctx, node, known, _formula(ctx, node, known))


def _formula(ctx: Context, node: Node, known: dict[Outlet, Expr]) -> Expr:
    for index, outlet in enumerate(operands_of(node)):
        if outlet not in known:
            known[outlet] = operand(ctx, outlet, is_exponent=(node.op_type, index) == ("Pow", 1))
    if node.op_type in ("Cast", "CastLike"):
        return cast(known[operands_of(node)[0]], dtype_of(output_of(node)))
    operands = [None if outlet is None else known[outlet] for outlet in node.inputs]
    attributes = node.attrs.with_defaults()
    attributes.pop("consumed_inputs", None)
    value = apply(node.op_type, *operands, **attributes)
    return attrs.evolve(value, culprit=node) if value.problem and not value.culprit else value


def operand(ctx: Context, outlet: Outlet, is_exponent: bool = False) -> Expr:
    """A value as an expression.

    A constant of one element but some rank is still loaded, since it may grow with the shapes.
    """
    tensor = tensor_of(outlet)
    if tensor is not None and (tensor.shape == () or (is_exponent and tensor.size == 1)):
        return scalar(tensor.numpy().item(), tensor.dtype)
    source = _inlined_source(ctx, outlet)
    return load(ctx.view(outlet)) if source is None else node_expression(ctx, source, {})


def following_nodes(
    ctx: Context,
    start: Outlet,
    is_ready: Callable[[Outlet], bool],
    tensors: int = 0,
    may_broadcast: bool = False,
) -> list[Node]:
    """The longest run of elementwise nodes after `start` of which only the last result is needed.

    `tensors` is how many the kernel already loads for its chain.
    """
    chain: list[Node] = []
    complete = 0
    inside = {start}
    outside: set[Outlet] = set()
    waiting: set[Node] = set()
    newest = start
    while len(chain) < _MOST_NODES and not newest.is_output:
        waiting.update(newest.consumers)
        if not waiting:
            break
        node = min(waiting, key=ctx.position.__getitem__)
        is_elementwise = node.op_type in ELEMENTWISE and node.is_op(node.op_type)
        if not (is_elementwise or levels_of(node)) or ctx.is_taken(node):
            break
        # Each operand of a wide Sum comes here, and must not look at all the others.
        if len(node.inputs) > _MOST_OPERANDS + _MOST_NODES:
            break
        outside.update(outlet for outlet in operands_of(node) if outlet not in inside)
        if tensors + sum(map(_is_loaded, outside)) > MOST_TENSORS or len(outside) > _MOST_OPERANDS:
            break
        if not all(map(is_ready, outside)) or not _fits(ctx, node, start, may_broadcast):
            break
        waiting.remove(node)
        chain.append(node)
        newest = output_of(node)
        inside.add(newest)
        # The readers of a dequantised value may want its bytes.
        if not waiting and node.op_type != "DequantizeLinear":
            complete = len(chain)
    return chain[:complete]


def loaded_by(start: Outlet, nodes: Sequence[Node]) -> set[Outlet]:
    """The tensors that a run of nodes reads, other than `start` and their own results."""
    inside = {start, *map(output_of, nodes)}
    return {v for node in nodes for v in operands_of(node) if v not in inside and _is_loaded(v)}


def _is_loaded(outlet: Outlet) -> bool:
    return outlet.tensor is None or outlet.tensor.shape != ()


def _fits(ctx: Context, node: Node, start: Outlet, may_broadcast: bool) -> bool:
    """Whether the node keeps the shape, or did for the first shapes that the session saw."""
    is_same = shape_of(output_of(node)) == shape_of(start)
    was_same = ctx.first_choice(("same shape", node.label, start.name), is_same)
    return was_same and (is_same or may_broadcast)


def chain_expression(ctx: Context, nodes: Sequence[Node], given: Mapping[Outlet, Expr]) -> Expr:
    """The last of the nodes' results, from the values in `given`."""
    known = dict(given)
    value = next(reversed(known.values()))
    for node in nodes:
        value = known[output_of(node)] = node_expression(ctx, node, known)
    return value


def take_epilogue(
    ctx: Context, outlet: Outlet, value: Expr, may_broadcast: bool = False
) -> tuple[Outlet, Expr]:
    """Take the elementwise nodes that follow a value. Gives their result and its expression."""
    tensors = sum(term.view is not None for term in terms(value))
    nodes = following_nodes(ctx, outlet, lambda each: can_read(ctx, each), tensors, may_broadcast)
    for node in nodes:
        ctx.take(node)
    last = output_of(nodes[-1]) if nodes else outlet
    return last, chain_expression(ctx, nodes, {outlet: value})
