"""The geometry of sliding windows, shared by shape rules and every provider.

Everything works one axis at a time, since the other axes' sizes may be unknown. Bad attributes,
and a window that does not fit, raise ValueError.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, TypeVar

import attrs

from graphkit.errors import GraphError
from graphkit.ops.support.call import Call
from graphkit.ops.support.dims import numbers, show
from graphkit.types import Dim, Shape, dims
from graphkit.types.tracing import cached_unless_tracing

IMAGE_LAYOUT = "[batch,channels,spatial...]"

_Size = TypeVar("_Size", bound=Dim)
_SAME = ("SAME_UPPER", "SAME_LOWER")
_AUTO_PADS = ("NOTSET", "VALID", *_SAME)


@attrs.frozen
class Window:
    """One axis of a window, laid over an input of known size.

    Position `i` and tap `k` meet at `i * stride + k * dilation - pad_begin`. For convolution and
    pooling `i` counts outputs, and under ceil_mode the last window may overhang `pad_end`. For
    transposed convolution `i` counts inputs, and `pad_end` is negative where zeros are appended.
    """

    kernel: int
    stride: int
    dilation: int
    pad_begin: int
    pad_end: int
    input_size: int
    output_size: int

    @property
    def extent(self) -> int:
        """How many elements the dilated kernel spans."""
        return (self.kernel - 1) * self.dilation + 1


@attrs.frozen
class WindowAxis:
    """What a node's attributes say about one spatial axis, before its size is known."""

    kernel: int
    stride: int = 1
    dilation: int = 1
    pad_begin: int = 0
    pad_end: int = 0
    auto_pad: str = "NOTSET"
    ceil_mode: bool = False
    output_padding: int = 0
    output_size: int | None = None

    @property
    def extent(self) -> int:
        """How many elements the dilated kernel spans."""
        return (self.kernel - 1) * self.dilation + 1

    @property
    def pads_to_same(self) -> bool:
        """Whether auto_pad is SAME_UPPER or SAME_LOWER, so that the pads depend on the size."""
        return self.auto_pad in _SAME

    def slide(self, size: int) -> Window:
        """The window of a convolution or pool over `size` elements."""
        if self.pads_to_same:
            output = -(-size // self.stride)
            begin, end = self._split((output - 1) * self.stride + self.extent - size)
            return self._window(begin, end, size, output)
        padded = size + self.pad_begin + self.pad_end
        room = padded - self.extent
        output = (-(-room // self.stride) if self.ceil_mode else room // self.stride) + 1
        if self.ceil_mode and (output - 1) * self.stride >= size + self.pad_begin:
            output -= 1  # A window may not start in the end padding.
        if output < 1 and size > 0:
            raise ValueError(
                f"a window spanning {self.extent} elements does not fit in an axis of {size} "
                f"({padded} with padding)"
            )
        return self._window(self.pad_begin, self.pad_end, size, max(output, 0))

    def spread(self, size: int) -> Window:
        """The window of a transposed convolution over `size` elements."""
        full = (size - 1) * self.stride + self.extent
        available = full + self.output_padding
        if self.output_size is not None:
            begin, _ = self._split(available - self.output_size)
            output = self.output_size
        else:
            begin, end = self.pad_begin, self.pad_end
            if self.pads_to_same:
                begin, end = self._split(available - size * self.stride)
            output = available - begin - end
        if output < 1 and size > 0:
            raise ValueError(f"the pads remove all {available} elements of an output axis")
        output = max(output, 0)
        return self._window(begin, full - begin - output, size, output)

    def _split(self, total: int) -> tuple[int, int]:
        total = max(total, 0)
        small, large = total // 2, total - total // 2
        return (small, large) if self.auto_pad == "SAME_UPPER" else (large, small)

    def _window(self, begin: int, end: int, size: int, output: int) -> Window:
        return Window(self.kernel, self.stride, self.dilation, begin, end, size, output)


def window_axes(
    attributes: Mapping[str, Any], kernel_shape: Sequence[int] | None = None
) -> tuple[WindowAxis, ...]:
    """Each spatial axis of a node. `kernel_shape` is the weights' spatial shape, if it has any."""
    kernel = _kernel_shape(attributes, kernel_shape)
    rank = len(kernel)
    auto_pad = attributes.get("auto_pad") or "NOTSET"
    if auto_pad not in _AUTO_PADS:
        raise ValueError(f"auto_pad is {auto_pad!r}, not one of {', '.join(_AUTO_PADS)}")
    strides = _integers(attributes, "strides", rank, least=1)
    dilations = _integers(attributes, "dilations", rank, least=1)
    output_padding = _integers(attributes, "output_padding", rank, least=0)
    pads = _integers(attributes if auto_pad == "NOTSET" else {}, "pads", 2 * rank, least=0)
    output_sizes = _output_shape(attributes, rank)
    return tuple(
        WindowAxis(
            kernel=kernel[axis],
            stride=strides[axis],
            dilation=dilations[axis],
            pad_begin=pads[axis],
            pad_end=pads[rank + axis],
            auto_pad=auto_pad,
            ceil_mode=bool(attributes.get("ceil_mode")),
            output_padding=output_padding[axis],
            output_size=output_sizes[axis],
        )
        for axis in range(rank)
    )


def sliding_windows(
    attributes: Mapping[str, Any], sizes: Sequence[int], kernel_shape: Sequence[int] | None = None
) -> tuple[Window, ...]:
    """The windows of a convolution or pool over an input with these spatial sizes."""
    return tuple(axis.slide(size) for axis, size in _paired(attributes, sizes, kernel_shape))


def transposed_windows(
    attributes: Mapping[str, Any], sizes: Sequence[int], kernel_shape: Sequence[int] | None = None
) -> tuple[Window, ...]:
    """The windows of a transposed convolution over an input with these spatial sizes."""
    return tuple(axis.spread(size) for axis, size in _paired(attributes, sizes, kernel_shape))


def _paired(
    attributes: Mapping[str, Any], sizes: Sequence[_Size], kernel_shape: Sequence[int] | None
) -> list[tuple[WindowAxis, _Size]]:
    axes = window_axes(attributes, kernel_shape)
    if len(axes) != len(sizes):
        raise ValueError(f"the kernel has {len(axes)} spatial axes, and the input {len(sizes)}")
    return list(zip(axes, sizes, strict=True))


def _kernel_shape(attributes: Mapping[str, Any], weights: Sequence[int] | None) -> list[int]:
    stated = [int(size) for size in attributes.get("kernel_shape") or ()]
    kernel = stated if weights is None else list(weights)
    if stated and stated != kernel:
        raise ValueError(f"kernel_shape is {stated}, but the weights' spatial shape is {kernel}")
    if not kernel or min(kernel) < 1:
        raise ValueError(f"the kernel needs a positive size for each spatial axis, not {kernel}")
    return kernel


def _integers(attributes: Mapping[str, Any], name: str, count: int, least: int) -> list[int]:
    """An attribute of `count` integers, whose smallest legal value is also its default."""
    values = [int(value) for value in attributes.get(name) or [least] * count]
    if len(values) != count:
        raise ValueError(f"{name} needs {count} values, not {values}")
    if min(values) < least:
        raise ValueError(f"{name} must be at least {least}, not {values}")
    return values


def _output_shape(attributes: Mapping[str, Any], rank: int) -> Sequence[int | None]:
    shape = attributes.get("output_shape")
    if not shape:
        return [None] * rank
    # Some exporters include the batch and channel sizes.
    spatial = shape[2:] if len(shape) == rank + 2 else shape
    return _integers({"output_shape": spatial}, "output_shape", rank, least=0)


def spatial_shape(call: Call, data: Shape, kernel: Shape | None, transposed: bool = False) -> Shape:
    """For a rule, the spatial sizes of the output. `kernel` is the weights' spatial shape."""
    try:
        return _window_outputs(tuple(call.attrs.items()), data[2:], kernel, transposed)
    except ValueError as error:
        raise GraphError(f"{error}; the input has shape {show(data)}.") from None


@cached_unless_tracing
def _window_outputs(
    attribute_items: tuple[tuple[str, Any], ...],
    sizes: Shape,
    kernel: Shape | None,
    transposed: bool,
) -> Shape:
    attributes = dict(attribute_items)
    known_kernel = numbers(kernel)
    if known_kernel is None and not attributes.get("kernel_shape"):
        return (None,) * len(sizes)
    output = _spread if transposed else _slide
    return tuple(output(axis, size) for axis, size in _paired(attributes, sizes, known_kernel))


def _slide(axis: WindowAxis, size: Dim) -> Dim:
    if isinstance(size, int):
        return axis.slide(size).output_size
    if axis.pads_to_same:
        return dims.ceil_divide(size, axis.stride)
    room = dims.add(size, axis.pad_begin + axis.pad_end - axis.extent)
    steps = (dims.ceil_divide if axis.ceil_mode else dims.floor_divide)(room, axis.stride)
    output = dims.add(steps, 1)
    if axis.ceil_mode:
        starts = dims.ceil_divide(dims.add(size, axis.pad_begin), axis.stride)
        output = dims.maximum(steps, dims.minimum(output, starts))
    return dims.maximum(output, 0)


def _spread(axis: WindowAxis, size: Dim) -> Dim:
    if isinstance(size, int):
        return axis.spread(size).output_size
    if axis.output_size is not None:
        return axis.output_size
    spare = axis.extent + axis.output_padding - axis.stride
    extra = min(spare, 0) if axis.pads_to_same else spare - axis.pad_begin - axis.pad_end
    return dims.maximum(dims.add(dims.multiply(size, axis.stride), extra), 0)
