"""Spells out arithmetic, comparisons and reductions that the opset before lacks."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from graphkit.ir import Outlet
from graphkit.ir.doors import editing
from graphkit.passes.conversions.opset.adapters import OpsetPatch, downgrade
from graphkit.types import BOOL, FLOAT32, INT32, INT64, TensorType, is_float, is_integer


def _builder_spells(version: int, op_type: str, method: Callable[..., Outlet]) -> None:
    downgrade(version, op_type)(lambda patch: patch.spell(method))


_builder_spells(9, "IsNaN", Outlet.is_nan)
_builder_spells(9, "Sign", Outlet.sign)
_builder_spells(9, "Where", Outlet.where)
_builder_spells(11, "Round", Outlet.round)
_builder_spells(18, "BitwiseAnd", Outlet.bitwise_and)
_builder_spells(18, "BitwiseNot", Outlet.bitwise_not)
_builder_spells(18, "BitwiseOr", Outlet.bitwise_or)
_builder_spells(18, "BitwiseXor", Outlet.bitwise_xor)
_builder_spells(29, "Expm1", Outlet.expm1)
_builder_spells(29, "Log1p", Outlet.log1p)


def _holds_integers(patch: OpsetPatch) -> bool:
    dtype = patch.fact().dtype
    return dtype is not None and is_integer(dtype)


def _holds_wide_integers(patch: OpsetPatch) -> bool:
    """Narrow integers are left to be carried in floats, which runtimes take more widely."""
    return _holds_integers(patch) and patch.dtype().itemsize >= FLOAT32.itemsize


def _in_pairs(patch: OpsetPatch) -> None:
    """Spell out an operator of any number of inputs by its method for two."""
    op_type = patch.node.op_type
    method = {"Max": Outlet.maximum, "Min": Outlet.minimum}.get(op_type, Outlet.add)

    def combine(*values: Outlet) -> Outlet:
        result = functools.reduce(method, values)
        return result / len(values) if op_type == "Mean" else result

    patch.spell(combine)


@downgrade(8, "Max", "Mean", "Min", "Sum")
def _no_broadcasting(patch: OpsetPatch) -> None:
    first, *others = (patch.fact(index).shape for index in range(len(patch.facts)))
    if patch.fact().dtype == np.float64 and patch.node.op_type in ("Max", "Min"):
        # The standard has doubles, but ONNX Runtime's oldest Max and Min do not.
        beats = operator.gt if patch.node.op_type == "Max" else operator.lt
        patch.spell(lambda *values: functools.reduce(functools.partial(_better, beats), values))
    elif any(shape is None or None in shape or shape != first for shape in others):
        _in_pairs(patch)


def _better(beats: Callable[[Outlet, Outlet], Outlet], first: Outlet, second: Outlet) -> Outlet:
    return (beats(first, second) | first.is_nan()).where(first, second)


@downgrade(12, "Max", "Min")
def _integers_by_comparison(patch: OpsetPatch) -> None:
    if _holds_wide_integers(patch):
        _in_pairs(patch)


@downgrade(12, "Clip")
def _clip_by_extremes(patch: OpsetPatch) -> None:
    def clip(x: Outlet, low: Outlet | None = None, high: Outlet | None = None) -> Outlet:
        x = x if low is None else x.maximum(low)
        return x if high is None else x.minimum(high)

    # The standard has doubles, but ONNX Runtime clips them only from 12 on.
    if _holds_wide_integers(patch) or patch.fact().dtype == np.float64:
        patch.spell(clip)


@downgrade(14, "Relu")
def _integers_by_maximum(patch: OpsetPatch) -> None:
    if _holds_integers(patch):
        patch.spell(lambda x: x.clip(0))


@downgrade(11, "Clip")
def _limits_to_attributes(patch: OpsetPatch) -> None:
    limits = {"min": patch.fact(1).array, "max": patch.fact(2).array}
    known = {name: float(array.item()) for name, array in limits.items() if array is not None}
    is_fixed = len(known) == sum(value is not None for value in patch.node.inputs[1:])
    is_ordered = known.get("min", -np.inf) <= known.get("max", np.inf)
    # The attributes and their defaults are float32s, which may not hold a double's limits.
    if is_fixed and is_ordered and patch.fact().dtype != np.float64:
        patch.become("Clip", patch.node.input(0), **known)
    else:
        patch.spell(Outlet.clip)


@downgrade(11, "Equal")
def _equal_by_order(patch: OpsetPatch) -> None:
    dtype = patch.fact().dtype
    if dtype is not None and dtype not in (BOOL, INT32, INT64):
        patch.spell(Outlet.equal)


@downgrade(10, "IsInf")
def _compare_with_infinity(patch: OpsetPatch) -> None:
    above, below = patch.attr("detect_positive"), patch.attr("detect_negative")
    most = float(np.finfo(patch.dtype()).max)
    patch.spell(lambda x: (x > (most if above else np.inf)) | (x < -(most if below else np.inf)))


@downgrade(10, "ThresholdedRelu")
def _threshold_by_comparison(patch: OpsetPatch) -> None:
    patch.spell(lambda x: x.thresholded_relu(patch.attr("alpha")))


@downgrade(9, "Shrink")
def _shrink_by_comparison(patch: OpsetPatch) -> None:
    limit, bias = patch.attr("lambd"), patch.attr("bias")
    if is_float(patch.dtype()):
        patch.spell(lambda x: (x < -limit).where(x + bias, (x > limit).where(x - bias, 0)))


@downgrade(10, "Mod")
def _remainder_by_division(patch: OpsetPatch) -> None:
    if _holds_integers(patch):
        patch.spell(Outlet.fmod if patch.attr("fmod") else Outlet.mod)


@downgrade(28, "Mod")
def _floored_floats(patch: OpsetPatch) -> None:
    if not patch.attr("fmod") and is_float(patch.dtype()):
        patch.spell(Outlet.mod)


@downgrade(11, "BitShift")
@downgrade(28, "BitShift")
def _shift_by_powers(patch: OpsetPatch) -> None:
    dtype = patch.dtype()
    if dtype.kind == "u" and patch.schema.since_version > 11:
        return
    shift = operator.lshift if patch.attr("direction") == "LEFT" else operator.rshift
    # A negative count shifts every bit out.
    everything = 8 * dtype.itemsize
    patch.spell(lambda x, by: shift(x, (by < 0).where(everything, by) if dtype.kind == "i" else by))


@downgrade(12, "Pow")
def _exponent_like_base(patch: OpsetPatch) -> None:
    base, exponent = patch.fact(0).dtype, patch.fact(1).dtype
    if base is None or exponent is None or base == exponent or not is_float(base):
        return
    known = patch.fact(1).array
    with np.errstate(over="ignore"):
        if known is not None and np.array_equal(known.astype(base), known):
            patch.set_input(1, known.astype(base))
            return
    # Rounding the exponent could turn an odd one even.
    wide = np.result_type(base, exponent)
    patch.set_input(1, patch.add("Cast", patch.node.input(1), to=wide))
    if wide != base:
        patch.set_input(0, patch.add("Cast", patch.node.input(0), to=wide))
        patch.follow("Cast", to=base)


@downgrade(12, "ReduceMax", "ReduceMin")
@downgrade(20, "ReduceMax", "ReduceMin")
def _reduce_narrow_types(patch: OpsetPatch) -> None:
    dtype = patch.fact().dtype
    is_new = dtype == BOOL if patch.schema.since_version == 20 else dtype in (np.int8, np.uint8)
    if dtype is None or not is_new:
        return
    patch.set_input(0, patch.add("Cast", patch.node.input(0), to=INT32))
    # Over no elements the result is int32's extreme, where it has to be the narrow type's.
    low, high = (0, 1) if dtype == BOOL else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    patch.follow_spelled(lambda x: x.clip(low, high).cast(dtype), [TensorType(INT32)])


@downgrade(12, "ArgMax", "ArgMin")
def _last_index_by_flipping(patch: OpsetPatch) -> None:
    if patch.take("select_last_index"):
        locate = Outlet.arg_max if patch.node.op_type == "ArgMax" else Outlet.arg_min
        axis, keepdims = patch.attr("axis"), patch.attr("keepdims")
        patch.spell(lambda x: x.dim(axis) - 1 - locate(x.flip(axis), axis, keepdims))


@downgrade(11, "CumSum")
def _sum_under_a_mask(patch: OpsetPatch) -> None:
    (axis,), flags = patch.integers(1), {name: patch.attr(name) for name in patch.schema.attributes}
    patch.spell(lambda x, _: x.cumsum(axis, **flags))


@downgrade(11, "Range")
def _count_positions(patch: OpsetPatch) -> None:
    def count_up(start: Outlet, limit: Outlet, delta: Outlet) -> Outlet:
        if _holds_integers(patch):
            count = -((start.cast(INT64) - limit.cast(INT64)) // delta.cast(INT64))
        else:
            steps = (limit - start).cast(np.float64) / delta.cast(np.float64)
            whole = steps.cast(INT64)  # Runtimes may have no Ceil for doubles.
            count = whole + (whole.cast(np.float64) < steps).cast(INT64)
        return editing.positions(count.maximum(0)).cast_like(start) * delta + start

    patch.spell(count_up)
