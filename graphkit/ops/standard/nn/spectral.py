"""Fourier transforms, window functions and the mel filter bank."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from graphkit.errors import GraphError
from graphkit.ops.schema import define
from graphkit.ops.support.arrays import as_scalar, widened
from graphkit.ops.support.axes import changing, known
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import checked_axis, differ, numbers, replaced, show
from graphkit.types import Array, Dim, TensorType, as_dtype, dims


def _one_side(length: Dim) -> Dim:
    """How many frequencies a real signal has."""
    return dims.add(dims.floor_divide(length, 2), 1)


def _infer_dft(call: Call) -> TensorType:
    data, axes = call.tensor(0), numbers(call.listed("axis"))
    inverse, onesided = call.attrs.get("inverse"), call.attrs.get("onesided")
    if data.shape is None:
        return data
    if len(data.shape) < 2:
        raise GraphError(f"its input has shape {show(data.shape)}, but needs [...,length,1 or 2].")
    parts = 1 if inverse and onesided else 2
    if axes is None:
        return TensorType(data.dtype, (*[None] * (len(data.shape) - 1), parts))
    axis = checked_axis(axes[0] if axes else -2, len(data.shape))
    if axis == len(data.shape) - 1:
        raise GraphError("the last axis holds the complex parts, and cannot be transformed.")
    length = data.shape[axis]
    if call.input(1) is not None:
        length = _positive_at(call, 1)
    elif inverse and onesided:
        length = dims.multiply(dims.subtract(length, 1), 2)
    length = _one_side(length) if onesided and not inverse else length
    return TensorType(data.dtype, (*replaced(data.shape, axis, length)[:-1], parts))


def _dft_axes(call: Call) -> str:
    return changing(call, [*(known(call.listed("axis")) or [-2]), -1])


@define("DFT", rule=_infer_dft, structural_inputs=(1, 2), became_inputs={"axis": 2}, axes=_dft_axes)
def dft(
    x: Array,
    dft_length: Array | None = None,
    axis: Array | int | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Array:
    """The discrete Fourier transform along one axis. The last axis holds the complex parts."""
    signal = _joined(x)
    along = checked_axis(-2 if axis is None else as_scalar(axis, "axis"), x.ndim)
    if along == signal.ndim:
        raise ValueError("the last axis holds the complex parts, and cannot be transformed")
    length = None if dft_length is None else _positive(dft_length, "dft_length")
    if inverse and onesided:
        return np.fft.irfft(signal, length, along)[..., None].astype(x.dtype, copy=False)
    if inverse:
        return _parted(np.fft.ifft(signal, length, along), x)
    return _parted(_spectrum(signal, length, along, onesided), x)


def _infer_stft(call: Call) -> TensorType:
    shape = call.shape(0) or ()
    # PyTorch omits the last axis of a real signal. onnx's own rule refuses that; runtimes do not.
    layout = "[batch,length,1 or 2]"
    signal = (*shape, 1) if len(shape) == 2 else call.ranked_shape(0, 3, layout)
    batch, samples, parts = signal
    if differ(parts, 1) and differ(parts, 2):
        raise GraphError(f"{call.describe(0)} has shape {show(signal)}, but needs {layout}.")
    step, length = _positive_at(call, 1), _frame_length(call, samples)
    if isinstance(length, int) and isinstance(samples, int) and samples < length:
        raise GraphError(f"a frame of {length} does not fit in a signal of {samples}.")
    frames = dims.add(dims.floor_divide(dims.subtract(samples, length), step), 1)
    bins = _one_side(length) if call.attrs["onesided"] else length
    return TensorType(call.tensor(0).dtype, (batch, dims.maximum(frames, 0), bins, 2))


def _positive_at(call: Call, index: int) -> Dim:
    value = call.scalar(index)
    if not isinstance(value, int | float):
        return value
    if value < 1:
        raise GraphError(f"{call.describe(index)} must be 1 or more, not {value}.")
    return int(value)


def _frame_length(call: Call, samples: Dim) -> Dim:
    length = _positive_at(call, 3)
    if length is not None:
        call.check_shape(2, (length,), "the length of a frame")
        return length
    if call.input(2) is not None:
        return call.ranked_shape(2, 1)[0]
    return samples if call.input(3) is None else None


@define("STFT", rule=_infer_stft, structural_inputs=(1, 3), axes="n~#->n~#")
def stft(
    x: Array,
    frame_step: Array,
    window: Array | None = None,
    frame_length: Array | None = None,
    *,
    onesided: int = 1,
) -> Array:
    """The Fourier transform of each windowed frame of a batch of signals."""
    signal = widened(x) if x.ndim == 2 else _joined(x)  # Exporters often omit the last axis.
    if signal.ndim != 2:
        raise ValueError(f"the signal must have shape [batch, length, 1 or 2], not {x.shape}")
    length = signal.shape[1] if window is None else window.size
    if frame_length is not None:
        length = _positive(frame_length, "frame_length")
    if window is not None and window.shape != (length,):
        raise ValueError(f"the window has shape {window.shape}, for frames of {length}")
    if length > signal.shape[1]:
        raise ValueError(f"a frame of {length} does not fit in a signal of {signal.shape[1]}")
    frames = sliding_window_view(signal, length, axis=1)[:, :: _positive(frame_step, "frame_step")]
    if window is not None:
        frames = frames * widened(window)
    return _parted(_spectrum(frames, length, 2, onesided), x)


def _infer_window(call: Call) -> TensorType:
    call.check_single(0)
    return TensorType(call.dtype_attribute("output_datatype"), call.listed_sizes("size") or (None,))


@define("HannWindow", rule=_infer_window, structural_inputs=(0,))
def hann_window(size: Array, *, periodic: int = 1, output_datatype: int = 1) -> Array:
    """The Hann window."""
    return _cosine_sum(size, (0.5, -0.5), periodic, output_datatype)


@define("HammingWindow", rule=_infer_window, structural_inputs=(0,))
def hamming_window(
    size: Array,
    *,
    alpha: float = 25 / 46,
    beta: float = 21 / 46,
    periodic: int = 1,
    output_datatype: int = 1,
) -> Array:
    """The Hamming window. The defaults here are the fixed coefficients of opsets before 29."""
    return _cosine_sum(size, (alpha, -beta), periodic, output_datatype)


@define("BlackmanWindow", rule=_infer_window, structural_inputs=(0,))
def blackman_window(size: Array, *, periodic: int = 1, output_datatype: int = 1) -> Array:
    """The Blackman window."""
    return _cosine_sum(size, (0.42, -0.5, 0.08), periodic, output_datatype)


def _infer_mel_weights(call: Call) -> TensorType:
    shape = _one_side(_positive_at(call, 1)), _positive_at(call, 0)
    return TensorType(call.dtype_attribute("output_datatype"), shape)


@define("MelWeightMatrix", rule=_infer_mel_weights, structural_inputs=(0, 1))
def mel_weight_matrix(
    num_mel_bins: Array,
    dft_length: Array,
    sample_rate: Array,
    lower_edge_hertz: Array,
    upper_edge_hertz: Array,
    *,
    output_datatype: int = 1,
) -> Array:
    """Triangular filters, evenly spaced in mels, with their corners on whole frequency bins."""
    bands, length = _positive(num_mel_bins, "num_mel_bins"), _positive(dft_length, "dft_length")
    rate = _positive(sample_rate, "sample_rate")
    lowest = float(as_scalar(lower_edge_hertz, "lower_edge_hertz"))
    highest = float(as_scalar(upper_edge_hertz, "upper_edge_hertz"))
    if not 0 <= lowest <= highest <= rate / 2:
        raise ValueError(f"the edges {lowest} and {highest} must rise from 0 to at most {rate / 2}")
    # Even steps in mels are even ratios of 700 + hertz.
    hertz = np.geomspace(700 + lowest, 700 + highest, bands + 2, endpoint=False) - 700
    corners = np.floor((length + 1) * hertz / rate)
    left, peak, right = corners[:-2], corners[1:-1], corners[2:]
    bins = np.arange(length // 2 + 1)[:, None]
    width = np.where(bins < peak, peak - left, right - peak)
    weights = np.maximum(1 - np.abs(bins - peak) / np.maximum(width, 1), 0)
    return np.asarray(weights, as_dtype(output_datatype))


def _positive(value: Array, name: str) -> int:
    number = int(as_scalar(value, name))
    if number < 1:
        raise ValueError(f"{name} must be positive, not {number}")
    return number


def _joined(x: Array) -> Array:
    """Real or complex numbers, from a tensor whose last axis holds their parts."""
    if x.ndim < 2 or x.shape[-1] not in (1, 2):
        raise ValueError(f"the last axis must hold 1 real or 2 complex parts, not shape {x.shape}")
    parts = widened(x)
    return parts[..., 0] if x.shape[-1] == 1 else parts[..., 0] + 1j * parts[..., 1]


def _parted(z: Array, like: Array) -> Array:
    return np.stack([z.real, z.imag], axis=-1).astype(like.dtype, copy=False)


def _spectrum(signal: Array, length: int | None, axis: int, onesided: int) -> Array:
    if not onesided:
        return np.fft.fft(signal, length, axis)
    if signal.dtype.kind == "c":
        raise ValueError("a one-sided transform needs a real signal")
    return np.fft.rfft(signal, length, axis)


def _cosine_sum(size: Array, coefficients: Sequence[float], periodic: int, dtype: int) -> Array:
    count = as_scalar(size, "size")
    if count < 0:
        raise ValueError(f"size must not be negative, but is {count}")
    angles = 2 * np.pi * np.arange(count) / max(count if periodic else count - 1, 1)
    window = np.cos(angles[:, None] * np.arange(len(coefficients))) @ np.array(coefficients)
    return np.asarray(window, as_dtype(dtype))
