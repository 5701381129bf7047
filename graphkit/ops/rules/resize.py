"""Rules for Resize and Upsample."""

from __future__ import annotations

from collections.abc import Sequence

from graphkit.errors import GraphError
from graphkit.ops.rules.dims import product, show
from graphkit.ops.rules.operands import check_choice, numbers, sizes_at, tensor_at
from graphkit.ops.rules.table import Call, Inferred, rule
from graphkit.ops.windows import RESIZE_TRANSFORMS, resize_axes, resize_to_sizes, scaled_size
from graphkit.types import Dim, Shape, TensorType

_CHOICES = {
    "mode": ("nearest", "linear", "cubic"),
    "nearest_mode": ("round_prefer_floor", "round_prefer_ceil", "floor", "ceil"),
    "keep_aspect_ratio_policy": ("stretch", "not_larger", "not_smaller"),
    "coordinate_transformation_mode": RESIZE_TRANSFORMS,
}


@rule("Resize", "Upsample")
def _resize(call: Call) -> Inferred:
    data = tensor_at(call, 0)
    if call.schema.name == "Resize":
        for name, choices in _CHOICES.items():
            check_choice(call, name, choices)
    if data.shape is None:
        return data
    try:
        axes = resize_axes(call.attrs.get("axes"), len(data.shape))
        resized = _resized(call, tuple(data.shape[axis] for axis in axes))
    except ValueError as error:
        raise GraphError(f"{error}; the input has shape {show(data.shape)}.") from None
    new = dict(zip(axes, resized, strict=True))
    return TensorType(data.dtype, tuple(new.get(axis, dim) for axis, dim in enumerate(data.shape)))


def _resized(call: Call, old: Shape) -> Shape:
    """The new sizes of the axes that are resized."""
    if "height_scale" in call.attrs:
        return _scaled(old, (1.0, 1.0, call.attrs["height_scale"], call.attrs["width_scale"]))
    if "scales" in call.attrs:
        return _scaled(old, call.attrs["scales"])
    scales_at = 2 if call.schema.since_version >= 11 else 1
    scale_count, size_count = _count(call, scales_at), _count(call, 3)
    if (scale_count and size_count) or scale_count == size_count == 0:
        raise ValueError("it needs either scales or sizes, and not both")
    if size_count or scale_count == 0:
        return _sized(old, sizes_at(call, 3, "sizes"), call)
    if scale_count:
        _check_count("scales", scale_count, old)
    scales = call.input(scales_at)
    array = scales.array if scales else None
    return (None,) * len(old) if array is None else _scaled(old, array.ravel().tolist())


def _count(call: Call, index: int) -> int | None:
    """How many elements an input has. Exporters omit one by passing an empty tensor."""
    fact = call.input(index)
    if fact is None:
        return 0
    count = None if fact.shape is None else product(fact.shape)
    return count if isinstance(count, int) else None


def _scaled(old: Shape, scales: Sequence[float]) -> Shape:
    _check_count("scales", len(scales), old)
    return tuple(_scaled_dim(dim, scale) for dim, scale in zip(old, scales, strict=True))


def _scaled_dim(dim: Dim, scale: float) -> Dim:
    if isinstance(dim, int):
        return scaled_size(dim, scale)
    scaled_size(1, scale)  # Refuses a bad scale.
    return dim if scale == 1 else None


def _sized(old: Shape, sizes: Shape | None, call: Call) -> Shape:
    if sizes is None:
        return (None,) * len(old)
    _check_count("sizes", len(sizes), old)
    policy = call.attrs.get("keep_aspect_ratio_policy", "stretch")
    known_old, known_sizes = numbers(old), numbers(sizes)
    if known_old is not None and known_sizes is not None:
        return resize_to_sizes(known_old, known_sizes, policy)[0]
    return sizes if policy == "stretch" else (None,) * len(old)


def _check_count(name: str, count: int, old: Shape) -> None:
    if count != len(old):
        raise ValueError(f"{name} has {count} values for {len(old)} axes")
