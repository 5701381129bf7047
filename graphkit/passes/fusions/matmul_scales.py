"""Folds Mul or Div by a constant into the constant weights of a MatMul or Gemm beside it."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from graphkit.edit.patch import Patch
from graphkit.ir import Node, Outlet
from graphkit.ops import Trait
from graphkit.passes.optimizations.rewriter import Rewriter, either_order, rewrites
from graphkit.types import Array, Tensor, as_dtype

# float16 has too few exponents for a weight to take a scale.
_DTYPES = frozenset(map(as_dtype, ("float", "double")))


@rewrites("Div", "Mul")
def _scale_after(rewriter: Rewriter, node: Node) -> bool:
    """One scale for each column, or one in all, which may also come after changes of layout."""
    for data, scale in _scalings(rewriter, node):
        steps = _layer_before(rewriter, node, data, through_views=scale.size == 1)
        if not steps:
            continue
        product = steps[0]
        weights = rewriter.tensor(product.inputs[1])
        assert weights is not None
        is_turned = bool(product.attrs.get("transB"))
        if scale.size != 1 and not scale.size == scale.shape[-1] == weights.shape[not is_turned]:
            continue
        factors = _factors(node, scale)
        changes = {(product, 1): factors[..., None] if is_turned else factors}
        changes |= {place: factors for step in steps for place in _biases(rewriter, step)}
        arrays = {place: _scaled(rewriter, *place, by) for place, by in changes.items()}
        scaled = {place: array for place, array in arrays.items() if array is not None}
        return len(scaled) == len(arrays) and _repeat(rewriter, node, steps, scaled)
    return False


@rewrites("Gemm", "MatMul")
def _scale_before(rewriter: Rewriter, node: Node) -> bool:
    inner = rewriter.sole_source(node, node.inputs[0], "Div", "Mul")
    if inner is None or not _has_weights(rewriter, node) or node.input(2) is node.inputs[0]:
        return False
    for data, scale in _scalings(rewriter, inner):
        # A half mostly ends a GELU, which runtimes fuse only if it is whole.
        if scale.size == 1 and (factor := _factors(inner, scale)) != 0.5:
            weights = _scaled(rewriter, node, 1, factor)
            operands = [data, weights, node.input(2)]
            return weights is not None and rewriter.become(node, node.op_type, operands, node.attrs)
    return False


def _scalings(rewriter: Rewriter, node: Node) -> Iterator[tuple[Outlet, Tensor]]:
    """What a Mul or Div scales, with the constant, if that adds no axis."""
    # Before opset 7, attributes say how the operands line up.
    if node.graph.opset < 7:
        return
    for data, other in either_order(node)[: 2 if node.op_type == "Mul" else 1]:
        scale = rewriter.tensor(other)
        if scale and scale.dtype in _DTYPES and len(scale.shape) <= len(rewriter.shape(data) or ()):
            yield data, scale


def _factors(node: Node, scale: Tensor) -> Array:
    numbers = scale.numpy().astype(np.float64).reshape(() if scale.size == 1 else -1)
    with np.errstate(all="ignore"):
        return np.asarray(numbers if node.op_type == "Mul" else 1 / numbers)


def _layer_before(
    rewriter: Rewriter, reader: Node, value: Outlet, through_views: bool
) -> list[Node]:
    """A product with weights, perhaps its bias, and then views, which only lead to a reader."""
    steps: list[Node] = []
    while through_views and (
        view := rewriter.sole_source(reader, value, "Transpose", trait=Trait.RESHAPES)
    ):
        steps.append(view)
        reader, value = view, view.inputs[0]
    if (adder := rewriter.sole_source(reader, value, "Add")) and (bias := _biases(rewriter, adder)):
        steps.append(adder)
        reader, value = adder, adder.inputs[1 - bias[0][1]]
    product = rewriter.sole_source(reader, value, "Gemm", "MatMul")
    if product is None or not _has_weights(rewriter, product):
        return []
    is_scalable = product.input(2) is None or _biases(rewriter, product)
    return [product, *reversed(steps)] if is_scalable else []


def _has_weights(rewriter: Rewriter, product: Node) -> bool:
    weights = rewriter.tensor(product.inputs[1])
    return weights is not None and len(weights.shape) == 2


def _biases(rewriter: Rewriter, node: Node) -> list[tuple[Node, int]]:
    """The inputs at which a node adds a constant."""
    places = {"Add": (0, 1), "Gemm": (2,)}.get(node.op_type, ())
    return [(node, index) for index in places if rewriter.tensor(node.input(index))]


def _scaled(rewriter: Rewriter, node: Node, index: int, factors: Array) -> Array | None:
    """A constant input times some factors, unless that takes room or leaves the type's range."""
    stored = rewriter.tensor(node.inputs[index])
    assert stored is not None
    size = np.prod(np.broadcast_shapes(stored.shape, factors.shape)) * stored.dtype.itemsize
    if not np.isfinite(factors).all() or not rewriter.affords(
        int(size), node, [node.inputs[index]]
    ):
        return None
    try:
        with np.errstate(all="raise"):
            return np.asarray(stored.numpy() * factors.astype(stored.dtype))
    except FloatingPointError:
        return None


def _repeat(
    rewriter: Rewriter, node: Node, steps: list[Node], constants: dict[tuple[Node, int], Array]
) -> bool:
    """Make `node` the last of copies of some steps, since those keep their values' meanings."""
    patch, copies = Patch(node), dict[Node | None, Outlet]()
    for step in steps:
        operands = [
            patch.add_constant(Tensor.wrap(constants[step, index]), f"{value.name}_scaled")
            if (step, index) in constants
            else (None if value is None else copies.get(value.producer, value))
            for index, value in enumerate(step.inputs)
        ]
        if step is steps[-1]:
            rewriter.finish(patch, step.op_type, operands, step.attrs)
            copies[step] = node.outputs[0]
        else:
            copies[step] = patch.add(step.op_type, *operands, **step.attrs.stored)
    for step in steps:
        copy = copies[step].producer
        assert copy is not None
        Patch(copy).inherit(step, overrule=True)
    return True
