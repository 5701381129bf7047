"""The LSTM that dynamic quantisation writes, whose weights are bytes."""

from __future__ import annotations

from typing import Any

from graphkit.ops.schema import Trait
from graphkit.ops.schema.attributes import AttrKind
from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.op_schema import AttributeSpec
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support import costs
from graphkit.ops.support.bodies import BYTES, FLOAT, FLOAT_LIST, INT, Value, size_of
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import FLOAT32, TensorType


def _infer_lstm(call: Call) -> list[Inferred]:
    steps, batch, features = call.ranked_shape(0, 3, "[steps,batch,features]")
    directions, hidden, gates = call.ranked_shape(2, 3, "[directions,hidden,4*hidden]")
    call.check_shape(1, (directions, features, gates), "[directions,features,4*hidden]")
    state = (directions, batch, hidden)
    return [TensorType(FLOAT32, shape) for shape in ((steps, *state), state, state)]


def _widened(weights: Value, scale: Value, zero_point: Value) -> Value:
    """In floats and in LSTM's order. Each direction has one scale, or one for each gate's unit."""
    shape = (size_of(weights, 0), -1, 1)
    levels = weights.transpose(0, 2, 1).cast(FLOAT32) - zero_point.cast(FLOAT32).reshape(*shape)
    return levels * scale.reshape(*shape)


def _lstm(
    x: Value, w: Value, r: Value, b: Value, lengths: Value, h: Value, c: Value, p: Value,
    w_scale: Value, w_zero_point: Value, r_scale: Value, r_zero_point: Value, **attributes: Any,
) -> tuple[Value, ...]:  # fmt: skip
    w, r = _widened(w, w_scale, w_zero_point), _widened(r, r_scale, r_zero_point)
    return tuple(x.graph.op("LSTM", x, w, r, b, lengths, h, c, p, outputs=3, **attributes))


define(
    "DynamicQuantizeLSTM", domain=MICROSOFT_DOMAIN, rule=_infer_lstm, body=_lstm,
    cost=costs.recurrence, traits=Trait.RECURRENT, axes="~n#,#,#,#,n,#n#,#n#,#,#,#,#,#->~#n#,#n#",
    inputs={
        "X": "float", "W": "T", "R": "T", "B?": "float", "sequence_lens?": "int32",
        "initial_h?": "float", "initial_c?": "float", "P?": "float",
        "W_scale": "float", "W_zero_point": "T", "R_scale": "float", "R_zero_point": "T",
    },
    outputs={"Y?": "float", "Y_h?": "float", "Y_c?": "float"}, types={"T": BYTES},
    attrs={
        "direction": "forward", "hidden_size": INT, "clip": FLOAT, "input_forget": 0,
        "activations": AttributeSpec(AttrKind.STRINGS), "activation_alpha": FLOAT_LIST,
        "activation_beta": FLOAT_LIST,
    },
)  # fmt: skip
