"""Adapters to an older opset, for operators whose form or meaning changed.

An attribute, input or output that a version merely added needs none.
"""

from __future__ import annotations

import math

import numpy as np

from graphkit.ir import Function
from graphkit.ops import as_attributes, standard_schema
from graphkit.passes.conversions.opset.adapters import (
    OLD_HAMMING_COEFFICIENTS,
    REDUCTIONS_BESIDES_SUM,
    SOFTMAXES,
    Adapter,
    ObstacleError,
    OpsetPatch,
    downgrade,
)
from graphkit.types import FLOAT32, INT64, STRING, Tensor, is_float

_INT64_MAX = 2**63 - 1
_UNCHANGED_BY_NO_AXES = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum")
_TAKE_NEGATIVE_AXES_FROM_11 = (
    "ArgMax", "ArgMin", "Compress", "Concat", "Flatten", "Gather", "ReduceSum", "Split", "Squeeze",
    "Unsqueeze", *REDUCTIONS_BESIDES_SUM, *SOFTMAXES,
)  # fmt: skip


@downgrade(8, "Max", "Mean", "Min", "Sum")
def _no_broadcasting(patch: OpsetPatch) -> None:
    shapes = {patch.fact(index).shape for index in range(len(patch.facts))}
    if len(patch.facts) > 1 and (len(shapes) > 1 or None in shapes):
        raise ObstacleError("its inputs would have to have one shape")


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


@downgrade(9, "Scan")
def _batched_scan(patch: OpsetPatch) -> None:
    raise ObstacleError("at opset 8 it scans a batch of sequences")


@downgrade(10, "AveragePool", "MaxPool")
@downgrade(18, "LpPool")
@downgrade(19, "AveragePool")
def _drop_unit_dilations(patch: OpsetPatch) -> None:
    if all(dilation == 1 for dilation in patch.attr("dilations", ())):
        patch.set(dilations=None)


@downgrade(10, "Dropout")
def _mask_of_numbers(patch: OpsetPatch) -> None:
    if len(patch.node.outputs) > 1 and patch.node.outputs[1] is not None:
        patch.follow("Cast", index=1, to=np.bool_)


@downgrade(9, "Upsample")
@downgrade(10, "TopK")
@downgrade(11, "Pad")
@downgrade(13, "Split")
def _inputs_to_attributes(patch: OpsetPatch) -> None:
    schema = patch.schema
    old = standard_schema(schema.domain, schema.name, schema.since_version - 1)
    assert old is not None
    for name, index in schema.became_inputs.items():
        array = patch.constant(index) if name in old.attributes else None
        if array is not None and (array.size or old.attributes[name].required):
            patch.set(**as_attributes(old, {name: array}))
    patch.rewire(patch.node.input(0))


@downgrade(10, "Slice")
def _unit_steps_only(patch: OpsetPatch) -> None:
    if any(step != 1 for step in patch.integers(4)):
        raise ObstacleError("it has steps other than 1")
    _inputs_to_attributes(patch)


@downgrade(11, *_TAKE_NEGATIVE_AXES_FROM_11)
def _count_axes_from_the_front(patch: OpsetPatch) -> None:
    axes = list(patch.attr("axes", ()))
    added = len(axes) if patch.node.op_type == "Unsqueeze" else 0
    if any(axis < 0 for axis in axes):
        patch.set(axes=[axis % (patch.rank() + added) for axis in axes])
    if patch.attr("axis", 0) < 0:
        patch.set(axis=patch.attr("axis") + patch.rank())


@downgrade(11, "Slice")
def _slice_axes_from_the_front(patch: OpsetPatch) -> None:
    axes = patch.integers(3)
    if any(axis < 0 for axis in axes):
        patch.set_input(3, np.array(axes, patch.dtype(3)) % patch.rank())


@downgrade(11, "Clip")
def _limits_to_attributes(patch: OpsetPatch) -> None:
    x, low, high = (patch.node.input(index) for index in range(3))
    limits = {"min": patch.fact(1).array, "max": patch.fact(2).array}
    known = {name: float(array.item()) for name, array in limits.items() if array is not None}
    # An attribute is a float32, which may not hold a double's limit.
    is_exact = all(float(np.float32(limit)) == limit for limit in known.values())
    if is_exact and len(known) == (low is not None) + (high is not None):
        patch.become("Clip", x, **known)
    elif high is None:
        patch.become("Max", x, low)
    else:
        patch.become("Min", x if low is None else patch.add("Max", x, low), high)


@downgrade(11, "Gemm")
def _state_zero_bias(patch: OpsetPatch) -> None:
    if patch.node.input(2) is None:
        patch.set_input(2, np.zeros(1, patch.dtype()))


@downgrade(11, "ScatterElements")
def _rename_scatter(patch: OpsetPatch) -> None:
    _count_axes_from_the_front(patch)
    patch.become("Scatter", *patch.node.inputs, **patch.node.attrs)


@downgrade(11, "TopK")
def _always_sorted(patch: OpsetPatch) -> None:
    patch.set(sorted=None)


@downgrade(11, "OneHot")
def _no_negative_indices(patch: OpsetPatch) -> None:
    indices, depth, values = patch.node.inputs
    known = patch.fact().array
    if known is None or (known < 0).any():
        # Opset 9 takes a negative index as out of range, where later ones count from the end.
        indices, count = (patch.add("Cast", value, to=np.int64) for value in (indices, depth))
        negative = patch.add("Cast", patch.add("Less", indices, np.int64(0)), to=np.int64)
        patch.rewire(patch.add("Add", indices, patch.add("Mul", negative, count)), depth, values)
    if patch.attr("axis") < -1:
        patch.set(axis=patch.attr("axis") + patch.rank() + 1)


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
    patch.become(
        "Dropout", patch.node.input(0), ratio=None if ratio is None else float(ratio.item())
    )


@downgrade(12, "Max", "Min")
def _integers_by_comparison(patch: OpsetPatch) -> None:
    dtype = patch.fact().dtype
    if dtype is None or is_float(dtype):
        return
    beats = "Greater" if patch.node.op_type == "Max" else "Less"
    best, *others = patch.node.inputs
    for other in others:
        best = patch.add("Where", patch.add(beats, other, best), other, best)
    patch.become("Identity", best)


@downgrade(12, "Pow")
def _exponent_like_base(patch: OpsetPatch) -> None:
    base, exponent = patch.fact(0).dtype, patch.fact(1).dtype
    if base is not None and exponent is not None and base != exponent and is_float(base):
        patch.set_input(1, patch.add("Cast", patch.node.input(1), to=base))


@downgrade(13, "ReduceSum", "Squeeze", "Unsqueeze")
@downgrade(18, *REDUCTIONS_BESIDES_SUM)
def _axes_to_attribute(patch: OpsetPatch) -> None:
    axes = [] if patch.fact(1).shape == (0,) else patch.integers(1)
    if patch.take("noop_with_empty_axes") and not axes:
        if patch.node.op_type not in _UNCHANGED_BY_NO_AXES:
            raise ObstacleError("it reduces over no axis")
        patch.become("Identity", patch.node.input(0))
        return
    patch.set(axes=axes or None)
    patch.set_input(1, None)


@downgrade(13, *SOFTMAXES)
def _softmax_over_the_last_axis(patch: OpsetPatch) -> None:
    axis = patch.attr("axis")
    if axis == -1 or axis == patch.rank() - 1:
        patch.set(axis=axis)
        return
    swap = list(range(patch.rank()))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    patch.rewire(patch.add("Transpose", patch.node.input(0), perm=swap))
    patch.set(axis=-1)
    patch.follow("Transpose", perm=swap)


@downgrade(13, "DequantizeLinear", "QuantizeLinear")
def _one_scale(patch: OpsetPatch) -> None:
    if patch.fact(1).shape not in ((), (1,)):
        raise ObstacleError("it has a scale for each channel")
    patch.set(axis=None)


@downgrade(14, "Reshape")
def _zeros_copy_sizes(patch: OpsetPatch) -> None:
    if not patch.take("allowzero"):
        return
    source, target = patch.fact().shape, patch.fact(1).elements
    if source is not None and all(map(_is_nonzero, source)):
        return
    if target is None or not all(
        _is_nonzero(dim) or (dim is not None and (source or ())[axis : axis + 1] == (dim,))
        for axis, dim in enumerate(target)
    ):
        raise ObstacleError(
            "it has allowzero=1 and its new shape may hold a 0. Fix the sizes with "
            "set_input_shapes, or unset allowzero if the node never sees an empty tensor"
        )


def _is_nonzero(dim: object) -> bool:
    return isinstance(dim, int) and dim != 0


@downgrade(15, "CastLike")
def _cast_to_known_type(patch: OpsetPatch) -> None:
    patch.become("Cast", patch.node.input(0), to=patch.dtype(1))


@downgrade(15, "Shape")
def _slice_the_shape(patch: OpsetPatch) -> None:
    start, end = patch.take("start"), patch.take("end", _INT64_MAX)
    if (start, end) != (0, _INT64_MAX):
        patch.follow("Slice", [start], [end])


@downgrade(17, "LayerNormalization")
def _spell_out_layer_norm(patch: OpsetPatch) -> None:
    if any(value is not None for value in patch.node.outputs[1:]):
        raise ObstacleError("its statistics are outputs")
    x, scale, bias = (patch.node.input(index) for index in range(3))
    axis, dtype = patch.attr("axis"), patch.dtype()
    axes = list(range(axis if axis < 0 else axis - patch.rank(), 0))
    is_narrow = dtype.itemsize < FLOAT32.itemsize
    if is_narrow:
        x = patch.add("Cast", x, to=FLOAT32)
    centred = patch.add("Sub", x, patch.add("ReduceMean", x, axes=axes))
    variance = patch.add("ReduceMean", patch.add("Mul", centred, centred), axes=axes)
    epsilon = np.array(patch.attr("epsilon"), FLOAT32 if is_narrow else dtype)
    normalized = patch.add("Div", centred, patch.add("Sqrt", patch.add("Add", variance, epsilon)))
    if is_narrow:
        normalized = patch.add("Cast", normalized, to=dtype)
    patch.set_outputs(patch.node.outputs[:1])
    if bias is None:
        patch.become("Mul", normalized, scale)
    else:
        patch.become("Add", patch.add("Mul", normalized, scale), bias)


def _lacks(name: str, *choices: str) -> Adapter:
    """The adapter for a version that only gave an attribute these new choices."""

    def refuse(patch: OpsetPatch) -> None:
        if patch.attr(name) in choices:
            raise ObstacleError(f"it has {name}={patch.attr(name)!r}")

    return refuse


downgrade(18, "ScatterElements", "ScatterND")(_lacks("reduction", "max", "min"))
downgrade(19, "Pad")(_lacks("mode", "wrap"))
downgrade(19, "Resize")(_lacks("coordinate_transformation_mode", "half_pixel_symmetric"))


@downgrade(29, "ScatterElements", "ScatterND")
def _no_newer_reductions(patch: OpsetPatch) -> None:
    if patch.attr("reduction") not in ("none", "add", "mul", "max", "min"):
        raise ObstacleError(f"it has reduction={patch.attr('reduction')!r}")


@downgrade(18, "Pad")
def _pad_every_axis(patch: OpsetPatch) -> None:
    if patch.node.input(3) is not None:
        pads = np.zeros((2, patch.rank()), np.int64)
        pads[:, patch.integers(3)] = np.reshape(patch.integers(1), (2, -1))
        patch.rewire(patch.node.input(0), pads.ravel(), patch.node.input(2))


@downgrade(18, "Split")
def _state_uneven_sizes(patch: OpsetPatch) -> None:
    count, axis, shape = patch.take("num_outputs"), patch.attr("axis"), patch.fact().shape
    if count is None:
        return
    size = None if shape is None else shape[axis]
    if isinstance(size, int):
        chunk = math.ceil(size / count)
        if size % count:
            patch.set_input(1, [chunk] * (count - 1) + [size - chunk * (count - 1)])
        return
    total = patch.add("Gather", patch.add("Shape", patch.node.input(0)), [axis])
    most = patch.add("Div", patch.add("Add", total, [count - 1]), [count])
    last = patch.add("Sub", total, patch.add("Mul", most, [count - 1]))
    patch.set_input(1, patch.add("Concat", *[most] * (count - 1), last, axis=0))


@downgrade(20, "DFT")
def _axis_to_attribute(patch: OpsetPatch) -> None:
    (axis,) = patch.integers(2) or [-2]
    patch.set(axis=axis if axis >= 0 else axis + patch.rank())
    patch.set_input(2, None)


@downgrade(21, "QuantizeLinear")
def _type_from_zero_point(patch: OpsetPatch) -> None:
    if patch.node.input(2) is not None:
        patch.set(output_dtype=None)


@downgrade(28, "Mod")
def _no_floored_floats(patch: OpsetPatch) -> None:
    if not patch.attr("fmod") and is_float(patch.dtype()):
        raise ObstacleError("it has fmod=0 on floating-point numbers")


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
