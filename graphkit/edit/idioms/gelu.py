"""The Gaussian error linear unit, exact or approximated with tanh."""

from __future__ import annotations

import math

import attrs

from graphkit.ir import Node, Outlet
from graphkit.ir.matching import Facts, Formula, Match, either, inferred, product

_SLOPE, _CUBIC = math.sqrt(2 / math.pi), 0.044715


@Formula
def _gelu(x: Outlet) -> Outlet:
    exact = product(math.sqrt(0.5), x).erf()
    approximate = either(
        product(_SLOPE, x + product(_CUBIC, x, x, x)),
        product(_SLOPE, x, 1 + product(_CUBIC, x, x)),
    ).tanh()
    return product(0.5, x, 1 + either(exact, approximate))


@attrs.frozen
class Gelu:
    """The GELU of `x`."""

    x: Outlet
    uses_tanh: bool
    match: Match


def gelu_at(node: Node, facts: Facts = inferred) -> Gelu | None:
    """The GELU whose last node this is, if any."""
    for match in _gelu.matches_at(node, facts):
        return Gelu(match["x"], any(member.op_type == "Tanh" for member in match.nodes), match)
    return None
