"""Edits that make a model's shapes smaller and its numbers plainer, for `minimize` to try."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterator
from typing import TypeAlias

import attrs
import numpy as np

from graphkit.edit.patch import Patch
from graphkit.edit.values import all_values, declare_shape, stated_shape
from graphkit.ir import Outlet
from graphkit.ir.doors import editing, looking, unchecked
from graphkit.model import Model
from graphkit.passes.conversions import whole_model
from graphkit.types import Array, Shape, Tensor, is_float, is_integer

Edit: TypeAlias = Callable[[Model], bool]
"""Changes a model, or gives False."""
Attempt: TypeAlias = Callable[[Edit], bool]
"""Makes an edit to the best model so far, and says whether the result is the new best."""

_SIZE_ATTRIBUTES = ("group", "hidden_size", "num_groups", "split")
_MOST_EDITED_SINGLY = 16
_MOST_SLICED_SINGLY = 8
"""With more tensors than this, the axes that must agree are too many to shrink one at a time."""


def shrink_shapes(best: Callable[[], Model], attempt: Attempt, fixed: Container[str]) -> None:
    """Halve sizes for as long as that is accepted. The inputs named in `fixed` keep theirs."""
    while any(attempt(each) for each in _shrinkings(best(), fixed)):
        pass


def simplify_values(best: Callable[[], Model], attempt: Attempt) -> None:
    """Make each stored tensor uniform or round, largest first, and then its single elements."""
    stored = [(place, _stored(value)) for place, value in enumerate(all_values(best()))]
    sizes = {place: array.size for place, array in stored if array is not None}
    for place in sorted(sizes, key=lambda place: -sizes[place]):
        for part in (..., *range(sizes[place] if 1 < sizes[place] <= _MOST_EDITED_SINGLY else 0)):
            value = all_values(best())[place]
            if (array := _stored(value)) is not None and not _is_structural(value):
                any(attempt(_storing(place, each)) for each in _plainer(array, part))


def _stored(value: Outlet) -> Array | None:
    tensor = value.initializer or value.tensor
    return tensor.numpy() if isinstance(tensor, Tensor) else None


def _store(value: Outlet, array: Array) -> None:
    if value.producer is None:
        unchecked.set_initializer(value, Tensor.copy_of(array))
    else:
        Patch(value.producer).become("Constant", value=array)
    if editing.stated_type(value) is not None:
        declare_shape(value, array.shape)


def _is_structural(value: Outlet) -> bool:
    return any(
        node.schema is not None and index in node.schema.structural_inputs
        for node, index in looking.uses(value)
    )


def _is_size_list(value: Outlet) -> bool:
    return value.dtype is not None and is_integer(value.dtype) and _is_structural(value)


# Shapes


def _sources(model: Model) -> dict[int, Shape]:
    """The shapes of the inputs and stored tensors, by their places among the values."""
    inputs = set(model.graph.inputs)
    return {
        place: value.shape
        for place, value in enumerate(all_values(model))
        if value.shape and (value in inputs or _stored(value) is not None)
        if not _is_size_list(value)
    }


def _shrinkings(model: Model, fixed: Container[str]) -> Iterator[Edit]:
    sources, values = _sources(model), all_values(model)
    fed = [value for value in model.graph.inputs if value.name in fixed]
    kept = {dim for value in fed for dim in value.shape or ()}
    sizes = {dim for shape in sources.values() for dim in shape if isinstance(dim, int)}
    lists = (_stored(value) for value in values if _is_size_list(value))
    factors = {int(n) for each in lists if each is not None for n in each.flat if n > 1}
    factors = {n for n in factors if any(size % n == 0 for size in sizes)}
    for old in sorted(sizes | factors, reverse=True):
        has_multiples = any(size > old > 0 and size % old == 0 for size in sizes)
        for new, from_end in _smaller(old):
            yield _Shrinking(old, new, from_end, fixed)
            if has_multiples:
                yield _Shrinking(old, new, from_end, fixed, with_multiples=True, kept=kept)
    for place, shape in sources.items() if len(sources) <= _MOST_SLICED_SINGLY else ():
        for axis, dim in enumerate(shape):
            for new, from_end in _smaller(dim) if isinstance(dim, int) else ():
                yield _Shrinking(int(dim or 0), new, from_end, fixed, only=(place, axis))


def _smaller(size: int) -> list[tuple[int, bool]]:
    """New sizes, each with whether to keep the last elements. One half holds those that matter."""
    half = (size + 1) // 2
    tries = [
        (1, False),
        (2, False),
        (half, False),
        (half, True),
        (size - 1, False),
        (size - 1, True),
    ]
    # Going down one at a time pays only near the end.
    return [each for each in dict.fromkeys(tries[: 6 if size < 8 else 4]) if 0 < each[0] < size]


@attrs.frozen
class _Shrinking:
    """Cuts the axes of one size, and changes that size where nodes have it written in."""

    old: int
    new: int
    from_end: bool
    fixed: Container[str]
    with_multiples: bool = False
    """Whether to scale the sizes that it divides too, as when heads make up a width."""
    kept: Container[object] = ()
    """The multiples to leave as they are."""
    only: tuple[int, int] | None = None
    """The one value and axis to cut."""

    def _size(self, size: int | str | None) -> int | str | None:
        if isinstance(size, int) and size > 0 and size % self.old == 0 and size not in self.kept:
            return size // self.old * self.new if size == self.old or self.with_multiples else size
        return size

    def __call__(self, model: Model) -> bool:
        faulty, values, sources = whole_model.settle(model), all_values(model), _sources(model)
        shapes = {
            values[place]: tuple(
                self._size(dim) if self.only in (None, (place, axis)) else dim
                for axis, dim in enumerate(shape)
            )
            for place, shape in sources.items()
        }
        shapes = {value: shape for value, shape in shapes.items() if shape != value.shape}
        if not shapes or any(value.is_input and value.name in self.fixed for value in shapes):
            return False
        with editing.attempt(*whole_model.roots(model)):
            for value in values:
                if value in shapes:
                    self._cut(value, shapes[value])
                elif self.only is None and _is_size_list(value) and _stored(value) is not None:
                    self._rewrite_sizes(value)
                elif value not in model.graph.inputs and _stored(value) is None:
                    self._forget_shape(value)
            for node in model.all_nodes() if self.only is None else ():
                for name in set(_SIZE_ATTRIBUTES).intersection(node.attrs):
                    node.attrs[name] = self._sizes(np.array(node.attrs[name])).tolist()
        return whole_model.first_new_fault(model, faulty) is None

    def _cut(self, value: Outlet, shape: Shape) -> None:
        array = _stored(value)
        if array is None:
            declare_shape(value, shape)
            return
        sizes = [int(dim or 0) for dim in shape]
        _store(value, array[tuple(slice(-n, None) if self.from_end else slice(n) for n in sizes)])

    def _sizes(self, array: Array) -> Array:
        return np.array([self._size(int(n)) for n in array.flat], array.dtype).reshape(array.shape)

    def _rewrite_sizes(self, value: Outlet) -> None:
        array = _stored(value)
        is_axes = any(
            node.schema is not None and node.schema.input_at(index).name in ("axes", "axis")
            for node, index in looking.uses(value)
        )
        if array is not None and not is_axes:
            _store(value, self._sizes(array))

    def _forget_shape(self, value: Outlet) -> None:
        shape = stated_shape(value)
        if shape and value.producer is not None and looking.inferred_type(value) is not None:
            unchecked.set_declared(value, None)
        elif shape:
            declare_shape(value, tuple(map(self._size, shape)))


# Values


def _plainer(array: Array, part: object) -> Iterator[Array]:
    """Ever less plain forms of an array or of one element, up to the form that it has."""
    if not (is_float(array.dtype) or is_integer(array.dtype)) or not array.size:
        return
    flat = array.ravel()
    old = flat[part]  # type: ignore[call-overload]
    forms = [0, 1, *([-1] if array.dtype.kind != "u" else [])]
    if is_float(array.dtype):
        forms += [np.round(old.astype(np.float64), digits) for digits in range(4)]
    for form in forms:
        plainer = flat.copy()
        plainer[part] = form  # type: ignore[call-overload]
        if plainer.tobytes() == flat.tobytes():
            return
        yield plainer.reshape(array.shape)


def _storing(place: int, array: Array) -> Edit:
    def store(model: Model) -> bool:
        with model.edit():
            _store(all_values(model)[place], array)
        return True

    return store
