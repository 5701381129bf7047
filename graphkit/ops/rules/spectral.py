"""Rules for the Fourier transforms."""

from __future__ import annotations

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import differ, show
from graphkit.ops.rules.operands import (
    check_shape,
    input_name,
    ranked_shape,
    scalar_at,
    shape_at,
    tensor_at,
)
from graphkit.ops.rules.table import Call, rule
from graphkit.types import Dim, TensorType


@rule("STFT")
def _stft(call: Call) -> TensorType:
    shape = shape_at(call, 0) or ()
    # PyTorch omits the last axis of a real signal. onnx's own rule refuses that; runtimes do not.
    layout = "[batch,length,1 or 2]"
    signal = (*shape, 1) if len(shape) == 2 else ranked_shape(call, 0, 3, layout)
    batch, samples, parts = signal
    if differ(parts, 1) and differ(parts, 2):
        raise GraphError(f"{input_name(call, 0)} has shape {show(signal)}, but needs {layout}.")
    step, length = _positive_at(call, 1), _frame_length(call, samples)
    frames = bins = None
    if isinstance(length, int):
        bins = length // 2 + 1 if call.attrs["onesided"] else length
        if isinstance(samples, int) and samples < length:
            raise GraphError(f"a frame of {length} does not fit in a signal of {samples}.")
        if isinstance(samples, int) and step is not None:
            frames = (samples - length) // step + 1
    return TensorType(tensor_at(call, 0).dtype, (batch, frames, bins, 2))


def _frame_length(call: Call, samples: Dim) -> Dim:
    length = _positive_at(call, 3)
    if length is not None:
        check_shape(call, 2, (length,), "the length of a frame")
        return length
    if call.input(2) is not None:
        return ranked_shape(call, 2, 1)[0]
    return samples if call.input(3) is None else None


def _positive_at(call: Call, index: int) -> int | None:
    value = scalar_at(call, index)
    if not isinstance(value, int | float):
        return None
    if value < 1:
        raise GraphError(f"{input_name(call, index)} must be 1 or more, not {value}.")
    return int(value)
