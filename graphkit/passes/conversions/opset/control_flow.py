"""Adapters to an older opset for If, Loop and Scan, sequences and optionals."""

from __future__ import annotations

import numpy as np

from graphkit.edit.patch import needs_copy
from graphkit.ir.doors import editing, unchecked
from graphkit.passes.conversions.opset.adapters import ObstacleError, OpsetPatch, downgrade
from graphkit.types import OptionalType, SequenceType, TensorType


@downgrade(11, "If")
def _branches_of_one_shape(patch: OpsetPatch) -> None:
    branches = (patch.attr(name).outputs for name in ("then_branch", "else_branch"))
    for pair in zip(*branches, strict=True):
        first, second = (editing.last_known(value) for value in pair)
        if first.shape != second.shape:
            raise ObstacleError(
                f"its branches give {first.type} and {second.type}, and before opset 11 they have "
                "to give one shape"
            )


@downgrade(11, "Loop")
def _some_state(patch: OpsetPatch) -> None:
    if len(patch.node.inputs) < 3:
        raise ObstacleError("it carries no state, which needs opset 11")


@downgrade(9, "Scan")
def _batched_scan(patch: OpsetPatch) -> None:
    raise ObstacleError("at opset 8 it scans a batch of sequences")


@downgrade(11, "Scan")
def _scan_axes_from_the_front(patch: OpsetPatch) -> None:
    first = len(patch.facts) - patch.attr("num_scan_inputs")
    if axes := patch.attr("scan_input_axes"):
        listed = enumerate(axes, first)
        patch.set(scan_input_axes=[a if a >= 0 else a + patch.rank(at) for at, a in listed])
    axes = list(patch.attr("scan_output_axes", ()))
    for at, (axis, step) in enumerate(zip(axes, patch.attr("body").outputs[first:], strict=False)):
        if axis < 0:
            shape = editing.last_known(step).shape
            if shape is None:
                raise ObstacleError(f"the rank of its body's output {step.name!r} is unknown")
            axes[at] += len(shape) + 1
    patch.set(scan_output_axes=axes or None)


@downgrade(14, "Scan")
def _declare_the_results(patch: OpsetPatch) -> None:
    """ONNX Runtime needs their ranks, and before 14 infers none past a computed Reshape."""
    for value in patch.attr("body").outputs:
        known, stated = editing.last_known(value), editing.stated_type(value)
        if known.shape is not None and getattr(stated, "shape", None) is None:
            unchecked.set_declared(value, known.type)


@downgrade(14, "Identity")
@downgrade(16, "Identity")
def _tensors_only(patch: OpsetPatch) -> None:
    type_, (source,), (result,) = patch.fact().type, patch.node.inputs, patch.node.outputs
    if not isinstance(type_, SequenceType if patch.schema.since_version == 14 else OptionalType):
        return
    assert source is not None
    assert result is not None
    if not needs_copy(result, source):
        patch.replace([(result, source)])
    elif isinstance(type_, SequenceType) and isinstance(type_.element, TensorType):
        # An output needs a node of its own, so add an element and take it away again.
        shape = [size if isinstance(size, int) else 1 for size in type_.element.shape or ()]
        spare = patch.add("Expand", np.zeros((), type_.element.dtype), shape)
        patch.become("SequenceErase", patch.add("SequenceInsert", source, spare))


@downgrade(18, "OptionalGetElement", "OptionalHasElement")
def _optionals_only(patch: OpsetPatch) -> None:
    source, type_ = patch.node.input(0), patch.fact().type
    if source is not None and (type_ is None or isinstance(type_, OptionalType)):
        return
    if patch.node.op_type == "OptionalGetElement":
        patch.become("Identity", source)
    else:
        patch.become("Constant", value=np.array(source is not None))
