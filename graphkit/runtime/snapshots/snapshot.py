"""All that a session keeps of its model."""

from __future__ import annotations

import threading
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import attrs

from graphkit.errors import FeedError, suggest
from graphkit.ir import Module, Outlet
from graphkit.ir.doors.unchecked import set_registry
from graphkit.ops import Registry
from graphkit.passes.inline_functions import check_expansion
from graphkit.providers.base import ARRAYS, Value
from graphkit.runtime.feeds import FeedChecker, Feeds
from graphkit.runtime.provider_order import ProviderOrder
from graphkit.runtime.snapshots.flatten import Flattener, Slots
from graphkit.runtime.snapshots.program import Program, Slot
from graphkit.types import OptionalType, ValueType

# Reading a model infers its types, so threads that make sessions of one model take turns.
_reading = threading.Lock()


@attrs.frozen
class ModelMetadata:
    """What a model says about itself."""

    producer_name: str
    producer_version: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@attrs.frozen
class Snapshot:
    """A program, with the names by which its values are fed and fetched."""

    program: Program
    opsets: Mapping[str, int]
    outputs: Mapping[str, ValueType | None]
    values: Mapping[str, Slot]
    labels: Sequence[str]
    metadata: ModelMetadata
    inputs: Mapping[str, Slot] = attrs.field(init=False)
    required: Sequence[str] = attrs.field(init=False)

    @inputs.default
    def _name_inputs(self) -> Mapping[str, Slot]:
        return {slot.name: slot for slot in self.program.inputs}

    @required.default
    def _list_required(self) -> Sequence[str]:
        return [slot.name for slot in self.program.inputs if slot not in self.program.defaults]

    def input(self, name: str) -> Slot:
        """The input of that name."""
        if name not in self.inputs:
            is_constant = name in self.values and self.values[name].fact.tensor is not None
            hint = " It is a constant, not an overridable initializer." if is_constant else ""
            raise FeedError(
                f"The model has no input {name!r}; its inputs are {list(self.inputs)[:20]}."
                + (hint or suggest(str(name), self.inputs))
            )
        return self.inputs[name]

    def value(self, name: str) -> Slot:
        """The output or intermediate value of that name."""
        if name not in self.values:
            raise FeedError(
                f"The model has no value {name!r}; its outputs are {list(self.outputs)[:20]}."
                + suggest(str(name), self.values)
            )
        return self.values[name]

    def check_feeds(self, feeds: Feeds) -> dict[Slot, Value]:
        """Feeds, by name or by position, checked and converted."""
        checker, fed = FeedChecker(), {}
        for key, value in (feeds if type(feeds) is dict else self._by_name(feeds)).items():
            slot = self.input(key.name if isinstance(key, Outlet) else key)
            fed[slot] = checker.check(slot.name, slot.fact.type, value)
        return fed

    def _by_name(self, feeds: Feeds) -> Mapping[str, Any]:
        if len(self.required) == 1 and isinstance(feeds, ARRAYS):
            return {self.required[0]: feeds}
        if isinstance(feeds, (list, tuple)):
            order = [*self.required, *[slot.name for slot in self.program.defaults]]
            if len(feeds) > len(order):
                raise FeedError(f"Got {len(feeds)} feeds for the {len(order)} inputs {order}.")
            return dict(zip(order, feeds, strict=False))
        if not isinstance(feeds, Mapping):
            raise FeedError(
                f"Feeds are a dict by input name, or a list in the order {self.required}, "
                f"not {type(feeds).__name__}."
            )
        return feeds

    def require_inputs(self, fed: dict[Slot, Value], needed: Collection[Slot]) -> None:
        """Raise unless every needed input is fed. One of optional type may be left out."""
        if len(fed) == len(self.inputs):
            return
        missing = []
        for name in self.required:
            slot = self.inputs[name]
            if slot not in fed and slot in needed:
                if isinstance(slot.fact.type, OptionalType):
                    fed[slot] = None
                else:
                    missing.append(f"{name!r} ({slot.fact.type or 'untyped'})")
        if missing:
            given = [slot.name for slot in fed]
            raise FeedError(f"Missing input {', '.join(missing)}; the feeds were {given}.")


def take_snapshot(module: Module, providers: ProviderOrder, registry: Registry | None) -> Snapshot:
    """Check a model and copy out what running it needs."""
    with _reading:
        if registry is not None and registry is not module.registry:
            module = module.copy()
            set_registry(module.graph, registry)
        module.check()
        check_expansion(module)
        graph = module.graph
        for label in providers.pins:
            graph.node(label)
        slots: Slots = {}
        program = Flattener(providers).program(graph, slots)
        return Snapshot(
            program,
            {opset.domain: opset.version for opset in graph.opsets},
            {value.name: value.type for value in graph.outputs},
            {value.name: slot for value, slot in slots.items() if slot and value.graph is graph},
            [node.label for node in graph.nodes],
            _metadata(module),
        )


def _metadata(module: Module) -> ModelMetadata:
    return ModelMetadata(
        producer_name=module.producer_name,
        producer_version=module.producer_version,
        graph_name=module.graph.name or "main",
        domain=module.domain,
        description=module.doc,
        graph_description=module.graph.doc,
        version=module.model_version,
        custom_metadata_map=dict(module.metadata),
    )
