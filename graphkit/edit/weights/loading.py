"""Saves a model's weights as a checkpoint, and puts a checkpoint's into a model."""

from __future__ import annotations

import os
from collections.abc import Collection, Mapping

import numpy as np

from graphkit.edit.patch import Patch, remove_unused
from graphkit.edit.weights.origins import Arrays
from graphkit.edit.weights.placing import Placement, place
from graphkit.edit.weights.table import array_of, converted, is_weight, stored, weight_values
from graphkit.errors import GraphError, warn
from graphkit.formats.checkpoints import Checkpoint, can_store, read_checkpoint, write_checkpoint
from graphkit.ir import Module, Outlet
from graphkit.ir.doors import looking
from graphkit.types import Array, DType, Tensor, is_float


def save_weights(module: Module, path: str | os.PathLike[str]) -> None:
    """Write the weights to a safetensors file. A warning lists any that the format cannot hold."""
    weights = weight_values(module)
    kept = {name: array_of(v) for name, v in weights.items() if can_store(stored(v).dtype)}
    write_checkpoint(path, kept)
    if left := [name for name in weights if name not in kept]:
        warn(f"Left out {_listed(left)}: safetensors has no dtype for strings or sub-byte numbers.")


def load_weights(
    module: Module, source: Checkpoint, like: Checkpoint | None = None, partial: bool = False
) -> None:
    """Put a checkpoint's tensors into a model: by name, or where it holds those of `like`.

    A tensor that the model seems to hold, but which cannot be placed, raises GraphError unless
    `partial`. A warning lists whatever else was not placed.
    """
    given, weights = read_checkpoint(source), weight_values(module)
    if not given:
        raise GraphError("The checkpoint holds no tensors.")
    if like is None:
        placement = _by_name(weights, given)
    else:
        base = read_checkpoint(like)
        _check_shapes(given, {name: array.shape for name, array in base.items()}, "like=")
        changed = {k: v for k, v in given.items() if k in base and not np.array_equal(v, base[k])}
        placement = place(list(weights.values()), base, changed)
        given = {name: v for name, v in given.items() if name in changed or name not in base}
    with module.edit():
        _report(placement, given, partial, is_by_name=like is None)
        _apply(placement)


def _by_name(weights: Mapping[str, Outlet], given: Arrays) -> Placement:
    _check_shapes(given, {name: stored(v).shape for name, v in weights.items()}, "the model")
    return Placement(
        arrays={weights[name]: array for name, array in given.items() if name in weights},
        located=given.keys() & weights.keys(),
        unexplained=[value for name, value in weights.items() if name not in given],
    )


def _check_shapes(given: Arrays, shapes: Mapping[str, tuple[int, ...]], owner: str) -> None:
    for name, array in given.items():
        if shapes.get(name, array.shape) != array.shape:
            raise GraphError(
                f"{name!r} has the shape {list(array.shape)} in the checkpoint, "
                f"but {list(shapes[name])} in {owner}."
            )


def _report(placement: Placement, wanted: Arrays, partial: bool, is_by_name: bool) -> None:
    """Raise or warn for tensors that stay out of the model, and for weights that may be stale."""
    left = [name for name in wanted if name not in placement.located]
    spare = [value for value in placement.unexplained if is_float(stored(value).dtype)]
    sizes = {_size(value) for value in spare} - {1}
    modules = {name.rpartition(".")[0] for name in placement.located} - {""}
    # These would leave a layer half old and half new, or are in the model in some other form.
    needed = [
        name
        for name in left
        if is_float(wanted[name].dtype)
        and (wanted[name].size in sizes or name.rpartition(".")[0] in modules)
    ]
    advice = (
        "Exporters rename weights: give the checkpoint that was exported as like=."
        if is_by_name
        else "Either like= is not the checkpoint that was exported, or the exporter folded them."
    )
    if left and not (placement.located or placement.unclear):
        raise GraphError(f"The model has none of the checkpoint's {_listed(left)}. {advice}")
    faults = [f"Cannot place {_listed(needed)}. {advice}"] if needed else []
    if placement.unclear:
        value, names = next(iter(placement.unclear.items()))
        faults.append(
            f"Cannot tell where {_listed([value.name for value in placement.unclear], 'weight')} "
            f"came from: in like=, the contents of {value.name!r} are those of {_listed(names)}."
        )
    if faults and not partial:
        raise GraphError(" ".join([*faults, "Nothing changed; partial=True loads the rest."]))
    if extra := [name for name in left if name not in needed]:
        faults.append(f"Did not load {_listed(extra)}, for which the model has no place.")
    placed_sizes = {array.size for name, array in wanted.items() if name not in left} - {1}
    if not is_by_name and (stale := [v.name for v in spare if _size(v) in placed_sizes]):
        faults.append(
            f"Did not change {_listed(stale, 'weight')}, which like= lacks, "
            "but which the exporter may have computed from it."
        )
    if faults:
        warn(" ".join(faults))


def _apply(placement: Placement) -> None:
    for value, array in placement.arrays.items():
        value.value = _tensor(array, stored(value).dtype, value.name)
    for (node, index), (name, array) in placement.inputs.items():
        old, patch = node.input(index), Patch(node)
        like = node.inputs[1] if old is None else old
        assert like.dtype is not None
        tensor = _tensor(array, like.dtype, name)
        if old is not None and is_weight(old) and len(looking.uses(old)) == 1 and not old.is_output:
            old.value = tensor
        else:
            patch.set_input(index, patch.add_constant(tensor, name))
            remove_unused([old])


def _tensor(array: Array, dtype: DType, name: str) -> Tensor:
    array = converted(array, dtype, name)
    return Tensor.copy_of(array) if dtype.kind == "O" else Tensor.wrap(np.asarray(array, order="C"))


def _size(value: Outlet) -> int:
    return int(np.prod(stored(value).shape))


def _listed(names: Collection[str], noun: str = "tensor") -> str:
    shown = ", ".join(map(repr, list(names)[:20])) + (", ..." if len(names) > 20 else "")
    return f"{noun} {shown}" if len(names) == 1 else f"{len(names)} {noun}s ({shown})"
