"""Repairs the nodes whose indices point into the batch axis, as in `x[arange(n), at]`."""

from __future__ import annotations

import attrs
import numpy as np

from graphkit.ir import Node, Outlet
from graphkit.ops import Trait, has_trait
from graphkit.passes.conversions.resizing.batch.cuts import settle_list
from graphkit.passes.conversions.resizing.batch.reshapes import follow_reshape
from graphkit.passes.conversions.resizing.batch.samples import Samples, SampleWalk, remainder
from graphkit.types import Dim, dims


def follow_range(walk: SampleWalk, node: Node) -> bool:
    """Whether a node numbers the samples. With a batch of 1 it is simpler to pin it."""
    if not node.is_op("Range") or walk.batch == 1:
        return False
    if [walk.fact(value).elements for value in node.inputs] != [(0,), (walk.name,), (1,)]:
        return False
    walk.place(node.outputs[0], 0, Samples(step=(1,)))
    return True


def step_after(walk: SampleWalk, node: Node) -> tuple[Dim, ...] | None:
    """The step of a node's result: empty if no input counts the samples, None if it is lost."""
    steps = [where[1].step if (where := walk.where(value)) else () for value in node.inputs]
    if not any(steps):
        return ()
    if node.is_op("Cast", "Identity") or (node.is_op("Add") and not all(steps)):
        return max(steps, key=len)
    if node.is_op("Mul") and not all(steps):
        factor = walk.old(node.inputs[steps.index(())]).elements
        if factor and len(factor) == 1:
            return tuple(dims.multiply(step, factor[0]) for step in max(steps, key=len))
    shapes = [walk.old_shape(value) for value in node.inputs if value is not None]
    is_last = node.attrs.get("axis") in (-1, len(shapes[0]) - 1)
    if node.is_op("Concat") and is_last and all(shape[-1] == 1 for shape in shapes):
        return tuple(step[0] if step else 0 for step in steps)
    return () if has_trait(node.schema, Trait.READS_ONLY_SHAPE) else None


def _gather(walk: SampleWalk, node: Node) -> bool:
    """Have each sample go on reading its own part of a flattened batch."""
    data, picks = node.inputs
    where = walk.where(data)
    if where is None or not walk.has_rank(data) or not walk.old_shape(picks):
        return False
    axis = where[0]
    if node.attrs.get("axis", 0) % len(walk.old_shape(data)) != axis:
        return False
    # Fixed indices into the batch's own axis choose among the samples.
    if walk.where(picks) is None and walk.inner(data) == 1 and len(walk.old_shape(picks)) < 2:
        return False
    if _reads_all_in_order(walk, node, axis):
        # As a Reshape it holds no length, and so can be given another.
        walk.patch(node).become("Reshape", data, list(walk.old_shape(node.outputs[0])))
        return follow_reshape(walk, node)
    found = _own_sample(walk, node, 1)
    if found is not None:
        walk.place(node.outputs[0], axis + found[0], found[1])
    return found is not None


def _reads_all_in_order(walk: SampleWalk, node: Node, axis: int) -> bool:
    data, picks = node.inputs
    array = None if picks in walk.new else walk.old(picks).array
    return (
        array is not None
        and array.size == walk.old_shape(data)[axis]
        and len(array) == walk.batch
        and all(isinstance(dim, int) and dim for dim in walk.old_shape(node.outputs[0]))
        and np.array_equal(array.ravel(), np.arange(array.size))
    )


def _gather_nd(walk: SampleWalk, node: Node) -> bool:
    found = None if node.attrs.get("batch_dims") else _own_coordinates(walk, node)
    if found is not None:
        walk.place(node.outputs[0], *found)
    return found is not None


def _scatter_nd(walk: SampleWalk, node: Node) -> bool:
    data, _, updates = node.inputs
    where = walk.where(updates) or walk.where(node.inputs[1])
    if (
        walk.where(data) is None
        and where
        and where[0] == 0
        and walk.old_shape(data)[:1] == (walk.batch,)
    ):
        walk.spread(node, 0, 0, walk.batch, Samples())
    found = _own_coordinates(walk, node, is_scatter=True)
    if found is not None:
        walk.line_up(node, 2, found[0], node.inputs[1], found[0])
        walk.carry(node.inputs[0], node.outputs[0])
    return found is not None


def _own_coordinates(
    walk: SampleWalk, node: Node, is_scatter: bool = False
) -> tuple[int, Samples] | None:
    where, shape = walk.where(node.inputs[0]), walk.old_shape(node.inputs[1])
    if where is None or len(shape) < 2 or not isinstance(shape[-1], int) or where[0] >= shape[-1]:
        return None
    if is_scatter:
        walk.before_body(node)
    return _own_sample(walk, node, shape[-1], has_coordinates=True)


def _own_sample(
    walk: SampleWalk, node: Node, depth: int, has_coordinates: bool = False
) -> tuple[int, Samples] | None:
    """Make a node's indices point into each sample's own data. Returns where they hold samples."""
    data = node.inputs[0]
    ((axis, held),) = walk.marks[data].items()
    if not walk.has_rank(data) or held.outer != 1 or held.step:
        return None
    walk.before_body(node)
    picks, size = node.inputs[1], walk.inner(data)
    shape, dtype = walk.old_shape(picks), walk.old(picks).dtype
    unit = np.eye(depth, dtype=dtype)[axis if has_coordinates else 0]
    at, samples = walk.where(picks) or (0, Samples())
    if has_coordinates and at == len(shape) - 1:
        return None
    if samples.step:
        is_own = samples.step == tuple(size if each else 0 for each in unit)
        return (at, attrs.evolve(samples, step=())) if is_own else None
    if walk.batch > 1:
        array = walk.old(picks).array
        if array is None or shape[0] != walk.batch or not isinstance(size, int):
            return None
        numbers = np.arange(walk.batch).reshape(-1, *[1] * (array.ndim - 1))
        if (array * unit < 0).any() or (array != array[:1] + numbers * unit * size).any():
            return None
        walk.set_input(node, 1, array[:1])
    elif shape[at] != 1:
        walk.spread(node, 1, at, shape[at], samples)
    moved = _offset(walk, node, unit, size, at, shape[at], samples.outer)
    walk.place(walk.set_input(node, 1, moved), at, samples)
    return at, samples


def _offset(
    walk: SampleWalk, node: Node, unit: np.ndarray, size: Dim, at: int, length: Dim, outer: Dim
) -> Outlet:
    """Indices for one sample, moved on by `size` for each sample at the coordinate `unit`."""
    patch, picks = walk.patch(node), node.inputs[1]

    def typed(value: object) -> object:
        return value if unit.dtype == np.int64 else patch.add("Cast", value, to=unit.dtype)

    column = [-1] + [1] * (len(walk.old_shape(picks)) - at - 1)
    numbers = patch.add("Reshape", walk.sample_numbers(patch, length, outer), column)
    step, array = typed(walk.measure(patch, size)), walk.old(picks).array
    shift = patch.add("Mul", typed(numbers), step)
    if array is None or (array < 0).any():
        # A negative index counts from the end of its own sample.
        shift = patch.add(
            "Add",
            shift,
            patch.add("Sub", remainder(patch, patch.add("Add", picks, step), step), picks),
        )
    return patch.add("Add", picks, patch.add("Mul", shift, unit) if len(unit) > 1 else shift)


def _max_pool(walk: SampleWalk, node: Node) -> bool:
    """Its indices count through the whole batch, as MaxUnpool expects."""
    where = walk.where(node.inputs[0])
    if len(node.outputs) < 2 or node.outputs[1] is None or where != (0, Samples()):
        return False
    step = dims.floor_divide(dims.product(walk.old_shape(node.inputs[0])), walk.batch)
    walk.place(node.outputs[0], 0, Samples())
    walk.place(node.outputs[1], 0, Samples(step=(step,)))
    return True


def _max_unpool(walk: SampleWalk, node: Node) -> bool:
    result = node.outputs[0]
    step = dims.floor_divide(dims.product(walk.old_shape(result)), walk.batch)
    if [walk.where(value) for value in node.inputs[:2]] != [
        (0, Samples()),
        (0, Samples(step=(step,))),
    ]:
        raise walk.refusal(node, "its indices do not come from a MaxPool over the same batch")
    walk.place(result, 0, Samples())
    if node.input(2) is not None:
        settle_list(walk, node, "output_shape", walk.shape(result))
    return True


REPAIRS = {
    "Gather": _gather,
    "GatherND": _gather_nd,
    "MaxPool": _max_pool,
    "MaxUnpool": _max_unpool,
    "ScatterND": _scatter_nd,
}
