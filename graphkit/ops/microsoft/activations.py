"""GELU and its fused forms."""

from __future__ import annotations

from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.schema.traits import Trait
from graphkit.ops.support.bodies import FLOATS, Value
from graphkit.ops.support.call import same_type


def _gelu(x: Value) -> Value:
    return x.gelu()


define(
    "Gelu", domain=MICROSOFT_DOMAIN, rule=same_type, body=_gelu, traits=Trait.ELEMENTWISE,
    inputs={"X": "T"}, outputs={"Y": "T"}, types={"T": FLOATS},
)  # fmt: skip
