"""Adapters to a newer opset, for operators whose form or meaning changed."""

from __future__ import annotations

import numpy as np

from graphkit.edit.patch import Operand
from graphkit.ops import AttrKind, AttrRef
from graphkit.passes.conversions.opset.adapters import (
    OLD_HAMMING_COEFFICIENTS,
    REDUCTIONS_BESIDES_SUM,
    ObstacleError,
    OpsetPatch,
    upgrade,
)
from graphkit.types import FLOAT32, as_dtype


@upgrade(2, "Pad")
def _rename_paddings(patch: OpsetPatch) -> None:
    patch.set(pads=patch.take("paddings"))


@upgrade(2, "LpPool", "GlobalLpPool")
def _integer_norm(patch: OpsetPatch) -> None:
    if patch.attr("p") % 1:
        raise ObstacleError("p is not a whole number")
    patch.set(p=int(patch.attr("p")))


@upgrade(2, "Split")
def _split_sizes_to_attribute(patch: OpsetPatch) -> None:
    patch.set(split=patch.integers(1) or patch.attr("split"))
    patch.set_input(1, None)


@upgrade(4, "Concat")
def _state_concat_axis(patch: OpsetPatch) -> None:
    patch.set(axis=patch.attr("axis", 1))


@upgrade(5, "Reshape")
def _shape_to_input(patch: OpsetPatch) -> None:
    patch.set_input(1, list(patch.take("shape", ())))


@upgrade(6, "Cast")
def _type_name_to_code(patch: OpsetPatch) -> None:
    patch.set(to=as_dtype(patch.attr("to").lower()))


@upgrade(6, "Tile")
def _tile_every_axis(patch: OpsetPatch) -> None:
    repeats = [1] * patch.rank()
    repeats[patch.integers(2)[0]] = patch.integers(1)[0]
    patch.rewire(patch.node.input(0), repeats)


@upgrade(7, "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _align_from_the_end(patch: OpsetPatch) -> None:
    broadcasts, axis = patch.take("broadcast"), patch.take("axis")
    if broadcasts and axis is not None:
        _align_second_input(patch, axis % patch.rank())


@upgrade(7, "PRelu")
def _slope_per_channel(patch: OpsetPatch) -> None:
    if patch.rank(1) == 1:
        _align_second_input(patch, 1)


def _align_second_input(patch: OpsetPatch, axis: int) -> None:
    axes = list(range(patch.rank(1), patch.rank() - axis))
    if axes:
        patch.set_input(1, patch.add("Unsqueeze", patch.node.input(1), axes=axes))


@upgrade(7, "BatchNormalization", "Dropout", "GRU", "Gemm", "LSTM", "RNN")
def _drop_hints(patch: OpsetPatch) -> None:
    patch.set(is_test=None, broadcast=None, output_sequence=None)


@upgrade(9, "Scan")
def _batched_scan(patch: OpsetPatch) -> None:
    raise ObstacleError("at opset 8 it scans a batch of sequences, and later only one")


@upgrade(10, "Dropout")
def _boolean_mask(patch: OpsetPatch) -> None:
    if len(patch.node.outputs) > 1 and patch.node.outputs[1] is not None:
        patch.follow("Cast", index=1, to=patch.dtype())


@upgrade(9, "Upsample")
@upgrade(10, "Slice")
@upgrade(11, "Pad")
@upgrade(13, "ReduceSum", "Split", "Squeeze", "Unsqueeze")
@upgrade(18, *REDUCTIONS_BESIDES_SUM)
def _attributes_to_inputs(patch: OpsetPatch) -> None:
    for name, index in patch.schema.became_inputs.items():
        if name in patch.node.attrs:
            patch.set_input(index, _take_as_operand(patch, name))


@upgrade(11, "Clip")
def _limits_to_inputs(patch: OpsetPatch) -> None:
    if patch.fact().dtype == np.float64:  # The defaults were float32's extremes for every type.
        patch.set(min=patch.attr("min"), max=patch.attr("max"))
    _attributes_to_inputs(patch)


@upgrade(10, "TopK")
def _count_to_input(patch: OpsetPatch) -> None:
    patch.set_input(1, [patch.take("k")])


@upgrade(11, "Scatter")
def _rename_scatter(patch: OpsetPatch) -> None:
    patch.become("ScatterElements", *patch.node.inputs, **patch.node.attrs)


@upgrade(12, "Dropout")
def _drop_ratio(patch: OpsetPatch) -> None:
    ratio = patch.node.attrs.get("ratio")
    patch.set(ratio=None)
    if isinstance(ratio, float):
        patch.set_input(1, np.array(ratio, np.float32))


@upgrade(18, "Split")
def _state_output_count(patch: OpsetPatch) -> None:
    if patch.node.input(1) is None:
        patch.set(num_outputs=len(patch.node.outputs))


@upgrade(20, "DFT")
def _axis_to_input(patch: OpsetPatch) -> None:
    patch.set_input(2, np.array(patch.take("axis"), np.int64))


@upgrade(29, "HammingWindow")
def _state_old_coefficients(patch: OpsetPatch) -> None:
    patch.set(**OLD_HAMMING_COEFFICIENTS)


def _take_as_operand(patch: OpsetPatch, name: str) -> Operand:
    """Unset an attribute, and return it as an input; a lone float takes the first one's type."""
    kind, given = patch.schema.attributes[name].kind, patch.node.attrs[name]
    if kind != AttrKind.INTS:
        dtype = patch.dtype() if kind == AttrKind.FLOAT else FLOAT32
        with np.errstate(over="ignore"):
            return np.array(patch.take(name)).astype(dtype)
    # Constant takes a list of integers from opset 12 on.
    if (
        isinstance(given, AttrRef)
        and patch.graph.opset >= 11
        and None not in patch.crossing.references(given)
    ):
        patch.set(**{name: None})
        return patch.add("Constant", value_ints=AttrRef(given.name, AttrKind.INTS))
    return patch.take(name) or None
