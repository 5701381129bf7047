"""Windows over channels-last images, in the form that kernels_cl/conv/window.cl reads."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence

import attrs

from graphkit.ops import Window
from graphkit.providers.opencl.codegen.matrix_stacks import blocks_in
from graphkit.providers.opencl.codegen.views import dense_strides

MAX_AXES = 3


def pixel_axes(rank: int) -> tuple[int, ...]:
    """Every axis of an image but its channels."""
    return (0, *range(2, rank))


def channels_last(rank: int) -> tuple[int, ...]:
    """The order of an image's axes in memory, outermost first."""
    return (*pixel_axes(rank), 1)


def int4(spatial: Iterable[int], missing: int, last: int = 0) -> tuple[int, ...]:
    """An `int4`: the spatial values innermost first, `missing` for absent axes, then `last`."""
    values = list(spatial)[::-1]
    return (*values, *[missing] * (MAX_AXES - len(values)), last)


@attrs.frozen
class Sweep:
    """One launch's pass of a window over a batch of images.

    The result has a row of channels for each pixel. `row_steps` (the batch's, then each axis's)
    and `first_row` say which rows the pass fills. `taps` is the part of the filter that it uses.
    """

    batch: int
    windows: tuple[Window, ...]
    taps: tuple[range, ...]
    row_steps: tuple[int, ...]
    first_row: int = 0

    @classmethod
    def whole(cls, batch: int, windows: Sequence[Window]) -> Sweep:
        """The pass that uses every tap and fills every row."""
        steps = dense_strides([batch, *(window.output_size for window in windows)])
        return cls(batch, tuple(windows), tuple(range(window.kernel) for window in windows), steps)

    @property
    def pixel_count(self) -> int:
        """How many positions the window takes."""
        return self.batch * math.prod(window.output_size for window in self.windows)

    @property
    def tap_count(self) -> int:
        """How many elements of one channel the window covers."""
        return math.prod(window.kernel for window in self.windows)

    @property
    def is_pointwise(self) -> bool:
        """Whether the window covers one pixel, and visits every pixel and no padding."""
        return all(
            w.kernel == w.stride == 1 and w.pad_begin == 0 and w.output_size == w.input_size
            for w in self.windows
        )

    def arguments(self, strides: Sequence[int]) -> list[tuple[int, ...]]:
        """The values of WINDOW_PARAMETERS, for an input with these strides."""
        windows = self.windows
        return [
            int4((w.input_size for w in windows), 1)
            + int4((w.output_size for w in windows), 1, self.pixel_count),
            int4((w.kernel for w in windows), 1, self.tap_count)
            + int4((w.dilation for w in windows), 1),
            int4((w.stride for w in windows), 1, 1) + int4((w.pad_begin for w in windows), 0),
            int4(strides[2:], 0, strides[0]) + int4(self.row_steps[1:], 0, self.row_steps[0]),
        ]


def transposed_sweeps(batch: int, windows: Sequence[Window]) -> Iterator[Sweep]:
    """A transposed convolution as ordinary ones, one for each offset of the output in a stride.

    Outputs a stride apart meet the same taps, so nothing is multiplied by an inserted zero.
    """
    batch_step, *steps = dense_strides([batch, *(window.output_size for window in windows)])
    row_steps = (batch_step, *(step * w.stride for step, w in zip(steps, windows, strict=True)))
    for offsets in itertools.product(*(range(min(w.stride, w.output_size)) for w in windows)):
        phases, taps = zip(*map(_phase, windows, offsets), strict=True)
        first_row = sum(offset * step for offset, step in zip(offsets, steps, strict=True))
        yield Sweep(batch, phases, taps, row_steps, first_row)


def _phase(window: Window, offset: int) -> tuple[Window, range]:
    """The window and the taps that give outputs `offset`, `offset + stride`, ... of one axis."""
    outputs = blocks_in(window.output_size - offset, window.stride)
    common = math.gcd(window.stride, window.dilation)
    for last_tap in reversed(range(window.kernel)):
        first_input, rest = divmod(
            offset + window.pad_begin - last_tap * window.dilation, window.stride
        )
        if rest == 0:
            taps = range(last_tap, -1, -(window.stride // common))
            break
    else:
        # No tap reaches these outputs, so the window is put where it sees only padding.
        first_input, taps = window.input_size, range(0, -1, -1)
    dilation = window.dilation // common
    return Window(len(taps), 1, dilation, -first_input, 0, window.input_size, outputs), taps
