"""Frees the gathers whose constant indices count through the batch, as in `x[arange(n), at]`."""

from __future__ import annotations

import numpy as np

from graphkit.edit.patch import Patch
from graphkit.ir import Node
from graphkit.passes.conversions.batch.probe import Probe
from graphkit.types import Array


def repair_gather(probe: Probe, node: Node) -> None:
    """Have each sample go on reading its own part of a flattened batch."""
    data, indices = node.inputs[0], _fixed_indices(probe, node)
    if indices is None or node.attrs.get("axis", 0) % len(data.shape) != 0:
        return
    size = probe.old_shape(data)[0]
    if isinstance(size, int) and size > probe.batch and (indices >= 0).all():
        _count_samples(probe, node, indices, np.array(size // probe.batch, indices.dtype))


def repair_gather_nd(probe: Probe, node: Node) -> None:
    """Have the first coordinate go on being the sample's own number."""
    indices = _fixed_indices(probe, node)
    if indices is None or node.attrs.get("batch_dims") or (indices[..., 0] < 0).any():
        return
    if probe.old_shape(node.inputs[0])[0] == probe.batch:
        step = np.zeros(indices.shape[-1], indices.dtype)
        step[0] = 1
        _count_samples(probe, node, indices, step)


def _fixed_indices(probe: Probe, node: Node) -> Array | None:
    """Known indices with a row for each sample, into data that starts with the batch."""
    data, value = node.inputs[:2]
    if probe.axis(data) != 0 or not probe.has_samples_in_turn(data, 0) or not probe.old_shape(data):
        return None
    indices = value.fact.array if value.value is None else value.value
    is_by_sample = indices is not None and indices.ndim > 1 and len(indices) == probe.batch
    return indices if is_by_sample else None


def _count_samples(probe: Probe, node: Node, indices: Array, step: Array) -> None:
    """Compute indices from the batch size, if each sample's are `step` on from the one before."""
    column = [-1] + [1] * (indices.ndim - 1)
    numbers = np.arange(probe.batch).reshape(column)
    # Range came with opset 11.
    if (node.graph.opset or 0) < 11 or not (indices == indices[:1] + numbers * step).all():
        return
    patch = Patch(node)
    count = patch.add("Gather", probe.scaled(patch, probe.batch), np.int64(0))
    samples = patch.add("Reshape", patch.add("Range", np.int64(0), count, np.int64(1)), column)
    if indices.dtype != np.int64:
        samples = patch.add("Cast", samples, to=indices.dtype)
    patch.set_input(1, patch.add("Add", indices[:1], patch.add("Mul", samples, step)))
