"""Guesses the inputs and attributes that an operator could have.

A guess need only be right often: the builder refuses a wrong one, and another is made.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import attrs
import numpy as np

from graphkit.errors import GraphError
from graphkit.ir import Outlet
from graphkit.ops import AttrKind, OpSchema, Trait, has_trait
from graphkit.testing._random.draft import Draft
from graphkit.types import Array, Dim, DType, Shape, TensorType, dtype_code, is_float

_ROUND_NUMBERS = (1.0, 0.0, 2.0, -1.0, 0.5, 3.0, -2.0, -0.5, 6.0)
_USUAL_TYPES = (np.float32, np.int64, np.bool_, np.uint8, np.int8, np.int32)
_CAST_TYPES = (np.float32, np.int64, np.int32, np.bool_, np.float16, np.float64, np.int8)
_LEAST_RANKS = {
    "DepthToSpace": 4, "GlobalAveragePool": 3, "GlobalLpPool": 3, "GlobalMaxPool": 3,
    "GridSample": 4, "InstanceNormalization": 3, "LRN": 4, "SpaceToDepth": 4, "Trilu": 2,
}  # fmt: skip
_BY_CHANNEL = ("BatchNormalization", "GroupNormalization", "InstanceNormalization")
_END = 2**63 - 1


@attrs.define
class Site:
    """A node that is about to be built, and the operands that it has so far."""

    draft: Draft
    schema: OpSchema
    inputs: dict[int, Any] = attrs.Factory(dict)
    """Outlets and literals, by position."""
    settings: dict[str, Any] = attrs.Factory(dict)
    """Attributes, and the inputs that do an attribute's job, by name."""

    def shape_of(self, index: int) -> Shape | None:
        """The shape of an input, if it is there."""
        given = self.inputs.get(index)
        if isinstance(given, Outlet):
            return given.shape
        return None if given is None else np.shape(given)

    @property
    def shape(self) -> Shape:
        """The shape of the first input."""
        return self.shape_of(0) or ()

    def size(self, axis: int) -> int:
        """A size of the first input, or 1 if it is open."""
        size = self.shape[axis] if -len(self.shape) <= axis < len(self.shape) else 1
        return size if isinstance(size, int) else 1

    def get(self, name: str, otherwise: Any = 0) -> Any:
        """A setting, or its default."""
        return self.settings.get(name, self.schema.defaults.get(name, otherwise))

    def role(self, index: int) -> str:
        """The name of the input at a position."""
        return self.schema.input_at(index).name.lower()

    def is_setting(self, index: int) -> bool:
        """Whether an input is a size, an axis or the like, rather than data."""
        is_keys = self.role(index) == "k" and self.schema.name not in ("TopK", "Trilu")
        return index > 0 and self.role(index) in _SETTINGS and not is_keys

    def build(self, outputs: int | None = None) -> list[Outlet]:
        """Add the node, with each setting where this version of the operator takes it."""
        schema, inputs, attributes = self.schema, dict(self.inputs), {}
        if reason := _why_not_portable(self):
            raise GraphError(f"Other runtimes refuse {schema.name} with {reason}.")
        for name, value in self.settings.items():
            if name in schema.attributes or name not in schema.positions:
                attributes[name] = value
            else:
                inputs[schema.positions[name]] = [value] if _is_listed(self, name) else value
        listed = [inputs.get(index) for index in range(max(inputs, default=-1) + 1)]
        made = self.draft.graph.op(
            schema.name, *listed, domain=schema.domain, outputs=outputs, **attributes
        )
        return [made] if isinstance(made, Outlet) else list(made)


def _why_not_portable(site: Site) -> str | None:
    """What graphkit lets pass, though the specification or the usual runtimes do not."""
    name, settings, data = site.schema.name, site.settings, site.inputs.get(0)
    if isinstance(data, Outlet) and data.shape is not None:
        if len(data.shape) < _LEAST_RANKS.get(name, 0):
            return "so few axes"
        if (
            name == "Mod"
            and not site.get("fmod")
            and data.dtype is not None
            and is_float(data.dtype)
        ):
            return "floats, unless fmod is 1"
    if "pads" in settings and site.get("auto_pad", "NOTSET") != "NOTSET":
        return "both pads and auto_pad"
    if name.endswith("Pool"):
        pairs = zip(site.get("pads", ()), [*site.get("kernel_shape", ())] * 2, strict=False)
        if any(pad >= size for pad, size in pairs):
            return "pads as large as its window"
    if name == "LRN" and min(site.get("alpha"), site.get("beta")) <= 0:
        return "a factor that is not positive"
    if "high" in site.schema.attributes and site.get("low") >= site.get("high"):
        return "an empty range"
    if name.startswith("RandomNormal"):
        return "a spread that is not positive" if site.get("scale") <= 0 else None
    return None


def _is_listed(site: Site, name: str) -> bool:
    return (site.schema.name, name) == ("TopK", "k") and np.ndim(site.settings[name]) == 0


# Settings


def can_guess(schema: OpSchema, name: str) -> bool:
    """Whether `setting` has values for an attribute."""
    kind = schema.attributes[name].kind
    return name in schema.choices or name in _SETTINGS or kind is AttrKind.FLOAT or name in _FLAGS


def setting(site: Site, name: str) -> Any:
    """A value for an attribute, or for an input that does an attribute's job."""
    draft, spec = site.draft, site.schema.attributes.get(name)
    if name in site.schema.choices:
        return draft.pick(list(site.schema.choices[name]))
    if name in _SETTINGS:
        return _SETTINGS[name](site)
    if name in _FLAGS:
        return draft.below(2)
    if spec is not None and spec.kind is AttrKind.FLOAT:
        return draft.pick(_ROUND_NUMBERS)
    if spec is not None and spec.default is not None:
        return spec.default
    raise GraphError(f"No value is known for {name!r} of {site.schema.name}.")


def _axis(site: Site) -> int:
    return site.draft.axis(max(len(site.shape), 1))


def _axes(site: Site) -> list[int]:
    draft, rank = site.draft, len(site.shape)
    if site.schema.name == "Squeeze":
        return [draft.pick([axis for axis in range(rank) if site.shape[axis] == 1] or [0])]
    if site.schema.name == "Unsqueeze":
        return [draft.axis(rank + 1)]
    if site.schema.name == "Slice":
        return _permutation(site)[: _sliced(site)]
    if site.schema.name in ("Pad", "Resize"):
        return list(range(rank))
    return sorted(_permutation(site)[:2]) if draft.one_in(3) else [_axis(site)]


def _permutation(site: Site) -> list[int]:
    axes = list(range(len(site.shape)))
    return [axes.pop(site.draft.below(len(axes))) for _ in site.shape]


def _sliced(site: Site) -> int:
    lists = (site.settings.get(name) for name in ("starts", "ends", "axes", "steps"))
    return next((int(np.size(each)) for each in lists if each is not None), 1)


def _spatial(*options: int) -> Callable[[Site], list[int]]:
    return lambda site: [site.draft.pick(options) for _ in site.shape[2:]]


def _pads(site: Site) -> list[int]:
    draft, rank = site.draft, len(site.shape)
    if site.schema.name != "Pad":
        return [0] * 2 * (rank - 2) if draft.one_in(3) else _spatial(0, 1)(site) * 2
    skipped = 2 if rank > 2 and not draft.one_in(8) else 0
    return [0 if axis < skipped else draft.below(2) for axis in [*range(rank)] * 2]


def _target(site: Site) -> list[int]:
    draft, shape = site.draft, site.shape
    if site.schema.name == "Expand":
        return [draft.pick([1, 2]) if dim == 1 else 1 for dim in (1, *shape)][draft.below(2) :]
    sizes = [site.size(axis) for axis in _permutation(site)]
    if draft.one_in(2) and math.prod(sizes) > 1 and all(isinstance(dim, int) for dim in shape):
        return sizes
    kept = shape[: draft.below(len(shape) + 1)]
    return [*(dim if isinstance(dim, int) and draft.one_in(2) else 0 for dim in kept), -1]


def _number(site: Site) -> Any:
    """A bound or a filling, which has the type of the data."""
    number, data = site.draft.pick(_ROUND_NUMBERS), site.inputs.get(0)
    dtype = data.dtype if isinstance(data, Outlet) else None
    return number if dtype is None or is_float(dtype) else math.ceil(number)


def _indices(site: Site) -> Any:
    draft, name = site.draft, site.schema.name
    size = site.size(0 if name.endswith("ND") else site.get("axis"))
    shape = [site.size(axis) for axis in range(len(site.shape))]
    if not name.endswith("Elements"):
        shape = [2, 1] if name.endswith("ND") else draft.pick([[], [1], [2], [2, 2]])
    return draft.generator.integers(-size if draft.graph.opset >= 11 else 0, size, shape)


def _parts(site: Site) -> list[int]:
    size = site.size(site.get("axis"))
    first = 1 + site.draft.below(max(size - 1, 1))
    return [first, size - first]


_SETTINGS: dict[str, Callable[[Site], Any]] = {
    "auto_pad": lambda site: site.draft.pick(["NOTSET", "NOTSET", "SAME_UPPER", "VALID"]),
    "axes": _axes,
    "axis": _axis,
    "blocksize": lambda site: 2,
    "constant_value": _number,
    "dilations": _spatial(1, 1, 1, 2),
    "end": _axis,
    "ends": lambda site: [site.draft.pick([_END, _END, 1, 2, -1]) for _ in range(_sliced(site))],
    "epsilon": lambda site: site.draft.pick([1e-5, 1e-3, 0.5]),
    "group": lambda site: site.draft.pick([1, site.size(1)]),
    "indices": _indices,
    "k": lambda site: site.draft.pick([1, 1, 2] if site.schema.name == "TopK" else [0, 1, -1]),
    "kernel_shape": _spatial(2, 2, 1, 3),
    "max": _number,
    "min": _number,
    "num_groups": lambda site: site.draft.pick([1, site.size(1)]),
    "pads": _pads,
    "perm": _permutation,
    "ratio": lambda site: 0.5,
    "repeats": lambda site: [site.draft.pick([1, 1, 2]) for _ in site.shape],
    "scales": lambda site: [1.0, 1.0, *map(float, _spatial(1, 2)(site))][: len(site.shape)],
    "shape": _target,
    "size": lambda site: 3,
    "split": _parts,
    "start": _axis,
    "starts": lambda site: [site.draft.pick([0, 0, 1, -1]) for _ in range(_sliced(site))],
    "steps": lambda site: [site.draft.pick([1, 1, 2]) for _ in range(_sliced(site))],
    "strides": _spatial(1, 1, 2),
    "to": lambda site: dtype_code(np.dtype(site.draft.pick(_CAST_TYPES))),
    "value": _number,
}
_FLAGS = frozenset([
    "allowzero", "ceil_mode", "count_include_pad", "exclusive", "keepdims", "largest", "reverse",
    "select_last_index", "transA", "transB", "upper",
])  # fmt: skip


# Tensors


def is_parameter(site: Site, index: int) -> bool:
    """Whether an input is a constant in any real model, and arbitrary values would not do."""
    return site.role(index).endswith(("labels", "target", "var", "zero_point"))


def dtype_at(site: Site, index: int, preferred: DType) -> DType:
    """The type of a new input: that of its peers, or else one that the operator takes."""
    formal = site.schema.input_at(index)
    for at, given in site.inputs.items():
        dtype: DType | None = getattr(given, "dtype", None)
        if dtype is not None and site.schema.input_at(at).variable == formal.variable != "":
            return dtype
    options = (preferred, *map(np.dtype, _USUAL_TYPES))
    return next((each for each in options if formal.accepts(TensorType(each).signature)), preferred)


def any_shape(draft: Draft, least_rank: int = 1, rank: int | None = None) -> Shape:
    """Small sizes. At times they are all equal, which lets a wrong axis pass inference."""
    rank = least_rank + draft.below(5 - least_rank) if rank is None else rank
    shape: list[Dim] = [draft.pick([2, 3, 4, 5, 1]) for _ in range(rank)]
    if draft.one_in(3):
        return (draft.pick([2, 3, 4]),) * rank
    if shape and draft.names and draft.one_in(3):
        shape[0] = draft.names[0]
    return tuple(shape)


def shape_at(site: Site, index: int) -> Shape:
    """A shape for a new input that suits the operands so far."""
    draft, schema, shape = site.draft, site.schema, site.shape
    others = [each for each in map(site.shape_of, site.inputs) if each is not None]
    if schema.name in ("Gemm", "MatMul", "MatMulInteger") and index < 2:
        return _factor_shape(site, index)
    if others and has_trait(schema, Trait.BROADCASTS):
        return _broadcasting(draft, max(others, key=len))
    if others and schema.input_at(index).variadic:
        return others[0]
    if index == 0:
        return _first_shape(site)
    if schema.name.startswith("Conv") and site.role(index) in ("w", "b"):
        return _filter_shape(site, index)
    if schema.name in _BY_CHANNEL:
        return (site.size(1),)
    if schema.name in ("LayerNormalization", "RMSNormalization"):
        return shape[site.get("axis") :]
    if schema.name == "Gemm":
        return _broadcasting(draft, ((site.shape_of(1) or (1, 1))[site.get("transB") - 1],))
    if site.role(index).endswith(("scale", "zero_point")):
        return ()
    return draft.pick([shape, shape, (), shape[-1:], any_shape(draft)])


def _first_shape(site: Site) -> Shape:
    schema, weights = site.schema, site.shape_of(1)
    if schema.name.startswith("Conv") and weights and len(weights) > 2:
        channels: Any = weights[0 if schema.name == "ConvTranspose" else 1]
        groups = 1 if schema.name == "ConvTranspose" else site.get("group", 1)
        return (2, channels * groups, *[5] * (len(weights) - 2))
    is_image = "kernel_shape" in schema.attributes
    return any_shape(site.draft, _LEAST_RANKS.get(schema.name, 3 if is_image else 1))


def _broadcasting(draft: Draft, shape: Shape) -> Shape:
    """A shape that broadcasts with another, and at times makes the result larger."""
    return draft.pick(
        [
            shape,
            (),
            (),
            shape[-1:],
            shape[-1:],
            (*shape[1:2], *[1] * (len(shape) - 2)),
            tuple(1 if draft.one_in(2) else dim for dim in shape[draft.below(len(shape) + 1) :]),
            tuple(2 if dim == 1 else draft.pick([1, dim]) for dim in shape),
            (1, *[1] * len(shape)),
            (2, *[1] * len(shape)),
        ]
    )


def _factor_shape(site: Site, index: int) -> Shape:
    draft, other = site.draft, site.shape_of(1 - index)
    is_gemm = site.schema.name == "Gemm"
    if not other:
        return any_shape(draft, rank=2 if is_gemm or draft.one_in(2) else None)
    flips = [bool(site.get(name)) for name in ("transA", "transB")]
    inner = other[-1 if len(other) == 1 or (index == 1) != flips[1 - index] else -2]
    outer = draft.pick([inner, 1, 2, 3])
    matrix = (inner, outer) if (index == 1) != flips[index] else (outer, inner)
    return matrix if is_gemm else draft.pick([matrix, matrix, (*other[:-2], *matrix), (inner,)])


def _filter_shape(site: Site, index: int) -> Shape:
    group, is_transposed = site.get("group", 1), site.schema.name == "ConvTranspose"
    if site.role(index) == "b":
        weights: Any = site.shape_of(1) or (1, 1)
        return (weights[1] * group if is_transposed else weights[0],)
    width, channels = 1 + site.draft.below(3), site.size(1)
    kernel = site.settings.get("kernel_shape") or _SETTINGS["kernel_shape"](site)
    return (*((channels, width) if is_transposed else (width * group, channels // group)), *kernel)


def contents(site: Site, index: int, dtype: DType, shape: Shape) -> Array:
    """Elements for a constant: random, or all one round number, as rules often ask."""
    draft, role = site.draft, site.role(index)
    data = draft.array(*(dim if isinstance(dim, int) else 1 for dim in shape))
    if draft.one_in(3) or (data.size == 1 and draft.one_in(2)) or site.schema.name == "Pow":
        data[...] = draft.pick(_ROUND_NUMBERS)
    elif not is_float(dtype):
        data[...] = np.round(3 * data)
    if role in ("labels", "target"):
        data[...] = 0
    if role.endswith("var") or (role.endswith("scale") and site.schema.name.endswith("Linear")):
        data = np.abs(data) + 0.5
    array = np.array(np.abs(data) if dtype.kind == "u" else data).astype(dtype)
    if site.schema.name in ("Div", "Mod"):
        array[array == 0] = 2
    return array
