"""Adapters to an older opset, for operators whose form or meaning changed.

An attribute, input or output that a version merely added needs none.
"""

from __future__ import annotations

import math

import numpy as np

from graphkit.ir.changes import edits
from graphkit.passes.conversions.opset.adapters import (
    OLD_HAMMING_COEFFICIENTS,
    REDUCTIONS_BESIDES_SUM,
    SOFTMAXES,
    ObstacleError,
    Site,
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
def _no_broadcasting(site: Site) -> None:
    shapes = {site.fact(index).shape for index in range(len(site.facts))}
    if len(site.facts) > 1 and (len(shapes) > 1 or None in shapes):
        raise ObstacleError("its inputs would have to have one shape")


@downgrade(9, "Constant")
def _floats_only(site: Site) -> None:
    tensor = site.node.attrs.stored["value"]
    if not isinstance(tensor, Tensor) or is_float(tensor.dtype):
        return
    if site.node.graph._accepts_initializers:
        edits.fold(site.node, [tensor])
    elif np.array_equal(tensor.numpy().astype(np.float64).astype(tensor.dtype), tensor.numpy()):
        site.set(value=tensor.numpy().astype(np.float64))
        site.follow("Cast", to=tensor.dtype)
    else:
        raise ObstacleError("it holds integers that a double cannot")


@downgrade(9, "Scan")
def _batched_scan(site: Site) -> None:
    raise ObstacleError("at opset 8 it scans a batch of sequences")


@downgrade(10, "AveragePool", "MaxPool")
@downgrade(18, "LpPool")
@downgrade(19, "AveragePool")
def _drop_unit_dilations(site: Site) -> None:
    if all(dilation == 1 for dilation in site.attr("dilations", ())):
        site.set(dilations=None)


@downgrade(10, "Dropout")
def _mask_of_numbers(site: Site) -> None:
    if len(site.node.outputs) > 1 and site.node.outputs[1] is not None:
        site.follow("Cast", index=1, to=np.bool_)


@downgrade(10, "Slice")
def _bounds_to_attributes(site: Site) -> None:
    starts, ends, axes, steps = (site.integers(index) for index in range(1, 5))
    if any(step != 1 for step in steps):
        raise ObstacleError("it has steps other than 1")
    site.become("Slice", site.node.input(0), starts=starts, ends=ends, axes=axes or None)


@downgrade(10, "TopK")
def _count_to_attribute(site: Site) -> None:
    site.set(k=site.integers(1)[0])
    site.set_input(1, None)


@downgrade(11, *_TAKE_NEGATIVE_AXES_FROM_11)
def _count_axes_from_the_front(site: Site) -> None:
    axes = list(site.attr("axes", ()))
    added = len(axes) if site.node.op_type == "Unsqueeze" else 0
    if any(axis < 0 for axis in axes):
        site.set(axes=[axis % (site.rank() + added) for axis in axes])
    if site.attr("axis", 0) < 0:
        site.set(axis=site.attr("axis") + site.rank())


@downgrade(11, "Slice")
def _slice_axes_from_the_front(site: Site) -> None:
    axes = site.integers(3)
    if any(axis < 0 for axis in axes):
        site.set_input(3, np.array(axes, site.dtype(3)) % site.rank())


@downgrade(11, "Clip")
def _limits_to_attributes(site: Site) -> None:
    x, low, high = (site.node.input(index) for index in range(3))
    limits = {"min": site.fact(1).array, "max": site.fact(2).array}
    known = {name: float(array.item()) for name, array in limits.items() if array is not None}
    # An attribute is a float32, which may not hold a double's limit.
    is_exact = all(float(np.float32(limit)) == limit for limit in known.values())
    if is_exact and len(known) == (low is not None) + (high is not None):
        site.become("Clip", x, **known)
    elif high is None:
        site.become("Max", x, low)
    else:
        site.become("Min", x if low is None else site.add("Max", x, low), high)


@downgrade(11, "Gemm")
def _state_zero_bias(site: Site) -> None:
    if site.node.input(2) is None:
        site.set_input(2, np.zeros(1, site.dtype()))


@downgrade(11, "Pad")
def _pads_to_attributes(site: Site) -> None:
    value = site.constant(2)
    site.set(pads=site.integers(1), value=None if value is None else float(value.item()))
    site.rewire(site.node.input(0))


@downgrade(11, "ScatterElements")
def _rename_scatter(site: Site) -> None:
    _count_axes_from_the_front(site)
    site.become("Scatter", *site.node.inputs, **site.node.attrs)


@downgrade(11, "TopK")
def _always_sorted(site: Site) -> None:
    site.set(sorted=None)


@downgrade(11, "OneHot")
def _no_negative_indices(site: Site) -> None:
    indices, depth, values = site.node.inputs
    known = site.fact().array
    if known is None or (known < 0).any():
        # Opset 9 takes a negative index as out of range, where later ones count from the end.
        indices, count = (site.add("Cast", value, to=np.int64) for value in (indices, depth))
        negative = site.add("Cast", site.add("Less", indices, np.int64(0)), to=np.int64)
        site.rewire(site.add("Add", indices, site.add("Mul", negative, count)), depth, values)
    if site.attr("axis") < -1:
        site.set(axis=site.attr("axis") + site.rank() + 1)


@downgrade(12, "Constant")
def _value_as_tensor(site: Site) -> None:
    for kind, dtype in (("float", FLOAT32), ("int", INT64), ("string", STRING)):
        for name in (f"value_{kind}", f"value_{kind}s"):
            if name in site.node.attrs:
                site.set(value=np.array(site.take(name), dtype))


@downgrade(12, "Dropout")
def _ratio_to_attribute(site: Site) -> None:
    if any(site.integers(2)):
        raise ObstacleError("it is in training mode")
    ratio = site.fact(1).array
    site.become("Dropout", site.node.input(0), ratio=None if ratio is None else float(ratio.item()))


@downgrade(12, "Max", "Min")
def _integers_by_comparison(site: Site) -> None:
    dtype = site.fact().dtype
    if dtype is None or is_float(dtype):
        return
    beats = "Greater" if site.node.op_type == "Max" else "Less"
    best, *others = site.node.inputs
    for other in others:
        best = site.add("Where", site.add(beats, other, best), other, best)
    site.become("Identity", best)


@downgrade(12, "Pow")
def _exponent_like_base(site: Site) -> None:
    base, exponent = site.fact(0).dtype, site.fact(1).dtype
    if base is not None and exponent is not None and base != exponent and is_float(base):
        site.set_input(1, site.add("Cast", site.node.input(1), to=base))


@downgrade(13, "ReduceSum", "Squeeze", "Unsqueeze")
@downgrade(18, *REDUCTIONS_BESIDES_SUM)
def _axes_to_attribute(site: Site) -> None:
    axes = [] if site.fact(1).shape == (0,) else site.integers(1)
    if site.take("noop_with_empty_axes") and not axes:
        if site.node.op_type not in _UNCHANGED_BY_NO_AXES:
            raise ObstacleError("it reduces over no axis")
        site.become("Identity", site.node.input(0))
        return
    site.set(axes=axes or None)
    site.set_input(1, None)


@downgrade(13, "Split")
def _sizes_to_attribute(site: Site) -> None:
    site.set(split=site.integers(1) or None)
    site.set_input(1, None)


@downgrade(13, *SOFTMAXES)
def _softmax_over_the_last_axis(site: Site) -> None:
    axis = site.attr("axis")
    if axis == -1 or axis == site.rank() - 1:
        site.set(axis=axis)
        return
    swap = list(range(site.rank()))
    swap[axis], swap[-1] = swap[-1], swap[axis]
    site.rewire(site.add("Transpose", site.node.input(0), perm=swap))
    site.set(axis=-1)
    site.follow("Transpose", perm=swap)


@downgrade(13, "DequantizeLinear", "QuantizeLinear")
def _one_scale(site: Site) -> None:
    if site.fact(1).shape not in ((), (1,)):
        raise ObstacleError("it has a scale for each channel")
    site.set(axis=None)


@downgrade(14, "Reshape")
def _zeros_copy_sizes(site: Site) -> None:
    if not site.take("allowzero"):
        return
    source, target = site.fact().shape, site.fact(1).elements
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
def _cast_to_known_type(site: Site) -> None:
    site.become("Cast", site.node.input(0), to=site.dtype(1))


@downgrade(15, "Shape")
def _slice_the_shape(site: Site) -> None:
    start, end = site.take("start"), site.take("end", _INT64_MAX)
    if (start, end) != (0, _INT64_MAX):
        site.follow("Slice", [start], [end])


@downgrade(17, "LayerNormalization")
def _spell_out_layer_norm(site: Site) -> None:
    if any(value is not None for value in site.node.outputs[1:]):
        raise ObstacleError("its statistics are outputs")
    x, scale, bias = (site.node.input(index) for index in range(3))
    axis, dtype = site.attr("axis"), site.dtype()
    axes = list(range(axis if axis < 0 else axis - site.rank(), 0))
    is_narrow = dtype.itemsize < FLOAT32.itemsize
    if is_narrow:
        x = site.add("Cast", x, to=FLOAT32)
    centred = site.add("Sub", x, site.add("ReduceMean", x, axes=axes))
    variance = site.add("ReduceMean", site.add("Mul", centred, centred), axes=axes)
    epsilon = np.array(site.attr("epsilon"), FLOAT32 if is_narrow else dtype)
    normalized = site.add("Div", centred, site.add("Sqrt", site.add("Add", variance, epsilon)))
    if is_narrow:
        normalized = site.add("Cast", normalized, to=dtype)
    site.set_outputs(site.node.outputs[:1])
    if bias is None:
        site.become("Mul", normalized, scale)
    else:
        site.become("Add", site.add("Mul", normalized, scale), bias)


@downgrade(18, "ScatterElements", "ScatterND")
def _no_extreme_reductions(site: Site) -> None:
    if site.attr("reduction") in ("max", "min"):
        raise ObstacleError(f"it has reduction={site.attr('reduction')!r}")


@downgrade(29, "ScatterElements", "ScatterND")
def _no_newer_reductions(site: Site) -> None:
    if site.attr("reduction") not in ("none", "add", "mul", "max", "min"):
        raise ObstacleError(f"it has reduction={site.attr('reduction')!r}")


@downgrade(18, "Pad")
def _pad_every_axis(site: Site) -> None:
    if site.node.input(3) is not None:
        pads = np.zeros((2, site.rank()), np.int64)
        pads[:, site.integers(3)] = np.reshape(site.integers(1), (2, -1))
        site.rewire(site.node.input(0), pads.ravel(), site.node.input(2))


@downgrade(18, "Split")
def _state_uneven_sizes(site: Site) -> None:
    count, axis, shape = site.take("num_outputs"), site.attr("axis"), site.fact().shape
    if count is None:
        return
    size = None if shape is None else shape[axis]
    if isinstance(size, int):
        chunk = math.ceil(size / count)
        if size % count:
            site.set_input(1, [chunk] * (count - 1) + [size - chunk * (count - 1)])
        return
    total = site.add("Gather", site.add("Shape", site.node.input(0)), [axis])
    most = site.add("Div", site.add("Add", total, [count - 1]), [count])
    last = site.add("Sub", total, site.add("Mul", most, [count - 1]))
    site.set_input(1, site.add("Concat", *[most] * (count - 1), last, axis=0))


@downgrade(19, "Pad")
def _no_wrapping(site: Site) -> None:
    if site.attr("mode") == "wrap":
        raise ObstacleError("it has mode='wrap'")


@downgrade(20, "DFT")
def _axis_to_attribute(site: Site) -> None:
    (axis,) = site.integers(2) or [-2]
    site.set(axis=axis if axis >= 0 else axis + site.rank())
    site.set_input(2, None)


@downgrade(21, "QuantizeLinear")
def _type_from_zero_point(site: Site) -> None:
    if site.node.input(2) is not None:
        site.set(output_dtype=None)


@downgrade(28, "Mod")
def _no_floored_floats(site: Site) -> None:
    if not site.attr("fmod") and is_float(site.dtype()):
        raise ObstacleError("it has fmod=0 on floating-point numbers")


@downgrade(29, "Gemm")
def _matrices_only(site: Site) -> None:
    if site.rank() != 2:
        raise ObstacleError("its first input is not a matrix")


@downgrade(29, "HammingWindow")
def _old_coefficients_only(site: Site) -> None:
    for name, old in OLD_HAMMING_COEFFICIENTS.items():
        if abs(site.attr(name) - old) > 1e-7:
            raise ObstacleError("its coefficients are not 25/46 and 21/46")
    site.set(alpha=None, beta=None)
