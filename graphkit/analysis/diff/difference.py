"""Lists how two models differ in structure, without running them."""

from __future__ import annotations

from collections import Counter, deque
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance
from graphkit.analysis.diff.alignment import Alignment
from graphkit.analysis.signatures import attributes_of, operator_of, pair_by_name
from graphkit.analysis.sources import ModelLike, as_module
from graphkit.formats.binary.tensors import is_unread
from graphkit.ir import Function, Graph, Module, Node, Outlet
from graphkit.ops import AttrRef, describe_domain
from graphkit.types import SparseTensor, Tensor

Kind: TypeAlias = Literal[
    "added",
    "removed",
    "operator",
    "attribute",
    "weight",
    "wiring",
    "interface",
    "opset",
    "function",
]

_MAX_PRINTED = 40
_MAX_SHOWN_ELEMENTS = 8
_MARKS = {"added": "+", "removed": "-"}
_EXACT = Tolerance(0.0, 0.0)


@attrs.frozen
class Change:
    """One difference, with the node that it concerns on each side, if any."""

    kind: Kind
    description: str
    before: Node | None = None
    after: Node | None = None

    def __str__(self) -> str:
        return f"{_MARKS.get(self.kind, '~')} {self.description}"


@attrs.frozen(repr=False)
class Difference:
    """The result of `diff`: a sequence of changes, so false if there is none."""

    changes: Sequence[Change]

    @property
    def removed(self) -> list[Node]:
        """The nodes that only the first model has."""
        return [c.before for c in self.changes if c.kind == "removed" and c.before]

    @property
    def added(self) -> list[Node]:
        """The nodes that only the second model has."""
        return [c.after for c in self.changes if c.kind == "added" and c.after]

    @property
    def changed(self) -> list[tuple[Node, Node]]:
        """The nodes that both have, with another operator, attribute, weight or input."""
        return list(
            dict.fromkeys((c.before, c.after) for c in self.changes if c.before and c.after)
        )

    def __len__(self) -> int:
        return len(self.changes)

    def __iter__(self) -> Iterator[Change]:
        return iter(self.changes)

    def __repr__(self) -> str:
        lines = [str(change) for change in self.changes[:_MAX_PRINTED]]
        if len(self.changes) > _MAX_PRINTED:
            kinds = Counter(change.kind for change in self.changes)
            tally = ", ".join(f"{count} {kind}" for kind, count in kinds.items())
            lines.append(f"... and {len(self.changes) - _MAX_PRINTED} more. In all: {tally}.")
        return "\n".join(lines) or "The models are the same."


def diff(before: ModelLike, after: ModelLike) -> Difference:
    """The nodes, attributes, weights, interface, opsets and functions in which two models differ.

    The names of nodes, weights and intermediate values do not count, nor do the order of
    independent nodes, doc strings, metadata, or whether a default is written out.
    """
    before, after = as_module(before, "diff"), as_module(after, "diff")
    differ = _Differ()
    if before is not after:
        differ.modules(before, after)
    return Difference(tuple(differ.changes))


@attrs.define
class _Differ:
    alignment: Alignment = attrs.Factory(Alignment)
    changes: list[Change] = attrs.Factory(list)
    pending: deque[tuple[Graph, Graph, str]] = attrs.Factory(deque)
    place: str = ""
    """Where the graphs in hand are, as the start of a description."""

    def modules(self, before: Module, after: Module) -> None:
        """Find all the changes."""
        self._opsets(before.graph, after.graph)
        self.pending.append((before.graph, after.graph, ""))
        old, new = ({f.key: f for f in module.functions} for module in (before, after))
        for key in {**old, **new}:
            self._function(key[1], old.get(key), new.get(key))
        while self.pending:
            first, second, self.place = self.pending.popleft()
            self._graphs(first, second)

    def _note(
        self, kind: Kind, text: str, old: Node | None = None, new: Node | None = None
    ) -> None:
        self.changes.append(Change(kind, self.place + text, old, new))

    def _opsets(self, old: Graph, new: Graph) -> None:
        was, now = ({opset.domain: opset.version for opset in g.opsets} for g in (old, new))
        for domain in {**was, **now}:
            if was.get(domain) != now.get(domain):
                versions = f"{was.get(domain, 'none')} -> {now.get(domain, 'none')}"
                self._note("opset", f"opset of {describe_domain(domain)}: {versions}")

    def _function(self, name: str, old: Function | None, new: Function | None) -> None:
        if old is None or new is None:
            self._note("added" if old is None else "removed", f"function {name!r}")
            return
        for change in self._attribute_changes(old.attrs, new.attrs):
            self._note("function", f"function {name!r}: {change}")
        self.pending.append((old, new, f"in function {name!r}: "))

    def _graphs(self, old: Graph, new: Graph) -> None:
        is_main = old.parent is None and not isinstance(old, Function)
        inputs = self._interface("input", old.inputs, new.inputs, is_main)
        outputs = self._interface("output", old.outputs, new.outputs, is_main)
        self.alignment.align(old, new, inputs)
        partners = self.alignment.nodes
        for node in old.nodes:
            if node in partners:
                self._nodes(node, partners[node])
            else:
                self._note("removed", _title(node), old=node)
        for node in new.nodes:
            if node not in partners:
                self._note("added", _title(node), new=node)
        for was, now in inputs:
            if self._differ(was.initializer, now.initializer):
                change = _contrast(was.initializer, now.initializer)
                self._note("weight", f"default of input {was.name!r}: {change}")
        for was, now in outputs:
            if found := self._source_change(was, now):
                self._note(found[0], f"output {was.name!r}: {found[1]}")
        if len(old.initializers) != len(new.initializers):
            self._note(
                "weight", f"initializers: {len(old.initializers)} -> {len(new.initializers)}"
            )
        elif self._differ(*(self._unread_weights(graph) for graph in (old, new))):
            self._note("weight", "the initializers that nothing reads differ")

    def _interface(
        self, role: str, old: Sequence[Outlet], new: Sequence[Outlet], by_name: bool
    ) -> list[tuple[Outlet, Outlet]]:
        """Pair inputs or outputs: a model's by name, and others by position."""
        if not by_name:
            if len(old) != len(new):
                self._note("interface", f"{role}s: {len(old)} -> {len(new)}")
            return list(zip(old, new, strict=False))
        was, now = ([value.name for value in values] for values in (old, new))
        if was != now:
            self._note("interface", f"{role}s: {was} -> {now}")
        pairs = list(pair_by_name(old, new).items())
        for first, second in pairs:
            if first.type != second.type:
                self._note("interface", f"{role} {first.name!r}: {first.type} -> {second.type}")
        return pairs

    def _nodes(self, old: Node, new: Node) -> None:
        def note(kind: Kind, text: str) -> None:
            self._note(kind, f"{_title(old)}: {text}", old, new)

        was, now = attributes_of(old), attributes_of(new)
        if operator_of(old) != operator_of(new):
            note("operator", f"now {_title(new)}")
        else:
            for change in self._attribute_changes(was, now):
                note("attribute", change)
        for index in range(max(len(old.inputs), len(new.inputs))):
            if found := self._source_change(old.input(index), new.input(index)):
                note(found[0], f"input {index}: {found[1]}")
        slots = [[i for i, v in enumerate(node.outputs) if v is not None] for node in (old, new)]
        if slots[0] != slots[1]:
            note("wiring", f"outputs {slots[0]} -> {slots[1]}")
        for name in was:
            for pair in zip(_bodies(was[name]), _bodies(now.get(name)), strict=False):
                self.pending.append((*pair, f"{self.place}in {name} of {old.label!r}: "))

    def _attribute_changes(self, old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
        return [
            f"{name}: {_contrast(old.get(name), new.get(name))}"
            for name in sorted({*old, *new})
            if (name in old) != (name in new) or self._differ(old[name], new[name])
        ]

    def _source_change(self, old: Outlet | None, new: Outlet | None) -> tuple[Kind, str] | None:
        """How the value that something reads has changed, if it has."""
        if old is not None and new is not None:
            if _is_weight(old) and _is_weight(new):
                if not self._differ(old.initializer, new.initializer):
                    return None
                return "weight", f"{old.name!r} {_contrast(old.initializer, new.initializer)}"
            if self.alignment.values.get(old) is new or self.alignment.have_one_history(old, new):
                return None
        elif old is new:
            return None
        return "wiring", f"{_origin(old)} -> {_origin(new)}"

    def _differ(self, old: Any, new: Any) -> bool:
        signatures = self.alignment.signatures
        return old is not new and signatures.attribute(old) != signatures.attribute(new)

    def _unread_weights(self, graph: Graph) -> tuple[int, ...]:
        tensors = [v.initializer for v in graph.initializers if _is_weight(v) and not v.is_used]
        return tuple(sorted(map(self.alignment.signatures.attribute, tensors)))


def _is_weight(value: Outlet) -> bool:
    return value.initializer is not None and not value.is_input


def _bodies(attribute: Any) -> list[Graph]:
    items = attribute if isinstance(attribute, tuple) else [attribute]
    return [item for item in items if isinstance(item, Graph)]


def _title(node: Node) -> str:
    operator = f"{node.domain}.{node.op_type}" if node.domain else node.op_type
    return f"{operator} {node.label!r}"


def _origin(value: Outlet | None) -> str:
    if value is None:
        return "omitted"
    return repr(value.name) + (f" from {_title(value.producer)}" if value.producer else "")


def _contrast(old: Any, new: Any) -> str:
    if any(isinstance(each, Tensor) and is_unread(each) for each in (old, new)):
        return "refers to other external data"
    are_alike = isinstance(old, Tensor) and isinstance(new, Tensor) and old.type == new.type
    if are_alike and old.size > _MAX_SHOWN_ELEMENTS:
        return _EXACT.judge(old.numpy(), new.numpy()).problem or "differs in its bits"
    return f"{_show(old)} -> {_show(new)}"


def _show(value: Any) -> str:
    if isinstance(value, Tensor) and value.size <= _MAX_SHOWN_ELEMENTS:
        return f"{value.type} {{{', '.join(map(str, value.numpy().flat))}}}"
    if isinstance(value, Tensor | SparseTensor):
        return str(value.type)
    if isinstance(value, AttrRef):
        return f"@{value.name}"
    if isinstance(value, float):
        return str(np.float32(value))
    return "unset" if value is None else repr(value)[:80]
