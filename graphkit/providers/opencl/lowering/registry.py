"""The tables from an operator to its lowering, and to the patterns that may start at it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from graphkit.providers.opencl.codegen.targets import Target

if TYPE_CHECKING:
    from graphkit.ir import Node, Outlet
    from graphkit.providers.opencl.lowering.context import Lowering

Supports: TypeAlias = "Callable[[Node, Target], bool]"
Lower: TypeAlias = "Callable[[Lowering, Node], None]"
FindFusion: TypeAlias = "Callable[[Node, Lowering], Fusion | None]"


@attrs.frozen
class Rule:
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
    emit: Callable[[Lowering], None]
    outputs: Sequence[Outlet] | None = None
    early: bool = False


RULES: dict[tuple[str, str], list[Rule]] = {}
FUSIONS: dict[str, list[FindFusion]] = {}


def lowers(
    *op_types: str,
    supports: Supports = lambda node, target: True,
    domain: str = "",
    dynamic: bool = False,
) -> Callable[[Lower], Lower]:
    """Register a lowering. It is tried before those registered earlier."""

    def register(lower: Lower) -> Lower:
        for op_type in op_types:
            RULES.setdefault((domain, op_type), []).insert(0, Rule(supports, lower, dynamic))
        return lower

    return register


def fuses(*op_types: str) -> Callable[[FindFusion], FindFusion]:
    """Register a function that looks for a pattern at each node of these standard operators."""

    def register(find: FindFusion) -> FindFusion:
        for op_type in op_types:
            FUSIONS.setdefault(op_type, []).append(find)
        return find

    return register
