"""Carries ranges from constants, types and feeds through a model, its bodies and its calls."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from graphkit.edit.function_bodies import function_body
from graphkit.edit.weights.table import array_of
from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import Trait
from graphkit.passes.conversions.float16.ranges import layers
from graphkit.passes.conversions.float16.ranges.estimates import (
    MAX_COUNT,
    ORDINARY,
    Measured,
    Origin,
    Range,
    Step,
    any_of,
)
from graphkit.passes.conversions.float16.ranges.intervals import ANYTHING, UNIT, Interval
from graphkit.passes.conversions.float16.ranges.rules import is_whole, rule_for
from graphkit.types import BOOL, is_integer, limits_of

_TRIAL_ITERATIONS = 3
_FADING_RATIO = 0.8
_ASSUMING_RULES = (None, layers.layer, layers.norm, layers.batch_norm)
"""What these expect of their results gives way to what was measured."""


def find_ranges(module: Module, measured: Mapping[Outlet, Measured]) -> dict[Outlet, Range]:
    """The range of each value, over every call of its function and iteration of its loop."""
    flow = _Flow(measured)
    for value in module.graph.inputs:
        start = ORDINARY if value.initializer is None else Range.of(array_of(value))
        # An input that was seen to hold one number, as a mask may, can still hold others.
        flow.define(value, start, is_assumed=value in measured and measured[value].seen.width > 0)
    flow.graph(module.graph, {})
    return flow.overall


def _as_typed(value: Outlet, found: Range | None) -> Range:
    """A range within what the value's type can hold. An integer that overflows wraps round."""
    dtype = value.dtype
    if dtype == BOOL:
        return Range.exactly(UNIT)
    if dtype is None or not is_integer(dtype):
        return (found or ORDINARY).settled()
    limits = limits_of(dtype)
    bounds = Interval(float(limits.min), float(limits.max))
    if found and found.bounds | bounds == bounds:
        bounds = Interval(float(int(found.bounds.low)), float(int(found.bounds.high)))
    return Range.exactly(bounds, Origin.COUNT).settled()


@attrs.define
class _Flow:
    measured: Mapping[Outlet, Measured]
    current: dict[Outlet, Range] = attrs.Factory(dict)
    """In the call or iteration that is being followed."""
    overall: dict[Outlet, Range] = attrs.Factory(dict)
    calling: set[Graph] = attrs.Factory(set)

    def define(self, value: Outlet, found: Range | None, is_assumed: bool = False) -> None:
        """Note a value's range, which is that of its type if None."""
        found = _as_typed(value, found)
        if (measured := self.measured.get(value)) and found.origin is not Origin.COUNT:
            usual = measured.seen if is_assumed else measured.seen | found.usual
            found = attrs.evolve(found, usual=usual, origin=min(found.origin, Origin.STATISTIC))
        self.current[value] = found
        self.overall[value] = (
            any_of((found, self.overall[value])) if value in self.overall else found
        )

    def graph(self, graph: Graph, bound: Mapping[str, Any]) -> list[Range]:
        """Follow a graph whose inputs are defined, and give the ranges of its results."""
        for value in graph.initializers:
            if not value.is_input and value not in self.current:
                self.define(value, Range.of(array_of(value)))
        for node in graph.nodes:
            self._node(node, bound)
        return [self.current.get(value, ORDINARY) for value in graph.outputs]

    def _body(
        self, body: Graph, arguments: Sequence[Range | None], bound: Mapping[str, Any]
    ) -> list[Range]:
        for index, value in enumerate(body.inputs):
            self.define(value, arguments[index] if index < len(arguments) else None)
        return self.graph(body, bound)

    def _node(self, node: Node, bound: Mapping[str, Any]) -> None:
        inputs = [None if v is None else self.current.get(v, ORDINARY) for v in node.inputs]
        step = Step(node, looking.bind_references(node.attrs.stored, bound), inputs)
        is_assumed = False
        if looking.failure(node):
            results: Sequence[Range | None] = []
        elif node.function is not None:
            results = self._call(step, node.function)
        elif node.is_op("If"):
            branches = [self.graph(body, bound) for body in node.subgraphs]
            results = [any_of(choices) for choices in zip(*branches, strict=False)]
        elif node.is_op("Loop", "Scan"):
            results = self._loop(step, bound)
        elif (form := _standard_form(step)) is not None:
            results, is_assumed = self._body(form, inputs, {}), True
        else:
            for body in node.subgraphs:
                self._body(body, inputs, bound)
            rule = rule_for(node)
            results, is_assumed = (
                _outputs(step, (rule or layers.unknown)(step)),
                rule in _ASSUMING_RULES,
            )
        if not node.subgraphs and any(x.origin is Origin.FADING for x in step.given):
            results = [x and attrs.evolve(x, origin=Origin.FADING) for x in results]
        for index, value in enumerate(node.outputs):
            if value is not None:
                known = value.fact.array if value.fact.computed is not None else None
                found = results[index] if index < len(results) else None
                self.define(value, found if known is None else Range.of(known), is_assumed)

    def _call(self, step: Step, function: Function) -> list[Range]:
        if function in self.calling:
            return []
        self.calling.add(function)
        results = self._body(function, step.inputs, looking.call_attributes(function, step.attrs))
        self.calling.remove(function)
        return results

    def _loop(self, step: Step, bound: Mapping[str, Any]) -> list[Range]:
        """Try a few iterations. State that has not settled by then may get to any size."""
        node, (body,) = step.node, step.node.subgraphs
        ranges = [each or ORDINARY for each in step.inputs]
        if node.op_type == "Loop":
            trips = step.first.bounds.high if step.input(0) else MAX_COUNT
            leading = [Range.exactly(Interval(0.0, max(trips, 0.0)), Origin.COUNT), ORDINARY]
            state, scanned = ranges[2:], []
        else:
            ranges = ranges[len(ranges) - len(body.inputs) :]
            count = len(ranges) - step.attrs.get("num_scan_inputs", 0)
            leading, state, scanned = [], ranges[:count], ranges[count:]
        skipped = len(leading) // 2  # a Loop's condition

        def iterate(state: list[Range]) -> list[Range]:
            return self._body(body, [*leading, *state, *scanned], bound)[skipped:]

        initial, before = state, state
        for _ in range(_TRIAL_ITERATIONS):
            before, state = state, iterate(state)[: len(state)]
        state = list(map(_limit, initial, before, state))
        results = iterate(state)
        return [*map(any_of, zip(state, results, strict=False)), *results[len(state) :]]


def _standard_form(step: Step) -> Function | None:
    """What one of ONNX Runtime's operators stands for, unless that would unpack its weights."""
    schema = step.node.schema
    if schema is None or schema.body is None or Trait.DEQUANTIZES in schema.traits:
        return None
    facts = [None if value is None else value.fact for value in step.node.inputs]
    try:
        return function_body(step.node, step.attrs, facts)
    except GraphError:
        return None


def _limit(initial: Range, before: Range, after: Range) -> Range:
    """What a loop's state may come to, judging by the last iteration that was tried."""
    seen = any_of((initial, before, after))
    if after.usual | before.usual != before.usual:
        return Range.exactly(ANYTHING, max(seen.origin, Origin.STATISTIC))
    if after.bounds != before.bounds or after.usual != before.usual:
        is_fading = after.magnitude < before.magnitude * _FADING_RATIO
        origin = Origin.FADING if is_fading else Origin.STATISTIC
        return Range(ANYTHING, seen.usual, max(seen.origin, origin))
    return seen


def _outputs(step: Step, first: Range) -> list[Range | None]:
    """Further outputs are taken to be like the first, unless they are indices or statistics."""
    node = step.node
    if node.is_op("LayerNormalization", "BatchNormalization"):
        return [first, *[step.first.at_least(Origin.STATISTIC)] * len(node.outputs)]
    return [
        first,
        *(first if node.is_op("Split") or not is_whole(v) else None for v in node.outputs[1:]),
    ]
