"""Layers that carry a state: an LSTM whose weights are bytes, and a causal convolution."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.errors import GraphError
from graphkit.ops.schema import Trait
from graphkit.ops.schema.attributes import AttrKind
from graphkit.ops.schema.catalog import define
from graphkit.ops.schema.op_schema import AttributeSpec
from graphkit.ops.schema.opset import MICROSOFT_DOMAIN
from graphkit.ops.support import costs
from graphkit.ops.support.bodies import (
    BYTES,
    FLOAT,
    FLOAT_LIST,
    INT,
    NARROW_FLOATS,
    Value,
    refuse,
    size_of,
)
from graphkit.ops.support.call import Call, Inferred
from graphkit.types import FLOAT32, TensorType, dims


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


_LEFT_OUT = (
    "state_window", "channels_last", "state_update_capacity", "state_length",
    "input_channel_offset", "input_channels",
)  # fmt: skip


def _infer_causal_convolution(call: Call) -> list[Inferred]:
    x, attributes = call.tensor(0), call.attrs
    if attributes["ndim"] != 1 or any(attributes[name] for name in _LEFT_OUT):
        return [TensorType(x.dtype, None)] * 2
    batch, channels, _ = call.ranked_shape(0, 3, "[batch,channels,length]")
    taps = call.ranked_shape(1, 3, "[channels,1,taps]")[2]
    state = (batch, channels, dims.multiply(dims.subtract(taps, 1), attributes["dilation"]))
    call.check_shape(3, state, "[batch,channels,(taps-1)*dilation]")
    return [x, TensorType(x.dtype, state)]


def _causal_convolution(
    x: Value, weight: Value, bias: Value = None, past: Value = None, *,
    activation: str, dilation: int, ndim: int, state_channels_last: int, **left_out: int,
) -> tuple[Value, Value]:  # fmt: skip
    """Each channel's taps reach back into the state, which holds the inputs before these."""
    refuse(ndim=ndim != 1, state_channels_last=state_channels_last == 1, **left_out)
    channels, taps = size_of(weight, 0), size_of(weight, 2)
    if not (isinstance(channels, int) and isinstance(taps, int)):
        raise GraphError("the shape of its weight must be known; declare that value's type.")
    if past is None:
        zero = x.graph.constant(np.zeros((), x.dtype))
        past = zero.expand(size_of(x, 0), channels, (taps - 1) * dilation)
    joined = past.concat(x, axis=2)
    y = x.graph.op.Conv(joined, weight, bias, group=channels, dilations=[dilation])
    return y if activation == "none" else y * y.sigmoid(), joined[:, :, size_of(x, 2) :]


define(
    "CausalConvWithState", domain=MICROSOFT_DOMAIN, rule=_infer_causal_convolution,
    body=_causal_convolution, axes="n#~,#,#,n#->n#~,n#",
    inputs={"input": "T", "weight": "T", "bias?": "T", "past_state?": "T"},
    outputs={"output": "T", "present_state": "T"}, types={"T": NARROW_FLOATS},
    attrs={
        "activation": "none", "dilation": 1, "ndim": 1, "state_channels_last": -1,
        **dict.fromkeys(_LEFT_OUT, 0),
    },
    choices={"activation": ("none", "silu", "swish")},
)  # fmt: skip
