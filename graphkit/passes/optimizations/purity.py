"""Tells the nodes that always give the same outputs for the same inputs."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.ops import RANDOM_OPS
from graphkit.passes.optimizations.rewriter import Rewriter


def is_deterministic(rewriter: Rewriter, node: Node) -> bool:
    """Whether a standard node draws no random numbers."""
    if node.op_type != "Dropout":
        return node.op_type not in RANDOM_OPS
    if node.graph.opset < 7:
        return bool(node.attrs.get("is_test"))
    training = node.input(2)
    return training is None or rewriter.scalar(training, max_rank=1) == 0
