"""Adapters to a newer opset, for operators whose form or meaning changed."""

from __future__ import annotations

from typing import Any

import numpy as np

from graphkit.ops import AttrKind, AttrRef
from graphkit.passes.conversions.opset.adapters import (
    OLD_HAMMING_COEFFICIENTS,
    REDUCTIONS_BESIDES_SUM,
    SOFTMAXES,
    ObstacleError,
    Site,
    upgrade,
)
from graphkit.passes.conversions.splice import Operand
from graphkit.types import as_dtype


@upgrade(2, "Pad")
def _rename_paddings(site: Site) -> None:
    site.set(pads=site.take("paddings"))


@upgrade(2, "LpPool", "GlobalLpPool")
def _integer_norm(site: Site) -> None:
    if site.attr("p") % 1:
        raise ObstacleError("p is not a whole number")
    site.set(p=int(site.attr("p")))


@upgrade(2, "Split")
def _split_sizes_to_attribute(site: Site) -> None:
    site.set(split=site.integers(1) or site.attr("split"))
    site.set_input(1, None)


@upgrade(4, "Concat")
def _state_concat_axis(site: Site) -> None:
    site.set(axis=site.attr("axis", 1))


@upgrade(5, "Reshape")
def _shape_to_input(site: Site) -> None:
    site.set_input(1, list(site.take("shape", ())))


@upgrade(6, "Cast")
def _type_name_to_code(site: Site) -> None:
    site.set(to=as_dtype(site.attr("to").lower()))


@upgrade(6, "Tile")
def _tile_every_axis(site: Site) -> None:
    repeats = [1] * site.rank()
    repeats[site.integers(2)[0]] = site.integers(1)[0]
    site.rewire(site.node.input(0), repeats)


@upgrade(7, "Add", "And", "Div", "Equal", "Greater", "Less", "Mul", "Or", "Pow", "Sub", "Xor")
def _align_from_the_end(site: Site) -> None:
    broadcasts, axis = site.take("broadcast"), site.take("axis")
    if broadcasts and axis is not None:
        _align_second_input(site, axis % site.rank())


@upgrade(7, "PRelu")
def _slope_per_channel(site: Site) -> None:
    if site.rank(1) == 1:
        _align_second_input(site, 1)


def _align_second_input(site: Site, axis: int) -> None:
    axes = list(range(site.rank(1), site.rank() - axis))
    if axes:
        site.set_input(1, site.add("Unsqueeze", site.node.input(1), axes=axes))


@upgrade(7, "BatchNormalization", "Dropout", "GRU", "Gemm", "LSTM", "RNN")
def _drop_hints(site: Site) -> None:
    site.set(is_test=None, broadcast=None, output_sequence=None)


@upgrade(9, "BatchNormalization")
def _statistics_per_channel(site: Site) -> None:
    if site.take("spatial"):
        return
    if any(value is not None for value in site.node.outputs[1:]):
        raise ObstacleError("it trains with spatial=0")
    x, scale, bias, mean, variance = site.node.inputs
    epsilon = np.array(site.attr("epsilon"), site.dtype())
    deviation = site.add("Sqrt", site.add("Add", variance, epsilon))
    normalized = site.add("Div", site.add("Sub", x, mean), deviation)
    site.become("Add", site.add("Mul", normalized, scale), bias)


@upgrade(9, "Scan")
def _batched_scan(site: Site) -> None:
    raise ObstacleError("at opset 8 it scans a batch of sequences, and later only one")


@upgrade(10, "Dropout")
def _boolean_mask(site: Site) -> None:
    if len(site.node.outputs) > 1 and site.node.outputs[1] is not None:
        site.follow("Cast", index=1, to=site.dtype())


@upgrade(10, "Slice")
def _bounds_to_inputs(site: Site) -> None:
    site.rewire(site.node.input(0), *(_take_integers(site, n) for n in ("starts", "ends", "axes")))


@upgrade(10, "TopK")
def _count_to_input(site: Site) -> None:
    site.set_input(1, [site.take("k")])


@upgrade(11, "Clip")
def _limits_to_inputs(site: Site) -> None:
    site.rewire(site.node.input(0), _take_scalar(site, "min"), _take_scalar(site, "max"))


@upgrade(11, "Pad")
def _pads_to_inputs(site: Site) -> None:
    site.rewire(site.node.input(0), _take_integers(site, "pads"), _take_scalar(site, "value"))


@upgrade(11, "Scatter")
def _rename_scatter(site: Site) -> None:
    site.become("ScatterElements", *site.node.inputs, **site.node.attrs)


@upgrade(12, "Dropout")
def _drop_ratio(site: Site) -> None:
    ratio = site.node.attrs.get("ratio")
    site.set(ratio=None)
    if isinstance(ratio, float):
        site.set_input(1, np.array(ratio, np.float32))


@upgrade(13, "ReduceSum", "Squeeze", "Unsqueeze")
@upgrade(18, *REDUCTIONS_BESIDES_SUM)
def _axes_to_input(site: Site) -> None:
    site.set_input(1, _take_integers(site, "axes"))


@upgrade(13, "Split")
def _sizes_to_input(site: Site) -> None:
    site.set_input(1, _take_integers(site, "split"))


@upgrade(13, *SOFTMAXES)
def _softmax_over_one_axis(site: Site) -> None:
    """Until now it was over all the axes from `axis` on."""
    axis, shape = site.node.attrs.get("axis", 1), site.fact().shape
    if not isinstance(axis, AttrRef):
        later_dims = None if shape is None else shape[axis:][1:]
        if axis == -1 or (later_dims is not None and all(dim == 1 for dim in later_dims)):
            site.set(axis=axis)
            return
    x = site.node.input(0)
    original_shape = site.add("Shape", x)
    site.rewire(site.add("Flatten", x, axis=axis))
    site.set(axis=-1)
    site.follow("Reshape", original_shape)


@upgrade(14, "BatchNormalization")
def _state_training_mode(site: Site) -> None:
    outputs = site.node.outputs
    if all(value is None for value in outputs[1:]):
        site.set_outputs(outputs[:1])
        return
    if any(value is not None and value.is_used for value in outputs[3:]):
        raise ObstacleError("its saved mean and variance are read, and are no longer outputs")
    site.set_outputs([*outputs, None][:3])
    site.set(training_mode=1)


@upgrade(18, "Split")
def _state_output_count(site: Site) -> None:
    if site.node.input(1) is None:
        site.set(num_outputs=len(site.node.outputs))


@upgrade(20, "DFT")
def _axis_to_input(site: Site) -> None:
    site.set_input(2, np.array(site.take("axis"), np.int64))


@upgrade(21, "GroupNormalization")
def _scale_per_channel(site: Site) -> None:
    """Until now the scale and bias had one element a group."""
    x, *per_group = site.node.inputs
    groups, shape = site.attr("num_groups"), site.fact().shape
    if shape is not None and isinstance(shape[1], int):
        group_size: Operand = [shape[1] // groups]
    else:
        group_size = site.add("Div", site.add("Shape", x, start=1, end=2), [groups])
    per_channel: list[Operand] = []
    for index, value in enumerate(per_group, 1):
        array = site.fact(index).array
        if array is not None and isinstance(group_size, list):
            per_channel.append(np.repeat(array, group_size[0]))
        else:
            spread = site.add("Expand", site.add("Unsqueeze", value, [1]), group_size)
            per_channel.append(site.add("Reshape", spread, [-1]))
    site.rewire(x, *per_channel)
    if site.fact().dtype == np.float64:
        site.set(stash_type=np.float64)


@upgrade(29, "HammingWindow")
def _state_old_coefficients(site: Site) -> None:
    site.set(**OLD_HAMMING_COEFFICIENTS)


def _take_integers(site: Site, name: str) -> Operand:
    """A list attribute as an operand; None if it is unset."""
    reference = site.node.attrs.get(name)
    # Constant takes a list of integers from opset 12 on.
    lists_allowed = site.node.graph.opset >= 11
    if isinstance(reference, AttrRef) and lists_allowed and None not in site.references(reference):
        site.set(**{name: None})
        return site.add("Constant", value_ints=AttrRef(reference.name, AttrKind.INTS))
    values = site.take(name)
    return list(values) if values else None


def _take_scalar(site: Site, name: str) -> Any:
    """A float attribute as a scalar of the first input's type; None if it is unset."""
    if name not in site.node.attrs:
        return None
    with np.errstate(over="ignore"):
        return np.array(site.take(name)).astype(site.dtype())
