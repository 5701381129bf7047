"""Attention: the product of queries and keys, scaled and masked, its softmax, times the values.

Any number of nodes may stand between those steps, so this walks forward from one to the next.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any, TypeAlias

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ir.matching import Facts, Formula, either, inferred
from graphkit.types import FLOAT32

Run: TypeAlias = tuple[Outlet, list[Node]]
"""Scores, and elementwise nodes that scale or mask them."""

_MOST_RESHAPES = 4
_MOST_STEPS_BACK = 48
_softmax = Formula(lambda scores: scores.softmax(-1))
_nan_as_zero = Formula(lambda op, weights: op.Where(op.IsNaN(weights), 0, weights))


@Formula
def _scaled(x: Outlet, *, factor: Any, divisor: Any) -> Outlet:
    return either(x * factor, x / divisor)


@attrs.define
class Attention:
    """The nodes from the MatMul of queries and keys to that of the weights and the values."""

    nodes: list[Node]
    runs: list[Run] = attrs.Factory(list)
    nan_as_zero: bool = False
    """Whether a row whose keys are all masked gives zeros."""

    @property
    def end(self) -> Any:
        """The last node's result."""
        return self.nodes[-1].outputs[0]


def attention_from(
    product: Node, scoring: Callable[[Outlet, list[Run]], list[Node]], facts: Facts = inferred
) -> Attention | None:
    """The attention that starts at a MatMul, if any.

    `scoring` gives the elementwise nodes that the caller accepts on some scores, after other runs.
    """
    found = Attention([product])
    for _ in range(_MOST_RESHAPES + 1):
        if run := scoring(found.end, found.runs):
            found.runs.append((found.end, run))
            found.nodes += run
        if (node := _next_node(found.end)) is None:
            break
        found.nodes.append(node)
        if not _regroups(node, facts):
            is_softmax = any(_softmax.matches_at(node, facts))
            return found if is_softmax and _reach_values(found, facts) else None
    return None


def attention_to(
    last: Node, scoring: Callable[[Outlet, list[Run]], list[Node]], facts: Facts = inferred
) -> Attention | None:
    """The attention that ends at a MatMul, if any."""
    pending, is_weighted = [last.inputs[0]], False
    for value in itertools.islice(pending, _MOST_STEPS_BACK):  # grows on the way
        node = value.producer
        if node is None or len(value.consumers) > 2:
            continue
        if node.is_op("MatMul"):
            found = attention_from(node, scoring, facts) if is_weighted else None
            if found is not None and found.nodes[-1] is last:
                return found
        else:
            is_weighted = is_weighted or node.op_type == "Softmax"
            pending += [each for each in node.inputs if each is not None and each.producer]
    return None


def scaling(value: Outlet, facts: Facts = inferred) -> tuple[Outlet, float] | None:
    """Queries or keys as a value times a number. Exporters often scale both, not the scores."""
    for match in _scaled.matches_at(value.producer, facts) if value.producer else ():
        number = np.asarray(match["divisor"] if match["factor"] is None else match["factor"])
        if number.size == 1 and number and facts(match["x"]).shape == facts(value).shape:
            return match["x"], 1 / number.item() if match["factor"] is None else number.item()
    return None


def is_rising(run: Run, facts: Facts = inferred) -> bool:
    """Whether a run surely gives no lower result for a higher score."""
    scores, nodes = run
    for node in nodes:
        others = [value for value in node.inputs if value is not scores]
        if len(others) != len(node.inputs) - 1 or any(x.producer in nodes for x in others):
            return False
        is_first = node.inputs[0] is scores
        if node.is_op("Mul") or (node.is_op("Div") and is_first):
            scaled = scaling(node.outputs[0], facts)
            rises = scaled is not None and scaled[1] > 0
        elif node.is_op("Cast"):
            rises = facts(node.outputs[0]).dtype in (facts(scores).dtype, FLOAT32)
        else:
            rises = node.is_op("Add", "Max", "Min", "Tanh", "Where") or (
                node.is_op("Sub") and is_first
            )
        if not rises:
            return False
        scores = node.outputs[0]
    return True


def _reach_values(found: Attention, facts: Facts) -> bool:
    """Go on over what leaves the weights as they are, and over their product with the values."""
    readers = found.end.consumers
    for guard in _nan_as_zero.matches_at(readers[1], facts) if len(readers) == 2 else ():
        if guard.nodes == readers:
            found.nan_as_zero = True
            found.nodes += readers
    while (node := _next_node(weights := found.end)) is not None:
        found.nodes.append(node)
        if node.is_op("MatMul"):
            return node.inputs[1] is not weights
        is_same_cast = node.is_op("Cast") and facts(found.end).dtype == facts(weights).dtype
        if not (is_same_cast or node.is_op("Identity", "Dropout") or _regroups(node, facts)):
            break
    return False


def _next_node(value: Outlet) -> Node | None:
    """The only node that needs a value, if that is its first input."""
    readers = value.consumers
    is_sole = len(readers) == 1 and not value.is_output
    return readers[0] if is_sole and readers[0].input(0) is value else None


def _regroups(node: Node, facts: Facts) -> bool:
    """Whether a node only reshapes the axes before the last two, such as batch and heads."""
    if not node.is_op("Reshape"):
        return False
    before, after = facts(node.inputs[0]).shape, facts(node.outputs[0]).shape
    return before is not None and after is not None and before[-2:] == after[-2:]
