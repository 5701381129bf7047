"""Fuses RMSNormalization, from opset 23: first its core, then its scale."""

from __future__ import annotations

from graphkit.ir import Node
from graphkit.passes.fusions.layer_norm import fuse_core, fuse_parameter
from graphkit.passes.optimizations.rewriter import Rewriter, rewrites


@rewrites("Div", "Mul")
def _core(rewriter: Rewriter, node: Node) -> bool:
    """x / sqrt(mean of squares + epsilon)"""
    return node.graph.opset >= 23 and fuse_core(rewriter, node, "RMSNormalization")


@rewrites("Mul")
def _scale(rewriter: Rewriter, node: Node) -> bool:
    return fuse_parameter(rewriter, node, "RMSNormalization")
