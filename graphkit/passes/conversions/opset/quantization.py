"""Adapters to an older opset for QuantizeLinear and DequantizeLinear."""

from __future__ import annotations

import numpy as np

from graphkit.ir import Outlet
from graphkit.passes.conversions.opset.adapters import OpsetPatch, downgrade
from graphkit.types import FLOAT32, as_dtype, static_shape


@downgrade(13, "DequantizeLinear", "QuantizeLinear")
def _one_scale(patch: OpsetPatch) -> None:
    if _has_one_scale(patch):
        patch.set(axis=None)
    else:
        _by_arithmetic(patch)


def _has_one_scale(patch: OpsetPatch) -> bool:
    return patch.fact(1).shape in ((), (1,))


def _by_arithmetic(patch: OpsetPatch) -> None:
    later_axes = range(0)
    if not _has_one_scale(patch):
        later_axes = range(1, patch.rank() - patch.attr("axis") % patch.rank())

    def by_channel(value: Outlet) -> Outlet:
        value = value.cast(FLOAT32)
        return value.reshape([]) if _has_one_scale(patch) else value.unsqueeze(later_axes)

    def dequantize(x: Outlet, scale: Outlet, zero: Outlet | None = None) -> Outlet:
        x = x.cast(FLOAT32)
        return (x if zero is None else x - by_channel(zero)) * by_channel(scale)

    def quantize(x: Outlet, scale: Outlet, zero: Outlet | None = None) -> Outlet:
        steps = (x.cast(FLOAT32) / by_channel(scale)).round()
        dtype = np.dtype(np.uint8) if zero is None else patch.dtype(2)
        steps = steps if zero is None else steps + by_channel(zero)
        return steps.clip(np.iinfo(dtype).min, np.iinfo(dtype).max).cast(dtype)

    patch.spell(quantize if patch.node.op_type == "QuantizeLinear" else dequantize)


@downgrade(23, "QuantizeLinear")
def _divide_in_the_type_of_the_scale(patch: OpsetPatch) -> None:
    given, scale = patch.fact(0).dtype, patch.fact(1).dtype
    if given is not None and scale is not None and given != scale and not patch.attr("precision"):
        patch.set_input(0, patch.add("Cast", patch.node.input(0), to=scale))


@downgrade(21, "DequantizeLinear")
def _eight_bit_steps(patch: OpsetPatch) -> None:
    if _has_16_bit_steps(patch):
        _by_arithmetic(patch)


def _has_16_bit_steps(patch: OpsetPatch) -> bool:
    steps = patch.fact(2 if patch.node.op_type == "QuantizeLinear" else 0).dtype
    is_plain = patch.fact(1).dtype == FLOAT32 and not patch.attr("block_size")
    return is_plain and steps in (np.int16, np.uint16)


@downgrade(21, "QuantizeLinear")
def _type_from_zero_point(patch: OpsetPatch) -> None:
    code = patch.take("output_dtype")
    if _has_16_bit_steps(patch):
        _by_arithmetic(patch)
    elif code and patch.node.input(2) is None:
        zero, shape = np.zeros((), as_dtype(code)), static_shape(patch.fact(1).type)
        if shape is None:
            patch.set_input(2, patch.add("Expand", zero, patch.add("Shape", patch.node.input(1))))
        else:
            patch.set_input(2, np.broadcast_to(zero, shape))
