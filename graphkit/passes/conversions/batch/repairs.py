"""Frees the nodes that have the batch size written into them."""

from __future__ import annotations

import warnings
from collections.abc import Callable

import numpy as np

from graphkit.edit.patch import Operand, Patch
from graphkit.ir import Function, Node, Outlet
from graphkit.ir.doors import editing, unchecked
from graphkit.ir.doors.looking import failure
from graphkit.ops import Trait, has_trait
from graphkit.passes.conversions.batch.gathers import repair_gather, repair_gather_nd
from graphkit.passes.conversions.batch.inputs import recurrent_batch_axis
from graphkit.passes.conversions.batch.probe import PROBE_SIZE, Probe, in_program_order, refusal
from graphkit.passes.conversions.batch.reshapes import Landing, find_landing
from graphkit.types import Dim, static_shape

_SELECTING_OPS = ("Compress", "Gather", "GatherElements", "GatherND", "Slice", "Split")


def repair(probe: Probe, faulty: set[Node]) -> None:
    """Make every node work at any batch size, or raise GraphError for the first that cannot."""
    for node in in_program_order(probe.root):
        if node in faulty or not any(v in probe.dependent for v in node.reads):
            continue
        if node.function is not None:
            _repair_function(probe, node, node.function, faulty)
        elif node.is_op(*_REPAIRS):
            _REPAIRS[node.op_type](probe, node)
        if failure(node) is not None:
            _stretch_fixed_inputs(probe, node)
        if message := failure(node):
            reason = message.partition(": ")[2].rstrip(".").replace(str(PROBE_SIZE), "N")
            raise refusal(node, f"at batch size N, {reason}")
        _check_batch_survives(probe, node)
        if probe.batch == 1 and _mixes_samples(probe, node):
            warnings.warn(
                f"Node {node.label!r} ({node.op_type}) works along the batch axis, so the samples "
                "of a batch will affect each other's results.",
                stacklevel=5,
            )


def _repair_function(probe: Probe, call: Node, function: Function, faulty: set[Node]) -> None:
    pairs = [(f, a) for f, a in zip(function.inputs, call.inputs, strict=False) if a is not None]
    stated = {formal: editing.stated_type(formal) for formal, _ in pairs}
    types = [(probe.old(argument).type, argument.type) for _, argument in pairs]
    for formal, (old, _) in zip(stated, types, strict=True):
        unchecked.set_declared(formal, old)
    inner = Probe.start(function, probe.batch, [f for f, a in pairs if a in probe.dependent])
    inner.outer_sizes = probe.outer_sizes
    for formal, (_, new) in zip(stated, types, strict=True):
        unchecked.set_declared(formal, new)
    repair(inner, faulty)
    for formal, declared in stated.items():
        unchecked.set_declared(formal, None if formal in inner.dependent else declared)


def _reshape(probe: Probe, node: Node) -> None:
    data, target = node.input(0), _fixed_elements(probe, node, 1)
    if data is None or target is None:
        return
    axis, old = probe.axis(data), probe.old_shape(node.outputs[0])
    if axis is None:
        if probe.may_hide_batch(data) and target[:1] == [probe.batch]:
            _free_entry(probe, node, 1, target, 0)
        return
    size = (data.shape or ())[axis]
    assert isinstance(size, int)
    source = probe.old_shape(data)
    landing = find_landing(source, Landing(axis, probe.outer_sizes.get(size, 1)), old, probe.batch)
    if landing is None:
        if -1 in target:
            return
        raise refusal(node, f"the batch is not one axis of its new shape {list(old)}")
    at, dim = landing.axis, old[landing.axis]
    if isinstance(dim, int) and dim != probe.batch:
        probe.outer_sizes[dim // probe.batch * PROBE_SIZE] = landing.outer
    copies = not node.attrs.get("allowzero")
    if target[at] == -1 or (copies and target[at] == 0 and at == axis):
        return
    if None in target or any(isinstance(entry, str) for entry in target):
        _free_entry(probe, node, 1, target, at)
    elif copies and at == axis and dim == source[axis]:
        Patch(node).set_input(1, [*target[:at], 0, *target[at + 1 :]])
    elif all(isinstance(entry, int) for entry in old):
        Patch(node).set_input(1, [*old[:at], -1, *old[at + 1 :]])
    else:
        _free_entry(probe, node, 1, target, at)


def _resize(probe: Probe, node: Node) -> None:
    sizes, axis = _fixed_elements(probe, node, 3), probe.axis(node.input(0))
    if sizes is None or axis is None:
        return
    shape = probe.old_shape(node.inputs[0])
    axes = [each % len(shape) for each in node.attrs.get("axes", range(len(shape)))]
    if axis in axes:
        if sizes[axes.index(axis)] != shape[axis]:
            raise refusal(node, "it resizes the batch axis")
        _free_entry(probe, node, 3, sizes, axes.index(axis))


def _expand(probe: Probe, node: Node) -> None:
    target, axis = _fixed_elements(probe, node, 1), probe.axis(node.input(0))
    if target is None or axis is None:
        return
    at = axis + len(target) - len(node.inputs[0].shape)
    if at >= 0 and target[at] != 1:
        _free_entry(probe, node, 1, target, at)


def _flatten(probe: Probe, node: Node) -> None:
    if node.attrs.get("axis") == 0 and probe.batch == 1 and probe.axis(node.input(0)) == 0:
        Patch(node).set(axis=1)
    data, rows = node.inputs[0], (node.outputs[0].shape or (None,))[0]
    if probe.axis(data) == 0 and probe.has_samples_in_turn(data, 0) and isinstance(rows, int):
        probe.outer_sizes[rows] = 1


def _slice(probe: Probe, node: Node) -> None:
    """A slice that took the whole batch goes on doing so."""
    axis, shape = probe.axis(node.input(0)), probe.old_shape(node.inputs[0])
    in_attributes = "ends" in node.attrs
    if in_attributes:
        ends, axes = list(node.attrs["ends"]), node.attrs.get("axes")
    else:
        ends, axes = _fixed_elements(probe, node, 2) or [], _fixed_elements(probe, node, 3)
    if axis is None or probe.old_shape(node.outputs[0])[axis : axis + 1] != (shape[axis],):
        return
    if not all(isinstance(entry, int) for entry in (*ends, *(axes or ()))):
        return
    dtype = np.dtype(np.int64) if in_attributes else node.inputs[2].dtype
    for at, (end, sliced) in enumerate(zip(ends, axes or range(len(ends)), strict=False)):
        if sliced in (axis, axis - len(shape)) and 0 < end < np.iinfo(np.int32).max:
            ends[at] = int(np.iinfo(dtype).max)
            if in_attributes:
                Patch(node).set(ends=ends)
            else:
                Patch(node).set_input(2, np.array(ends, dtype))


def _loop(probe: Probe, node: Node) -> None:
    """A state that the body gives a batch axis has to start with one."""
    (body,) = node.subgraphs
    for index, (start, result) in enumerate(zip(node.inputs[2:], body.outputs[1:], strict=False)):
        axis = probe.axis(result)
        if start is None or axis is None or probe.axis(start) is not None:
            continue
        shape = start.shape or ()
        if len(shape) != len(result.shape or ()) or shape[axis] != probe.batch:
            continue
        if probe.batch > 1 and not _is_repeated(start, axis):
            raise refusal(node, f"its input {start.name!r} differs from sample to sample")
        _stretch(probe, node, index + 2, axis, probe.batch)


_REPAIRS: dict[str, Callable[[Probe, Node], None]] = {
    "Expand": _expand,
    "Flatten": _flatten,
    "Gather": repair_gather,
    "GatherND": repair_gather_nd,
    "Loop": _loop,
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
}


def _fixed_elements(probe: Probe, node: Node, index: int) -> list[Dim] | None:
    """The elements of a shape input, unless they are unknown or follow the batch already."""
    value = node.input(index)
    elements = None if value is None else value.fact.elements
    if value is None or elements is None:
        return None
    return list(elements) if probe.old(value).elements in (elements, None) else None


def _free_entry(probe: Probe, node: Node, index: int, entries: list[Dim], at: int) -> None:
    """Compute one entry of a shape input from the batch size. Other readers keep the original."""
    size, patch = entries[at], Patch(node)
    if not isinstance(size, int) or size <= 0:
        return
    extended = patch.add("Concat", node.input(index), probe.scaled(patch, size), axis=0)
    picks = [len(entries) if each == at else each for each in range(len(entries))]
    patch.set_input(index, patch.add("Gather", extended, picks))
    probe.rebuilt.append((node, index))


def _stretch_fixed_inputs(probe: Probe, node: Node) -> None:
    """Repeat over the batch the inputs that were the same for each sample, as a class token is."""
    batched = [(value, at) for value in node.inputs if (at := probe.axis(value)) is not None]
    if not batched or node.subgraphs or node.function is not None:
        return
    reference, reference_axis = batched[0]
    size = probe.old_shape(reference)[reference_axis]
    for index, value in enumerate(node.inputs):
        if value is None or probe.axis(value) is not None or not value.shape:
            continue
        axis: int | None = reference_axis + len(value.shape) - len(reference.shape)
        if has_trait(node.schema, Trait.RECURRENT):
            axis = recurrent_batch_axis(node, index)
        elif not _lines_up_inputs(node, len(value.shape), axis):
            continue
        if axis is None or axis < 0 or not isinstance(size, int) or value.shape[axis] != size:
            continue
        if size == 1 or _is_repeated(value, axis):
            _stretch(probe, node, index, axis, size)
        elif not (
            probe.has_samples_in_turn(reference, reference_axis)
            and _repeat_block(probe, node, index, axis)
        ):
            raise refusal(node, f"its input {value.name!r} differs from sample to sample")


def _lines_up_inputs(node: Node, rank: int, axis: int | None) -> bool:
    """Whether an operator matches that axis of its inputs one to one."""
    if node.is_op("MatMul"):
        return axis is not None and axis < rank - 2
    return node.is_op("Concat") or has_trait(node.schema, Trait.BROADCASTS)


def _stretch(probe: Probe, node: Node, index: int, axis: int, size: int) -> None:
    patch, value = Patch(node), node.inputs[index]
    sample: Operand = value
    if size > 1:
        known = value.value
        is_known = known is not None
        sample = known.take([0], axis) if is_known else patch.add("Gather", value, [0], axis=axis)
    if node.is_op("Concat", "Loop") or has_trait(node.schema, Trait.RECURRENT):
        sample = _tiled(probe, patch, sample, len(value.shape), axis, size)
    patch.set_input(index, sample)


def _repeat_block(probe: Probe, node: Node, index: int, axis: int) -> bool:
    """Repeat an input that has one block for each sample, as a mask over its windows does."""
    patch, value = Patch(node), node.inputs[index]
    block: Operand = value
    if probe.batch > 1:
        if value.value is None:
            return False
        block, *others = np.split(value.value, probe.batch, axis)
        if not all(np.array_equal(block, other) for other in others):
            return False
    patch.set_input(index, _tiled(probe, patch, block, len(value.shape), axis, probe.batch))
    return True


def _tiled(probe: Probe, patch: Patch, part: Operand, rank: int, axis: int, times: int) -> Outlet:
    """`part` over and over along an axis: `times` times at the old batch size."""
    ones = [[1]] * rank
    counts = [*ones[:axis], probe.scaled(patch, times), *ones[axis + 1 :]]
    tiled = patch.add("Tile", part, patch.add("Concat", *counts, axis=0))
    assert tiled.producer is not None
    probe.rebuilt.append((tiled.producer, 1))
    return tiled


def _is_repeated(value: Outlet, axis: int) -> bool:
    """Whether a value is certain to be the same all along an axis."""
    while (array := value.value) is None:
        producer = value.producer
        if producer is None or not producer.is_op("Cast", "ConstantOfShape", "Expand", "Tile"):
            return False
        if producer.op_type == "ConstantOfShape":
            return True
        rank, value = len(value.shape or ()), producer.inputs[0]
        if value.shape is None:
            return False
        axis -= rank - len(value.shape)
        if axis < 0 or value.shape[axis] == 1:
            return True
    return bool((array == array.take([0], axis)).all())


def _check_batch_survives(probe: Probe, node: Node) -> None:
    """Refuse a node that would run at any batch size, but silently mean something else."""
    if not node.inputs or probe.axis(node.input(0)) is None:
        return
    for value in node.outputs:
        if value is None or value.shape is None or probe.old(value).shape is None:
            continue
        if len(value.shape) != len(probe.old_shape(value)):
            raise refusal(node, "the rank of its result depends on the batch size")
        is_fixed = static_shape(value.type) is not None and probe.axis(value) is None
        if is_fixed and node.is_op(*_SELECTING_OPS):
            raise refusal(node, "it picks fixed positions from the batch axis")


def _mixes_samples(probe: Probe, node: Node) -> bool:
    """Whether a node normalises or reduces over the batch, which a loss does on purpose."""
    data = node.input(0)
    axis = probe.axis(data)
    if data is None or axis is None or not node.is_op(node.op_type):
        return False
    if node.is_op("Hardmax", "LogSoftmax", "Softmax"):
        takes_later_axes = (node.graph.opset or 0) < 13
        first = node.attrs.get("axis", 1 if takes_later_axes else -1)
        rank = len(data.shape or ())
        return first in (axis, axis - rank) or (takes_later_axes and first in range(axis))
    result = node.outputs[0]
    is_reduction = node.is_op("ArgMax", "ArgMin") or has_trait(node.schema, Trait.REDUCES)
    return is_reduction and probe.axis(result) is None and not probe.may_hide_batch(result)
