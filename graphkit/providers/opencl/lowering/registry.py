"""The tables from an operator to its lowerings, and to the fusions that may start at it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import attrs

from graphkit.ir import Node, Outlet
from graphkit.providers.opencl.codegen.targets import Target

if TYPE_CHECKING:
    from graphkit.providers.opencl.lowering.context import Context

Supports: TypeAlias = "Callable[[Node, Target], bool]"
Lower: TypeAlias = "Callable[[Context, Node], None]"
FindFusion: TypeAlias = "Callable[[Node, Context], Fusion | None]"
_Entry = TypeVar("_Entry")
_Table: TypeAlias = dict[tuple[str, str], dict[int, _Entry]]


@attrs.frozen
class Lowering:
    """One way to run an operator. A `dynamic` one learns its outputs' shapes by running."""

    supports: Supports
    lower: Lower
    dynamic: bool


@attrs.frozen
class Fusion:
    """Nodes that `emit` lowers together. Profiles and errors name the first.

    `outputs` are the values that it binds: by default the last node's. It runs in place of the
    last node, or with `early`, of the first.
    """

    nodes: Sequence[Node]
    emit: Callable[[Context], None]
    outputs: Sequence[Outlet] | None = None
    early: bool = False


LOWERINGS: _Table[Lowering] = {}
"""For each domain and operator, its lowerings by priority, highest first."""
FUSIONS: _Table[FindFusion] = {}
"""The same for the functions that look for a fusion at a node."""


def lowers(
    *op_types: str,
    supports: Supports = lambda node, target: True,
    domain: str = "",
    dynamic: bool = False,
    priority: int = 0,
) -> Callable[[Lower], Lower]:
    """Register a lowering. Of those that support a node, that of the highest `priority` runs it."""

    def register(lower: Lower) -> Lower:
        _add(LOWERINGS, domain, op_types, priority, Lowering(supports, lower, dynamic))
        return lower

    return register


def fuses(
    *op_types: str, domain: str = "", priority: int = 0
) -> Callable[[FindFusion], FindFusion]:
    """Register a function that looks for a fusion at these operators; highest `priority` first."""

    def register(find: FindFusion) -> FindFusion:
        _add(FUSIONS, domain, op_types, priority, find)
        return find

    return register


def registered_for(node: Node, table: _Table[_Entry]) -> Collection[_Entry]:
    """A table's entries for a node, highest priority first. A user's namesake has none."""
    schema = node.schema
    entries = table.get((schema.domain, schema.name)) if schema and schema.is_built_in else None
    return entries.values() if entries else ()


def _add(
    table: _Table[_Entry], domain: str, op_types: Sequence[str], priority: int, entry: _Entry
) -> None:
    for op_type in op_types:
        entries = table.get((domain, op_type), {})
        if priority in entries:
            raise ValueError(f"{op_type} is registered twice with priority {priority}; change one.")
        table[domain, op_type] = dict(sorted({**entries, priority: entry}.items(), reverse=True))
