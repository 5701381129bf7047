"""Recognises Gelu, exact or approximated with tanh, from opset 20."""

from __future__ import annotations

import math

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.passes.optimizations.rewriter import Rewriter, either_order, rewrites
from graphkit.types import as_dtype

# Few runtimes have the operator for doubles.
_DTYPES = frozenset(map(as_dtype, ("float16", "float")))
_MAX_FACTOR_NODES = 4


@attrs.define
class _Product:
    """A number times some values."""

    number: float = 1.0
    values: list[Outlet] = attrs.Factory(list)


@rewrites("Div", "Mul")
def _fuse(rewriter: Rewriter, node: Node) -> bool:
    """0.5 * x * (1 + curve(x)), with the factors in any order."""
    if node.graph.opset < 20 or rewriter.dtype(node.outputs[0]) not in _DTYPES:
        return False
    matcher = _Matcher(rewriter, node)
    for data, gate in matcher.splits():
        if (approximate := matcher.approximation(gate, data)) is not None:
            attributes = {} if approximate == "none" else {"approximate": approximate}
            return rewriter.become(node, "Gelu", [data], attributes)
    return False


@attrs.define
class _Matcher:
    rewriter: Rewriter
    root: Node

    def splits(self) -> list[tuple[Outlet, Outlet]]:
        """The ways to read the root as half of x times a gate."""
        found = []
        # x may itself be a product, so stop at each depth in turn.
        for data in self._candidates():
            product = self._product(self.root.outputs[0], data)
            if len(product.values) == 2 and data in product.values and self._is(product, 0.5):
                found.append((data, product.values[product.values[0] is data]))
        return found

    def approximation(self, gate: Outlet, data: Outlet) -> str | None:
        """Which Gelu has this gate, if any."""
        total = self.rewriter.source(self.root, gate, "Add")
        for value, one in either_order(total) if total else ():
            curve = self.rewriter.source(self.root, value, "Erf", "Tanh")
            if curve is None or self._scalar(one, data) != 1:
                continue
            argument = self._product(curve.inputs[0], data)
            if curve.op_type == "Erf":
                is_exact = argument.values == [data] and self._is(argument, math.sqrt(0.5))
                return "none" if is_exact else None
            return "tanh" if self._is_cubic(argument, data) else None
        return None

    def _is_cubic(self, argument: _Product, data: Outlet) -> bool:
        """sqrt(2 / pi) * (x + 0.044715 * x**3), perhaps with one x taken outside."""
        others = [value for value in argument.values if value is not data]
        if len(others) != 1 or not self._is(argument, math.sqrt(2 / math.pi)):
            return False
        outside = [data] * (len(argument.values) - 1)
        total = self.rewriter.source(self.root, others[0], "Add")
        for first, second in either_order(total) if total else ():
            linear, cubic = self._product(first, data), self._product(second, data)
            if (linear.values + outside, cubic.values + outside) == ([data], [data] * 3):
                return linear.number == 1 and self._is(cubic, 0.044715)
        return False

    def _candidates(self) -> list[Outlet]:
        inner = [self.rewriter.source(self.root, v, "Div", "Mul") for v in self.root.inputs]
        return [value for node in (self.root, *inner) if node for value in node.inputs]

    def _product(self, value: Outlet, data: Outlet) -> _Product:
        """A value as a product, looking through a few nodes but never into `data`."""
        product, pending, budget = _Product(), [value], _MAX_FACTOR_NODES
        while pending:
            value = pending.pop()
            node = self.rewriter.source(self.root, value, "Div", "Mul", "Pow")
            if value is data or node is None or not budget:
                if value is not data and (number := self._scalar(value, data)) is not None:
                    product.number *= number
                else:
                    product.values.append(value)
                continue
            budget -= 1
            base, number = node.inputs[0], self._scalar(node.inputs[1], data)
            if node.op_type == "Mul":
                pending += node.inputs
            elif node.op_type == "Div" and number:
                product.number /= number
                pending.append(base)
            elif node.op_type == "Pow" and number in (2, 3):
                pending += [base] * int(number or 0)
            else:
                product.values.append(value)
        return product

    def _scalar(self, value: Outlet, data: Outlet) -> float | None:
        return self.rewriter.scalar(value, max_rank=len(self.rewriter.shape(data) or ()))

    def _is(self, product: _Product, number: float) -> bool:
        """Whether a product's number is this one, to within the rounding of its constants."""
        precision = np.finfo(self.rewriter.dtype(self.root.outputs[0]) or np.float32).eps
        return math.isclose(product.number, number, rel_tol=2 * float(precision))
