"""Reads a value as a number times some factors, since exporters group products as they please."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator

import attrs
import numpy as np

from graphkit.ir.matching.operands import Facts, contents
from graphkit.ir.matching.terms import Product
from graphkit.ir.node import Node
from graphkit.ir.outlet import Outlet
from graphkit.types import FLOAT32, DType, is_float

_MAX_NODES = 4
_Factorings = Iterator[tuple[list[Outlet], list[Node]]]


@functools.cache
def _rounding(dtype: DType) -> float:
    return 2 * float(np.spacing(dtype.type(1)))


def factorings(product: Product, value: Outlet, facts: Facts) -> _Factorings:
    """Each way to read a value as the product's number times as many factors, with its nodes.

    The number may be off by the rounding of the constants, and these may not raise the rank.
    """
    dtype = facts(value).dtype or FLOAT32
    if is_float(dtype):
        yield from _Reader(product, facts, _rounding(dtype)).read([value], 1.0, 0, [], [])


@attrs.define
class _Reader:
    """A class, since a closure that calls itself is a cycle, which would keep the weights alive."""

    product: Product
    facts: Facts
    rounding: float

    def read(
        self,
        pending: list[Outlet],
        number: float,
        rank: int,
        factors: list[Outlet],
        nodes: list[Node],
    ) -> _Factorings:
        """Go on from the constants and factors so far, with the operands that are left."""
        product, facts, read = self.product, self.facts, self.read
        wanted = len(product.parts) - len(factors)
        if not pending:
            is_close = not wanted and math.isclose(number, product.number, rel_tol=self.rounding)
            if is_close and any(len(facts(factor).shape or ()) >= rank for factor in factors):
                yield factors, nodes
            return
        first, *rest = pending
        if (scalar := contents(facts(first), size=1)) is not None:
            yield from read(rest, number * scalar.item(), max(rank, scalar.ndim), factors, nodes)
            return
        # A factor may itself be a product, so it is tried both whole and taken apart.
        if wanted:
            yield from read(rest, number, rank, [*factors, first], nodes)
        node = first.producer
        if node is None or len(nodes) == _MAX_NODES or not node.is_op("Mul", "Div", "Pow"):
            return
        (left, right), nodes = node.inputs, [*nodes, node]
        if node.op_type == "Mul":
            yield from read([left, right, *rest], number, rank, factors, nodes)
        elif (scalar := contents(facts(right), size=1)) is not None:
            rank, operand = max(rank, scalar.ndim), scalar.item()
            if node.op_type == "Div" and operand:
                yield from read([left, *rest], number / operand, rank, factors, nodes)
            elif node.op_type == "Pow" and operand in (2, 3):
                yield from read([left] * int(operand) + rest, number, rank, factors, nodes)
