"""Folds arithmetic on shapes, even where some of the sizes are only names."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Node
from graphkit.ops import Trait
from graphkit.passes.optimizations.reshapes import constant_target
from graphkit.passes.optimizations.rewriter import Rewriter, is_read_only_by, rewrites
from graphkit.types import INT64, Tensor, static_shape


@rewrites("Shape")
def _shape_of_filled(rewriter: Rewriter, node: Node) -> bool:
    filled = rewriter.source(node, node.inputs[0], "ConstantOfShape")
    if filled is None or node.attrs.get("start", 0) != 0 or "end" in node.attrs:
        return False
    return rewriter.forward(node, filled.inputs[0])


@rewrites(trait=Trait.READS_ONLY_SHAPE)
def _measure_earlier(rewriter: Rewriter, node: Node) -> bool:
    """A value that is computed only to be measured gives way to an input of the same shape."""
    data = node.inputs[0]
    producer, shape = data.producer, rewriter.shape(data)
    if producer is None or shape is None or not is_read_only_by(data, node):
        return False
    if not rewriter.source(node, data, producer.op_type):
        return False
    for value in producer.inputs:
        if value is not None and rewriter.shape(value) == shape:
            return rewriter.become(node, node.op_type, [value], node.attrs)
    return False


@rewrites()
def _known_contents(rewriter: Rewriter, node: Node) -> bool:
    """Numbers become a constant, and other sizes are read from the first value that held them."""
    outputs = node.outputs
    if len(outputs) != 1 or outputs[0] is None:
        return False
    fact = rewriter.facts[outputs[0]]
    if fact.computed is None or None in fact.computed:
        return False
    if (array := fact.array) is not None:
        return rewriter.fold(node, [Tensor.wrap(array)])
    key = (fact.type, fact.computed)
    if (earlier := rewriter.earlier(key, node)) is not None:
        return rewriter.forward(node, earlier.outputs[0])
    rewriter.note(key, node)
    if node.op_type == "Shape":
        for size in fact.computed:
            if isinstance(size, str) and rewriter.earlier(size, node) is None:
                rewriter.note(size, node)
    return False


@rewrites("Concat", "Reshape", "Squeeze", "Unsqueeze")
def _pick_from_shape(rewriter: Rewriter, node: Node) -> bool:
    """Sizes that were taken from a shape one by one are gathered from it at once."""
    fact = rewriter.facts[node.outputs[0]]
    named = next((size for size in fact.computed or () if isinstance(size, str)), None)
    holder = None if named is None else rewriter.earlier(named, node)
    layout = static_shape(fact.type)
    if holder is None or fact.computed is None or fact.dtype != INT64 or layout is None:
        return False
    shape = holder.outputs[0]
    sizes = rewriter.facts[shape].computed or ()
    if None in fact.computed or not set(fact.computed) <= set(sizes):
        return False
    indices = np.array([sizes.index(size) for size in fact.computed], np.int64)
    return rewriter.become(node, "Gather", [shape, indices.reshape(layout)])


@rewrites("Reshape")
def _constant_reshape(rewriter: Rewriter, node: Node) -> bool:
    data, target = node.inputs[0], node.input(1)
    if target is None or rewriter.tensor(target) is not None:
        return False
    sizes = constant_target(rewriter, node, rewriter.shape(data))
    return sizes is not None and rewriter.become(node, "Reshape", [data, sizes])
