"""Turns elementwise nodes that lead from one tensor of bytes to another into a table of 256.

A quantised activation is such a run: it dequantises, computes in floats and quantises again.
"""

from __future__ import annotations

from collections.abc import Mapping

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import bind_kernel
from graphkit.providers.opencl.codegen.expressions import ByteFunction, Expr
from graphkit.providers.opencl.lowering.context import Context
from graphkit.providers.opencl.lowering.nodes import given_inputs, input_of, tensor_of
from graphkit.types import FLOAT32, Array

_BYTES = np.arange(256, dtype=np.uint8)


def tabulated(ctx: Context, node: Node, operands: Mapping[Outlet, Expr], value: Expr) -> Expr:
    """A node's `value`, which remembers how it follows from bytes, or looks them up at the end."""
    x = operands.get(input_of(node))
    if x is not None and node.op_type == "DequantizeLinear":
        start = x.of_byte or ByteFunction(input_of(node), x, _BYTES.view(x.dtype))
        return attrs.evolve(value, of_byte=_applied(node, {input_of(node): start}))
    functions = {
        outlet: function
        for outlet in given_inputs(node)
        if outlet in operands and (function := operands[outlet].of_byte)
    }
    if not functions:
        return value
    is_last = node.op_type == "QuantizeLinear"
    function = _applied(node, functions) if is_last or value.dtype == FLOAT32 else None
    if function is None:
        return value
    if not is_last:
        return attrs.evolve(value, of_byte=function)
    table = function.values.view(np.uint8)
    kept = ctx.once(("lookup", table.tobytes()), [], lambda: ctx.shared(table))
    return Expr(value.dtype, operands=(function.source,), table=kept, of_byte=function)


def _applied(node: Node, functions: Mapping[Outlet, ByteFunction]) -> ByteFunction | None:
    """The node's result, if its operands are constants and functions of the same bytes."""
    first, *others = functions.values()
    if node.schema is None or any(each.outlet is not first.outlet for each in others):
        return None
    arrays: list[Array | None] = []
    for outlet in node.inputs:
        if outlet is None or outlet in functions:
            arrays.append(None if outlet is None else functions[outlet].values)
        elif (tensor := tensor_of(outlet)) is not None and tensor.shape == ():
            arrays.append(tensor.numpy())
        else:
            return None

    with np.errstate(all="ignore"):
        (values,) = bind_kernel(node.schema, node.attrs, 1)(*arrays)
    return ByteFunction(first.outlet, first.source, values)
