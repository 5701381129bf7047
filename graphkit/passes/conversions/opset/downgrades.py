"""Adapters to an older opset, for operators whose form or meaning changed.

An attribute, input or output that a version merely added needs none.
"""

from __future__ import annotations

import numpy as np

from graphkit.ir import Function
from graphkit.ops import as_attributes, input_named, standard_schema
from graphkit.passes.conversions.opset.adapters import (
    OLD_HAMMING_COEFFICIENTS,
    REDUCTIONS_BESIDES_SUM,
    SOFTMAXES,
    Adapter,
    ObstacleError,
    OpsetPatch,
    downgrade,
    is_read,
)
from graphkit.types import FLOAT32, INT64, STRING, Tensor, is_float

_UNCHANGED_BY_NO_AXES = (
    "ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "Unsqueeze",
)  # fmt: skip
_TAKE_NEGATIVE_AXES_FROM_11 = (
    "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "ReduceSum", "Split", "Squeeze",
    "Unsqueeze", *REDUCTIONS_BESIDES_SUM, *SOFTMAXES,
)  # fmt: skip


@downgrade(9, "Constant")
def _floats_only(patch: OpsetPatch) -> None:
    tensor = patch.node.attrs.stored["value"]
    if not isinstance(tensor, Tensor) or is_float(tensor.dtype):
        return
    if not isinstance(patch.graph, Function):
        patch.fold([tensor])
    elif np.array_equal(tensor.numpy().astype(np.float64).astype(tensor.dtype), tensor.numpy()):
        patch.set(value=tensor.numpy().astype(np.float64))
        patch.follow("Cast", to=tensor.dtype)
    else:
        raise ObstacleError("it holds integers that a double cannot")


@downgrade(10, "Dropout")
def _mask_of_numbers(patch: OpsetPatch) -> None:
    if len(patch.node.outputs) > 1 and patch.node.outputs[1] is not None:
        patch.follow("Cast", index=1, to=np.bool_)


@downgrade(9, "Upsample")
@downgrade(10, "TopK")
def inputs_to_attributes(patch: OpsetPatch) -> None:
    """The adapter for inputs that were attributes in the version before."""
    schema = patch.schema
    old = standard_schema(schema.domain, schema.name, schema.since_version - 1)
    assert old is not None
    for name, index in schema.became_inputs.items():
        array = patch.constant(index) if name in old.attributes else None
        if array is not None and (array.size or old.attributes[name].required):
            patch.set(**as_attributes(old, {name: array}))
    patch.rewire(patch.node.input(0))


@downgrade(11, *_TAKE_NEGATIVE_AXES_FROM_11)
def count_axes_from_the_front(patch: OpsetPatch) -> None:
    """The adapter for `axis` and `axes`, which could not be negative before."""
    axes = list(patch.attr("axes", ()))
    added = len(axes) if patch.node.op_type == "Unsqueeze" else 0
    if any(axis < 0 for axis in axes):
        patch.set(axes=[axis % (patch.rank() + added) for axis in axes])
    if patch.attr("axis", 0) < 0:
        patch.set(axis=patch.attr("axis") + patch.rank())


@downgrade(11, "Gemm")
def _state_zero_bias(patch: OpsetPatch) -> None:
    if patch.node.input(2) is None:
        patch.set_input(2, np.zeros(1, patch.dtype()))


@downgrade(12, "Constant")
def _value_as_tensor(patch: OpsetPatch) -> None:
    for kind, dtype in (("float", FLOAT32), ("int", INT64), ("string", STRING)):
        for name in (f"value_{kind}", f"value_{kind}s"):
            if name in patch.node.attrs:
                patch.set(value=np.array(patch.take(name), dtype))


@downgrade(12, "Dropout")
def _ratio_to_attribute(patch: OpsetPatch) -> None:
    if any(patch.integers(2)):
        raise ObstacleError("it is in training mode")
    ratio = patch.fact(1).array
    if any(map(is_read, patch.node.outputs[1:])):
        # Outside training the mask keeps everything, where before it was left undefined.
        patch.spell(lambda x, *_: (x, x.graph.constant(True).expand(x.shape_of())))
    else:
        kept = None if ratio is None else float(ratio.item())
        patch.become("Dropout", patch.node.input(0), ratio=kept)


@downgrade(13, "ReduceSum", "Squeeze", "Unsqueeze")
@downgrade(18, *REDUCTIONS_BESIDES_SUM)
def _axes_to_attribute(patch: OpsetPatch) -> None:
    axes = [] if patch.fact(1).shape == (0,) else patch.integers(1)
    op_type, x = patch.node.op_type, patch.node.input(0)
    if axes or not (patch.take("noop_with_empty_axes") or op_type == "Unsqueeze"):
        patch.set(axes=axes or None, noop_with_empty_axes=None)
        patch.set_input(1, None)
    elif op_type in _UNCHANGED_BY_NO_AXES:
        patch.become("Identity", x)
    else:
        patch.spell(lambda x, *_: x.graph.op(op_type, x.unsqueeze(0), axes=[0], keepdims=0))


@downgrade(14, "GRU", "LSTM", "RNN")
def _time_first(patch: OpsetPatch) -> None:
    if not patch.take("layout"):
        return
    swap = [1, 0, 2]
    for name in ("x", "initial_h", "initial_c"):
        if (value := input_named(patch.node, name)) is not None:
            patch.set_input(patch.schema.positions[name], patch.add("Transpose", value, perm=swap))
    for index, value in enumerate(patch.node.outputs):
        if value is not None:
            patch.follow("Transpose", index=index, perm=swap if index else [2, 0, 1, 3])


@downgrade(15, "CastLike")
def _cast_to_known_type(patch: OpsetPatch) -> None:
    patch.become("Cast", patch.node.input(0), to=patch.dtype(1))


@downgrade(19, "Cast", "CastLike", "QuantizeLinear")
def _drop_saturation(patch: OpsetPatch) -> None:
    """It concerns only 8-bit floats, which inference refuses from here on."""
    patch.set(saturate=None)


@downgrade(24, "Cast", "CastLike")
def _drop_rounding(patch: OpsetPatch) -> None:
    """It concerns only float8e8m0, which inference refuses from here on."""
    patch.set(round_mode=None)


def _lacks(name: str, *choices: str) -> Adapter:
    """The adapter for a version that only gave an attribute these new choices."""

    def refuse(patch: OpsetPatch) -> None:
        if patch.attr(name) in choices:
            raise ObstacleError(f"it has {name}={patch.attr(name)!r}")

    return refuse


downgrade(18, "ScatterElements", "ScatterND")(_lacks("reduction", "max", "min"))
downgrade(19, "Resize")(_lacks("coordinate_transformation_mode", "half_pixel_symmetric"))


@downgrade(29, "ScatterElements", "ScatterND")
def _no_newer_reductions(patch: OpsetPatch) -> None:
    if patch.attr("reduction") not in ("none", "add", "mul", "max", "min"):
        raise ObstacleError(f"it has reduction={patch.attr('reduction')!r}")


@downgrade(20, "DFT")
def _axis_to_attribute(patch: OpsetPatch) -> None:
    (axis,) = patch.integers(2) or [-2]
    patch.set(axis=axis if axis >= 0 else axis + patch.rank())
    patch.set_input(2, None)


@downgrade(29, "Gemm")
def _matrices_only(patch: OpsetPatch) -> None:
    if patch.rank() != 2:
        raise ObstacleError("its first input is not a matrix")


@downgrade(29, "HammingWindow")
def _old_coefficients_only(patch: OpsetPatch) -> None:
    for name, old in OLD_HAMMING_COEFFICIENTS.items():
        if abs(patch.attr(name) - old) > 1e-7:
            raise ObstacleError("its coefficients are not 25/46 and 21/46")
    patch.set(alpha=None, beta=None)
