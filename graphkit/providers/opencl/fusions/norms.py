"""Runs a layer or RMS normalisation that is spelled out in elementary operators as one kernel."""

from __future__ import annotations

import functools

from graphkit.edit.idioms.norms import Norm, norms_at
from graphkit.ir import Node
from graphkit.providers.opencl.lowering.context import Lowering
from graphkit.providers.opencl.lowering.nodes import dtype_of, shape_of
from graphkit.providers.opencl.lowering.registry import Fusion, fuses
from graphkit.providers.opencl.ops.rows import normalize


@fuses("Div", "Mul")
def _find_normalization(node: Node, ctx: Lowering) -> Fusion | None:
    for norm in norms_at(node):
        if norm.match.is_isolated and dtype_of(norm.x).kind == "f" and 0 not in shape_of(norm.x):
            return Fusion(norm.match.nodes, functools.partial(_emit, norm))
    return None


def _emit(norm: Norm, ctx: Lowering) -> None:
    result = norm.match.outputs[0]
    normalize(ctx, ctx.view(norm.x), norm.axes, norm.epsilon, result, center=norm.is_centred)
