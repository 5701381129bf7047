"""Rules for the recurrent layers."""

from __future__ import annotations

from graphkit.ops.rules.dims import best_known, multiply
from graphkit.ops.rules.operands import (
    check_choice,
    check_shape,
    positive_attribute,
    ranked_shape,
    tensor_at,
)
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.types import TensorType

_GATES = {"RNN": 1, "GRU": 3, "LSTM": 4}


@rule(*_GATES)
def _recurrent(call: Call) -> list[Inferred]:
    # The first GRU's default direction is misspelt in its schema.
    if call.attrs["direction"] != call.schema.defaults["direction"]:
        check_choice(call, "direction", ("forward", "reverse", "bidirectional"))
    check_choice(call, "layout", (0, 1))
    batch_first = call.attrs.get("layout")
    directions = 2 if call.attrs["direction"] == "bidirectional" else 1
    steps, batch, features = ranked_shape(call, 0, 3, "[steps,batch,features]")
    if batch_first:
        steps, batch = batch, steps
    hidden = ranked_shape(call, 2, 3, "[directions,gates*hidden,hidden]")[2]
    if "hidden_size" in call.attrs:
        hidden = best_known(hidden, positive_attribute(call, "hidden_size"))
    rows = multiply(hidden, _GATES[call.schema.name])
    state = (batch, directions, hidden) if batch_first else (directions, batch, hidden)
    check_shape(call, 1, (directions, rows, features), "[directions,gates*hidden,features]")
    check_shape(call, 2, (directions, rows, hidden), "[directions,gates*hidden,hidden]")
    check_shape(call, 3, (directions, multiply(rows, 2)), "[directions,2*gates*hidden]")
    check_shape(call, 4, (batch,), "a length for each sequence")
    for index in (5, 6):
        check_shape(call, index, state, "the shape of the final state")
    dtype = tensor_at(call, 0).dtype
    every_step = (batch, steps, directions, hidden) if batch_first else (steps, *state)
    return [TensorType(dtype, every_step), TensorType(dtype, state), TensorType(dtype, state)]
