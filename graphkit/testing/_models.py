"""One-line models."""

from __future__ import annotations

from typing import Any

from graphkit.ir import Graph, Outlet
from graphkit.ir.doors import looking
from graphkit.model import Model
from graphkit.ops import ONNX_DOMAIN, OpsetLike, Registry
from graphkit.types import ValueType


def single_op(
    op_type: str,
    /,
    *inputs: Any,
    opset: OpsetLike | None = None,
    domain: str = ONNX_DOMAIN,
    outputs: int | None = None,
    registry: Registry | None = None,
    **attributes: Any,
) -> Model:
    """A model of one node, as in `single_op("Conv", "float[1,3,8,8]", weights, pads=[1] * 4)`.

    A type becomes an input named for its position (x0, x1, ...), an array or a literal becomes a
    constant, and None is omitted. The outputs are y0, y1, ...; `outputs` says how many.
    """
    graph = Graph(op_type.lower(), opset, registry)
    operands = [
        graph.input(f"x{index}", given) if isinstance(given, str | ValueType) else given
        for index, given in enumerate(inputs)
    ]
    domain = domain or looking.domain_of(graph, op_type)
    results = graph.op(op_type, *operands, domain=domain, outputs=outputs, **attributes)
    for index, result in enumerate([results] if isinstance(results, Outlet) else results):
        graph.output(result, f"y{index}")
    return Model(graph)
