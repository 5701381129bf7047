"""Adapters to an older opset for the pools."""

from __future__ import annotations

from graphkit.ops.support.windows import WindowAxis, window_axes
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch, downgrade


@downgrade(19, "AveragePool")
def _drop_unit_dilations(patch: OpsetPatch) -> None:
    if all(dilation == 1 for dilation in patch.attr("dilations", ())):
        patch.set(dilations=None)


@downgrade(10, "AveragePool", "MaxPool")
@downgrade(18, "LpPool")
def _pad_instead_of_rounding_up(patch: OpsetPatch) -> None:
    _drop_unit_dilations(patch)
    if patch.attr("ceil_mode"):
        _round_down(patch)


@downgrade(22, "AveragePool", "LpPool", "MaxPool")
def _no_window_in_the_padding(patch: OpsetPatch) -> None:
    """Only from 22 on does ceil_mode leave out a window that would start past the input."""
    if not patch.attr("ceil_mode"):
        return
    for axis, size in zip(_axes(patch), (patch.fact().shape or ())[2:], strict=False):
        if isinstance(size, int):
            window = axis.slide(size)
            reach = (window.output_size - 1) * window.stride + window.extent
            if reach < window.pad_begin + size + window.pad_end:
                _round_down(patch)
                return


def _round_down(patch: OpsetPatch) -> None:
    """Unset ceil_mode, and pad each axis as far as its last window reaches."""
    begins, ends = [], []
    for at, axis in enumerate(_axes(patch), 2):
        if axis.stride == 1 and not axis.pads_to_same:
            begin, end, overhang = axis.pad_begin, axis.pad_end, 0
        else:
            window = axis.slide(patch.size(at))
            begin, end = window.pad_begin, window.pad_end
            reach = (window.output_size - 1) * window.stride + window.extent
            overhang = max(reach - begin - window.input_size - end, 0)
        if overhang and patch.attr("count_include_pad"):
            raise ObstacleError("it has ceil_mode=1, and would count the overhang as padding")
        if end + overhang >= axis.kernel:
            raise ObstacleError("it has ceil_mode=1, and would need padding as wide as its kernel")
        begins.append(begin)
        ends.append(end + overhang)
    patch.set(ceil_mode=None, auto_pad=None, pads=begins + ends)


def _axes(patch: OpsetPatch) -> tuple[WindowAxis, ...]:
    return window_axes({name: patch.attr(name) for name in patch.node.attrs})
