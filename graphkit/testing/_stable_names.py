"""Names values for what they are, so that no name depends on a count of the other nodes."""

from __future__ import annotations

import collections
import hashlib
import re
from collections.abc import Sequence

from graphkit.edit.values import all_values
from graphkit.ir import Graph, Module, Outlet
from graphkit.ir.doors import unchecked
from graphkit.types import STRING, Tensor

_NUMBERED = re.compile(r"(^|_)\d+$")
_LEAST_DEPTH, _MOST_DEPTH = 2, 32


def digest(tensor: Tensor) -> str:
    """A short hash of a tensor's elements."""
    array = tensor.numpy()
    data = ascii(array.tolist()).encode() if tensor.dtype == STRING else array.tobytes()
    return hashlib.sha256(data).hexdigest()[:16]


def stabilize(module: Module) -> None:
    """Drop the nodes' names that end in a number, and replace such names of inner values."""
    for root in (module.graph, *module.functions):
        values = all_values(root)
        numbered = [value for value in values if _is_numbered(value, root)]
        known = set(numbered)
        names = _names(values, known)
        counts = collections.Counter(value.name for value in values if value not in known)
        for value in numbered:
            unchecked.set_name(value, unchecked.fresh_name(value.graph, "renamed"))
        for value in numbered:
            name = names[value]
            counts[name] += 1
            unchecked.set_name(value, name if counts[name] == 1 else f"{name}_{counts[name]}")
        for node in root.all_nodes():
            if _NUMBERED.search(node.name):
                node.name = ""


def _is_numbered(value: Outlet, root: Graph) -> bool:
    """Callers rely on the names of the interface, unless the builder made one up."""
    if value.graph is root and (value.is_input or value.is_output):
        stem = value.producer.op_type if value.producer else None
        return stem is not None and bool(re.fullmatch(rf"{re.escape(stem)}_\d+", value.name))
    return bool(_NUMBERED.search(value.name))


def _names(values: list[Outlet], numbered: set[Outlet]) -> dict[Outlet, str]:
    """Each is a hash of the few nodes before a value: the fewest that tell it from the others."""
    keys = own = {value: _outline(value) if value in numbered else value.name for value in values}
    chosen: dict[Outlet, str] = {}
    pending = [value for value in values if value in numbered and _is_computed(value)]
    for depth in range(1, _MOST_DEPTH + 1):
        if not pending:
            break
        keys = {
            value: _hash(own[value], *(keys.get(each) for each in _sources(value)))
            if value in numbered
            else own[value]
            for value in values
        }
        if depth >= _LEAST_DEPTH:
            chosen |= {value: keys[value] for value in pending}
            counts = collections.Counter(keys[value] for value in pending)
            pending = [value for value in pending if counts[keys[value]] > 1]
    # Equal constants are common, and differ in what reads them.
    for value in numbered.difference(chosen):
        readers = (v for node in value.consumers[:1] for v in node.outputs if v is not None)
        chosen[value] = _hash(own[value], *(chosen.get(v, own[v]) for v in readers))
    return {value: f"{_stem(value)}_{key[:4]}" for value, key in chosen.items()}


def _is_computed(value: Outlet) -> bool:
    return value.producer is not None and value.tensor is None


def _sources(value: Outlet) -> Sequence[Outlet]:
    return value.producer.inputs if value.producer else ()


def _stem(value: Outlet) -> str:
    return value.producer.op_type if value.producer else "input" if value.is_input else "const"


def _hash(*parts: str | None) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _outline(value: Outlet) -> str:
    node, tensor = value.producer, value.initializer or value.tensor
    if isinstance(tensor, Tensor):
        return f"{tensor.type} {digest(tensor)}"
    if node is not None:
        return f"{node.op_type} {node.outputs.index(value)}"
    return f"input {list(value.graph.inputs).index(value)}" if value.is_input else "sparse"
