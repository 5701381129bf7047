"""GELU and its fused forms."""

from __future__ import annotations

import functools

from graphkit.ops.schema import Trait, define
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support.bodies import FLOATS, Value, plus
from graphkit.ops.support.call import Call, Inferred, same_type

_define = functools.partial(
    define, domain=MICROSOFT_DOMAIN, inputs={"X": "T"}, outputs={"Y": "T"}, types={"T": FLOATS}
)


def _gelu(x: Value, bias: Value = None) -> Value:
    return plus(x, bias).gelu()


def _fast_gelu(x: Value, bias: Value = None) -> Value:
    return plus(x, bias).gelu("tanh")


def _quick_gelu(x: Value, *, alpha: float) -> Value:
    return x.swish(alpha)


def _infer_biased(call: Call) -> Inferred:
    if shape := call.shape(0):
        call.check_shape(1, shape[-1:], "one value for each index of the last axis")
    return call.tensor(0)


_define("Gelu", rule=same_type, body=_gelu, traits=Trait.ELEMENTWISE)
_define(
    "QuickGelu", rule=same_type, body=_quick_gelu, traits=Trait.ELEMENTWISE, attrs={"alpha": 1.702}
)
_define_biased = functools.partial(_define, rule=_infer_biased, axes="*#->*#")
_define_biased("BiasGelu", body=_gelu, inputs={"A": "T", "B": "T"}, outputs={"C": "T"})
_define_biased("FastGelu", body=_fast_gelu, inputs={"X": "T", "bias?": "T"})
