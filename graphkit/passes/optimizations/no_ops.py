"""Removes nodes that give back one of their inputs."""

from __future__ import annotations

from graphkit.ir import Node, Outlet
from graphkit.ops import Trait
from graphkit.passes.optimizations.rewriter import MAX_GROWTH, Rewriter, either_order, rewrites
from graphkit.types import BOOL

SHIELD = "Keeps a runtime from fusing the nodes around it."
"""The doc string of a Sum that `quantize` writes for an Add or for nothing, and that must stay."""

_NEUTRAL_ON_EITHER_SIDE = {"Add": 0, "And": 1, "Mul": 1, "Or": 0, "Xor": 0}
_NEUTRAL_ON_THE_RIGHT = {"Div": 1, "Pow": 1, "Sub": 0}


@rewrites("Concat", "Identity", "Max", "Mean", "Min", "Sum")
def _single_input(rewriter: Rewriter, node: Node) -> bool:
    return len(node.inputs) == 1 and node.doc != SHIELD and _bypass(rewriter, node)


@rewrites("Concat")
def _empty_parts(rewriter: Rewriter, node: Node) -> bool:
    axis = node.attrs.get("axis", 1)
    parts = [v for v in node.inputs if not (shape := rewriter.shape(v)) or shape[axis] != 0]
    return 0 < len(parts) < len(node.inputs) and rewriter.become(node, "Concat", parts, node.attrs)


@rewrites("Split")
def _single_part(rewriter: Rewriter, node: Node) -> bool:
    return len(node.outputs) == 1 and _bypass(rewriter, node)


@rewrites("Dropout")
def _inference_dropout(rewriter: Rewriter, node: Node) -> bool:
    if any(mask is not None and mask.is_used for mask in node.outputs[1:]):
        return False
    return rewriter.is_deterministic(node) and _bypass(rewriter, node)


@rewrites("Cast")
def _same_dtype(rewriter: Rewriter, node: Node) -> bool:
    dtype = rewriter.dtype(node.inputs[0])
    # A saturating cast to float8 turns infinities into numbers, even from the same type.
    if dtype is None or dtype != rewriter.dtype(node.outputs[0]) or "float8" in dtype.name:
        return False
    return _bypass(rewriter, node)


@rewrites("Expand", "Tile", trait=Trait.RESHAPES)
def _same_shape(rewriter: Rewriter, node: Node) -> bool:
    return _has_output_shape(rewriter, node, node.inputs[0]) and _bypass(rewriter, node)


@rewrites("Slice")
def _whole_slice(rewriter: Rewriter, node: Node) -> bool:
    steps = rewriter.integers(node, "steps")
    if steps is None or any(step != 1 for step in steps):
        return False
    return _has_output_shape(rewriter, node, node.inputs[0]) and _bypass(rewriter, node)


@rewrites("Pad")
def _no_padding(rewriter: Rewriter, node: Node) -> bool:
    pads = rewriter.integers(node, "pads")
    return pads is not None and bool(pads) and not any(pads) and _bypass(rewriter, node)


@rewrites("Transpose")
def _same_order(rewriter: Rewriter, node: Node) -> bool:
    order, shape = node.attrs.get("perm"), rewriter.shape(node.inputs[0])
    if order is None:
        return shape is not None and len(shape) < 2 and _bypass(rewriter, node)
    return list(order) == list(range(len(order))) and _bypass(rewriter, node)


@rewrites(*_NEUTRAL_ON_EITHER_SIDE, *_NEUTRAL_ON_THE_RIGHT)
def _neutral_operand(rewriter: Rewriter, node: Node) -> bool:
    if node.op_type in _NEUTRAL_ON_THE_RIGHT:
        neutral, orders = _NEUTRAL_ON_THE_RIGHT[node.op_type], either_order(node)[:1]
    else:
        neutral, orders = _NEUTRAL_ON_EITHER_SIDE[node.op_type], either_order(node)
    for kept, other in orders:
        if _is_filled_with(rewriter, other, neutral) and (
            rewriter.shape(other) == () or _has_output_shape(rewriter, node, kept)
        ):
            return rewriter.forward(node, kept)
    return False


@rewrites("Where")
def _decided_where(rewriter: Rewriter, node: Node) -> bool:
    condition, chosen, otherwise = node.inputs
    for truth, kept in ((1, chosen), (0, otherwise)):
        if _is_filled_with(rewriter, condition, truth) and _has_output_shape(rewriter, node, kept):
            return rewriter.forward(node, kept)
    return False


@rewrites("Neg", "Not")
def _undone(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], node.op_type)
    return inner is not None and rewriter.forward(node, inner.inputs[0])


@rewrites("Abs", "Ceil", "Floor", "Relu", "Round", "Sign")
def _repeated(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.source(node, node.inputs[0], node.op_type)
    return inner is not None and _bypass(rewriter, node)


def _bypass(rewriter: Rewriter, node: Node) -> bool:
    return rewriter.forward(node, node.inputs[0])


def _has_output_shape(rewriter: Rewriter, node: Node, value: Outlet) -> bool:
    shape = rewriter.shape(value)
    return shape is not None and shape == rewriter.shape(node.outputs[0])


def _is_filled_with(rewriter: Rewriter, value: Outlet, number: int, depth: int = 2) -> bool:
    tensor = rewriter.tensor(value)
    if tensor is None:
        return depth > 0 and _is_made_of(rewriter, value.producer, number, depth - 1)
    # Large weights, unlike masks, are hardly ever neutral, and may not have been read yet.
    if tensor.nbytes > MAX_GROWTH and tensor.dtype != BOOL:
        return False
    array = tensor.numpy()
    return not array.size or (array.item(0) == number and bool((array == number).all()))


def _is_made_of(rewriter: Rewriter, node: Node | None, number: int, depth: int) -> bool:
    """Whether a node only repeats a number, as a mask that is too large to fold may."""
    if node is None or node.op_type not in ("ConstantOfShape", "Expand", "Where"):
        return False
    if not rewriter.source(node, node.outputs[0], node.op_type):
        return False
    if node.op_type == "ConstantOfShape":
        filling = node.attrs.stored.get("value")
        return bool(number == 0 if filling is None else (filling.numpy() == number).all())
    if node.op_type == "Expand":
        return _is_filled_with(rewriter, node.inputs[0], number, depth)
    condition, chosen, otherwise = node.inputs
    return any(
        _is_filled_with(rewriter, kept, number, depth)
        and _is_filled_with(rewriter, condition, truth, depth)
        for truth, kept in ((1, chosen), (0, otherwise))
    )
