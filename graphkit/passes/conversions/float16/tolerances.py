"""Works back from the outputs to the error that each value may have.

A sine or a softmax needs its argument to within a small absolute error, however large that is, and
a divisor must keep its tiniest elements. Each operator hands such needs on to its operands.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from graphkit.edit.values import results_of
from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import Trait, has_trait, input_named
from graphkit.passes.conversions import whole_model
from graphkit.passes.conversions.float16.ranges.estimates import (
    LARGEST,
    NEGLIGIBLE,
    ORDINARY,
    PEAK,
    ROUNDING,
    Origin,
    Range,
)
from graphkit.passes.conversions.float16.ranges.layers import LAYERS, inner_size
from graphkit.passes.conversions.float16.ranges.rules import data_positions, is_whole, selects
from graphkit.types import is_float

Values: TypeAlias = Sequence[Outlet | None]

_MAX_ROUNDS = 16
_FLOOR = 2.0**-21
"""The error of a number near zero, with a margin for a usual size that is estimated too high."""
_WHERE_CHEAP = ROUNDING / 2
"""A share that float16 just misses. Arithmetic stays in float32 for it, but not a layer."""
_LAYER_SHARE = ROUNDING / 4
"""A layer stays in float32 only if it may be wrong by less than this share."""

_ADDING = ("Abs", "Add", "CumSum", "Mean", "Neg", "ReduceSum", "Relu", "Sub", "Sum")
_SHIFT_SENSITIVE = (
    "Cos", "Cosh", "Exp", "Expm1", "LogCumSumExp", "LogSoftmax", "ReduceLogSumExp", "Sin", "Sinh",
    "Softmax", "SoftmaxCrossEntropyLoss", "Tan",
)  # fmt: skip
_ROUNDING = ("Ceil", "Floor", "Mod", "Round")
_COMPARING = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")
_MASKED = ("attn_mask", "attention_bias")
"""Inputs that are added to scores inside a node."""


@attrs.define
class Tolerances:
    """Where float16's rounding would do harm."""

    ranges: Mapping[Outlet, Range]
    allowed: dict[Outlet, float] = attrs.Factory(dict)
    """The absolute error that each value's readers can bear."""
    faint: set[Outlet] = attrs.Factory(set)
    """Values whose smallest elements matter as much as their largest."""
    demanding: set[Node] = attrs.Factory(set)
    """Nodes that need more of an operand or a result than float16 has."""

    def is_precise(self, value: Outlet, rounding: float = ROUNDING) -> bool:
        """Whether a value needs more digits, or smaller numbers, than float16 has."""
        return value in self.faint or self._exceeds(value, self._allowed(value), rounding)

    def is_crucial(self, value: Outlet) -> bool:
        """Whether it needs them by a wide margin."""
        return self.is_precise(value, _LAYER_SHARE)

    def _exceeds(self, value: Outlet, allowed: float, rounding: float = ROUNDING) -> bool:
        magnitude = self._range(value).magnitude
        is_real = value.dtype is None or is_float(value.dtype)
        return is_real and magnitude > 0 and max(magnitude * rounding, _FLOOR) > allowed

    def _range(self, value: Outlet) -> Range:
        return self.ranges.get(value, ORDINARY)

    def _allowed(self, value: Outlet | None) -> float:
        return math.inf if value is None else self.allowed.get(value, math.inf)

    def require(self, value: Outlet | None, allowed: float) -> None:
        """Note that a reader bears no more than some error."""
        if value is not None:
            self.allowed[value] = min(self._allowed(value), allowed)

    def follow(self, graph: Graph) -> None:
        """Go back through a graph whose results have their tolerances."""
        for node in reversed(list(graph.nodes)):
            if node.function is not None:
                self._link(node.outputs, node.function.outputs)
                self._link(node.function.inputs, node.inputs)
            elif node.subgraphs:
                self._control_flow(node)
            elif not looking.failure(node):
                self._operator(node)

    def _link(self, readers: Values, sources: Values) -> None:
        for reader, source in zip(readers, sources, strict=False):
            self.require(source, self._allowed(reader))
            if reader in self.faint and source is not None:
                self.faint.add(source)

    def _control_flow(self, node: Node) -> None:
        counter = node.input(0) if node.is_op("Loop") else None
        trips = math.inf if counter is None else max(self._range(counter).bounds.high, 1.0)
        states, skipped = state_count(node), int(node.is_op("Loop"))
        for body in node.subgraphs:
            results = body.outputs[skipped:]
            self._link(node.outputs, results)
            for whole, part in zip(node.outputs, results, strict=False):
                if whole is not None and (size := self._range(part).magnitude):
                    # One branch may give far smaller numbers than the other.
                    share = self._allowed(whole) / (self._range(whole).magnitude or size)
                    self.require(part, size * share)
            for state in results[:states]:
                # Each iteration rounds it again.
                share = max(NEGLIGIBLE / PEAK / trips, _WHERE_CHEAP)
                self.require(state, self._range(state).variation * share)
            self.follow(body)
            if states:
                self._link(body.inputs[2 * skipped :][:states], results)
                self.follow(body)
            self._link(body.inputs[::-1], node.inputs[::-1])
        # A state's range covers every iteration, and may say nothing of what it is made from.
        for value in node.reads if states else ():
            self.require(value, self._range(value).variation * NEGLIGIBLE)

    def _operator(self, node: Node) -> None:
        results = results_of(node)
        is_layer = node.is_op(*LAYERS) and inner_size(node) != 1
        if any(map(self.is_crucial if is_layer else self.is_precise, results)):
            self.demanding.add(node)
        if not results or has_trait(node.schema, Trait.READS_ONLY_SHAPE):
            return
        for value, allowed in self._needs(node, results, is_layer):
            self.require(value, allowed)
            if self._exceeds(value, allowed):
                self.demanding.add(node)
        for value in self._faint_operands(node, not self.faint.isdisjoint(results)):
            self.faint.add(value)
            self.demanding.add(node)

    def _needs(
        self, node: Node, results: list[Outlet], is_layer: bool
    ) -> Iterator[tuple[Outlet, float]]:
        """The errors that a node can bear in its operands."""
        allowed = min(map(self._allowed, results))
        share = min(self._allowed(v) / (self._range(v).magnitude or 1.0) for v in results)
        operands = [value for value in node.inputs if value is not None]
        if is_layer:
            # Independent errors mostly cancel in a sum, so a need fades within a layer or two.
            share = max(share, _LAYER_SHARE / 2) * math.sqrt(inner_size(node) or PEAK**2)
            if node not in self.demanding:
                share = max(share, ROUNDING)
        if node.is_op(*_ROUNDING) or (node.is_op("Cast", "CastLike") and is_whole(results[0])):
            yield from ((value, 0.0) for value in operands)
        elif node.is_op(*_ADDING):
            yield from ((value, allowed) for value in operands)
        elif selects(node):
            yield from ((node.inputs[index], allowed) for index in data_positions(node))
        elif node.is_op("Mul", "Div"):
            if any(_is_huge_constant(self._range(value)) for value in operands):
                share = min(share, _WHERE_CHEAP)
            yield from ((value, self._range(value).magnitude * share) for value in operands)
        else:
            share = _WHERE_CHEAP if node.is_op(*_COMPARING) else share
            for value in operands[: 2 if is_layer else None]:
                found = self._range(value)
                yield value, min(found.magnitude * share, found.variation * NEGLIGIBLE)
            if is_layer and node in self.demanding:
                yield from ((bias, allowed) for bias in operands[2:])
            yield from self._special_needs(node, share)

    def _special_needs(self, node: Node, share: float) -> Iterator[tuple[Outlet, float]]:
        if node.is_op(*_SHIFT_SENSITIVE):
            yield node.inputs[0], min(share, NEGLIGIBLE)
            for mask in _added_inputs(node.inputs[0]) if node.op_type.endswith("Softmax") else ():
                yield mask, 0.0
                yield node.inputs[0], self._range(node.inputs[0]).magnitude * _WHERE_CHEAP
        elif node.is_op("BatchNormalization"):
            yield from self._batch_norm_needs(node)
        for name in _MASKED if node.schema else ():
            if (mask := input_named(node, name)) is not None:
                yield mask, 0.0 if _is_fed(mask) else NEGLIGIBLE

    def _batch_norm_needs(self, node: Node) -> Iterator[tuple[Outlet, float]]:
        """The stored statistics tell what the input is like, one channel at a time."""
        x, _, _, mean, variance = node.inputs
        epsilon = node.attrs.get("epsilon", 1e-5)
        if mean.value is None or variance.value is None or not isinstance(epsilon, float):
            return
        squared = variance.value.astype(float) + epsilon
        spread, offset = np.sqrt(abs(squared)), abs(mean.value)
        if (squared < _FLOOR / NEGLIGIBLE / PEAK).any():
            yield variance, 0.0
        if (offset * _LAYER_SHARE > spread * NEGLIGIBLE * PEAK).any():
            yield x, self._range(x).magnitude * _WHERE_CHEAP
        if (offset + spread * PEAK > LARGEST).any():
            yield x, 0.0

    def _faint_operands(self, node: Node, is_result_faint: bool) -> list[Outlet]:
        """Those that may hold tiny numbers which count. Signed data near zero is only noise."""
        operands = [value for value in node.inputs if value is not None]
        if node.is_op("Div"):
            operands = operands if is_result_faint else operands[1:]
        elif node.is_op("Pow"):
            is_negative = self._range(operands[1]).bounds.low < 0
            operands = operands[:1] if is_result_faint or is_negative else []
        elif not node.is_op("Log", "Reciprocal", "ReduceLogSum") and not is_result_faint:
            return []
        return [value for value in operands if self._may_be_faint(value)]

    def _may_be_faint(self, value: Outlet) -> bool:
        if value.dtype is not None and not is_float(value.dtype):
            return False
        if (array := value.value) is not None:
            return bool(((array != 0) & (abs(array) < _FLOOR / NEGLIGIBLE)).any())
        bounds = self._range(value).bounds
        return 0 <= bounds.low < _FLOOR / NEGLIGIBLE


def find_tolerances(module: Module, ranges: Mapping[Outlet, Range]) -> Tolerances:
    """Follow the main graph and the functions until no call has anything to add."""
    found = Tolerances(ranges)
    for value in module.graph.outputs:
        found.require(value, ranges.get(value, ORDINARY).magnitude * NEGLIGIBLE)
    roots = [module.graph, *whole_model.calls_by_function(module)]
    for _ in range(_MAX_ROUNDS):
        before = (len(found.demanding), len(found.faint), len(found.allowed))
        for root in roots:
            found.follow(root)
        if len(roots) == 1 or before == (
            len(found.demanding),
            len(found.faint),
            len(found.allowed),
        ):
            break
    return found


def state_count(node: Node) -> int:
    """How many values a node carries from one iteration to the next."""
    if node.is_op("Loop"):
        return len(node.inputs) - 2
    scanned = node.attrs.get("num_scan_inputs") if node.is_op("Scan") else None
    return len(node.subgraphs[0].inputs) - scanned if isinstance(scanned, int) else 0


def _is_huge_constant(found: Range) -> bool:
    return found.origin is Origin.BOUNDED and found.magnitude > LARGEST


def _added_inputs(scores: Outlet) -> list[Outlet]:
    """What the caller adds to some scores. It may be a mask, whose size nothing else tells."""
    node = scores.producer
    return list(filter(_is_fed, node.inputs)) if node is not None and node.is_op("Add") else []


def _is_fed(value: Outlet) -> bool:
    while value.producer is not None and selects(value.producer):
        value = value.producer.inputs[min(data_positions(value.producer), default=0)]
    return value.is_input and value.graph.owner is None
