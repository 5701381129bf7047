"""Takes the snapshot: inlines functions, and expands operators that have only a function body."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import attrs

from graphkit.edit.function_bodies import function_body
from graphkit.errors import GraphError
from graphkit.ir import Function, Graph, Node, Outlet
from graphkit.ir.doors.looking import bind_references, call_attributes
from graphkit.ops import Fact, OpSchema, constant_fact, infer_node
from graphkit.providers.narrow import packed_weights
from graphkit.runtime.provider_order import ProviderOrder
from graphkit.runtime.snapshots.labels import with_numbered_labels
from graphkit.runtime.snapshots.program import Op, Program, Slot, external_inputs
from graphkit.types import SparseTensor

Slots = MutableMapping[Outlet, Slot | None]


@attrs.frozen
class _Call:
    """The function call that the nodes being flattened belong to."""

    label: str
    origin: str
    attributes: Mapping[str, Any]


@attrs.define
class Flattener:
    """Turns a checked graph into a `Program`."""

    providers: ProviderOrder
    _ops: list[Op] = attrs.Factory(list)
    _labels_without_ops: list[str] = attrs.Factory(list)

    def program(
        self, graph: Graph, slots: Slots, call: _Call | None = None, has_owner: bool = False
    ) -> Program:
        """Flatten a graph, adding to `slots` what each of its values became."""
        inner = Flattener(self.providers)
        inputs, defaults = [], {}
        for value in graph.inputs:
            slots[value] = slot = Slot(value.name, Fact(value.type))
            inputs.append(slot)
            if value.initializer is not None:
                defaults[slot] = value.initializer
        inner._add_graph(graph, slots, call)
        outputs = [_result(slots, value) for value in graph.outputs]
        captures = _captures(inputs, inner._ops, outputs) if has_owner else []
        return Program(inputs, defaults, captures, inner._ops, outputs, inner._labels_without_ops)

    def _add_graph(self, graph: Graph, slots: Slots, call: _Call | None) -> None:
        for value in graph.initializers:
            if value.tensor is not None:
                slots[value] = Slot(value.name, constant_fact(value.tensor))
        for node in graph.nodes:
            self._add_node(node, slots, call)

    def _add_node(self, node: Node, slots: Slots, call: _Call | None) -> None:
        inputs = [None if value is None else slots[value] for value in node.inputs]
        attributes = bind_references(node.attrs.stored, call.attributes if call else {})
        label = origin = node.label
        if call is not None:
            label, origin = f"{call.label}/{label}", call.origin
        schema = node.schema
        is_constant = node.is_op("Constant")
        function = node.function if schema is None else None
        becomes_matmul = False
        if not (function or is_constant) and (
            self.providers.should_expand(node, schema) or _needs_body(schema, inputs, attributes)
        ):
            facts = [slot and slot.fact for slot in inputs]
            becomes_matmul = packed_weights(schema, attributes, facts) is not None
            function = None if becomes_matmul else function_body(node, attributes, facts)
        outputs: Sequence[Slot | None]
        if function is not None:
            inner_call = _Call(label, origin, call_attributes(function, attributes))
            inner = self._inline(function, inputs, inner_call)
            # A body leaves undefined the optional outputs that its node does not ask for.
            pairs = zip(node.outputs, function.outputs, strict=False)
            outputs = [None if own is None else _result(inner, formal) for own, formal in pairs]
        else:
            outputs = _output_slots(node, inputs, attributes, in_function=call is not None)
        if not (function or is_constant):
            captures = self._flatten_bodies(node, attributes, slots, call)
            op = Op(
                label, origin, node.domain, node.op_type, schema, attributes,
                _densified(schema, inputs) + captures, outputs,
                has_bodies=bool(node.subgraphs),
                has_provider=becomes_matmul or self.providers.knows(node, schema),
            )  # fmt: skip
            self._ops += with_numbered_labels(op) if self.providers.prefers_opencl else [op]
        elif call is None:
            self._labels_without_ops.append(origin)
        for value, slot in zip(node.outputs, outputs, strict=False):
            if value is not None:
                slots[value] = slot

    def _inline(self, function: Function, inputs: Sequence[Slot | None], call: _Call) -> Slots:
        slots: Slots = dict.fromkeys(function.inputs)
        slots.update(zip(function.inputs, inputs, strict=False))
        self._add_graph(function, slots, call)
        return slots

    def _flatten_bodies(
        self, node: Node, attributes: dict[str, Any], slots: Slots, call: _Call | None
    ) -> list[Slot | None]:
        """Replace graph attributes with programs, and return the captures that they share."""
        if not node.subgraphs:
            return []
        bodies = {
            name: self.program(v, slots, call, has_owner=True)
            for name, v in attributes.items()
            if isinstance(v, Graph)
        }
        captures = list(dict.fromkeys(slot for body in bodies.values() for slot in body.captures))
        attributes.update(
            {name: attrs.evolve(body, captures=captures) for name, body in bodies.items()}
        )
        return list(captures)


def _needs_body(
    schema: OpSchema | None, inputs: Sequence[Slot | None], attributes: Mapping[str, Any]
) -> bool:
    if schema is None or schema.needs_body is None:
        return False
    facts = [slot and slot.fact for slot in inputs]
    return schema.needs_body(facts, {**schema.defaults, **attributes})


def _captures(inputs: Sequence[Slot], ops: Sequence[Op], outputs: Sequence[Slot]) -> list[Slot]:
    own = {*inputs, *(slot for op in ops for slot in op.outputs)}
    read = dict.fromkeys([*external_inputs(ops), *outputs])
    return [slot for slot in read if slot not in own and slot.fact.tensor is None]


def _result(slots: Slots, output: Outlet) -> Slot:
    slot = slots.get(output)
    if slot is None:
        raise GraphError(f"Output {output.name!r} of {output.graph.name!r} has no value here.")
    return slot


def _output_slots(
    node: Node, inputs: Sequence[Slot | None], attributes: Mapping[str, Any], in_function: bool
) -> list[Slot | None]:
    if in_function and node.schema is not None and not node.subgraphs:
        # A fault here is reported when the node is planned, if it ever is.
        with contextlib.suppress(GraphError):
            given = [slot and slot.fact for slot in inputs]
            facts = infer_node(node.schema, given, attributes, len(node.outputs))
            pairs = zip(node.outputs, facts, strict=True)
            return [None if value is None else Slot(value.name, fact) for value, fact in pairs]
    return [None if value is None else Slot(value.name, value.fact) for value in node.outputs]


def _densified(schema: OpSchema | None, inputs: list[Slot | None]) -> list[Slot | None]:
    """The inputs, with a sparse initializer made dense where the operator needs that."""
    for index, slot in enumerate(inputs):
        sparse = slot and slot.fact.tensor
        if not (isinstance(sparse, SparseTensor) and slot and schema):
            continue
        if not schema.input_at(index).accepts(sparse.type.signature):
            inputs[index] = Slot(slot.name, constant_fact(sparse.as_dense_tensor()))
    return inputs
