"""Decides which tensors of a checkpoint each reader of a weight was exported from."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from graphkit.edit.weights.batch_norms import find_folds
from graphkit.edit.weights.origins import Arrays, Finder, Origin, is_uniform
from graphkit.edit.weights.table import array_of, is_weight, stored
from graphkit.ir import Node, Outlet
from graphkit.ir.doors import looking
from graphkit.types import Array

Use: TypeAlias = tuple[Node, int]

_ROLES = {
    "BatchNormalization": {1: "weight", 2: "bias", 3: "running_mean", 4: "running_var"},
    "LayerNormalization": {1: "weight", 2: "bias"},
    "Conv": {1: "weight", 2: "bias"},
    "Gemm": {1: "weight", 2: "bias"},
}
"""What PyTorch calls the inputs of some operators."""


@attrs.define
class Placement:
    """What a new checkpoint does to a model."""

    arrays: dict[Outlet, Array] = attrs.Factory(dict)
    """New contents for whole weights."""
    inputs: dict[Use, tuple[str, Array]] = attrs.Factory(dict)
    """Named arrays for single readers, where an exporter merged equal weights or dropped one."""
    located: set[str] = attrs.Factory(set)
    """The tensors that the model holds."""
    unclear: dict[Outlet, list[str]] = attrs.Factory(dict)
    """The weights that could be any of several tensors."""
    unexplained: list[Outlet] = attrs.Factory(list)
    """The weights that are not from the checkpoint, as far as can be told."""


def place(weights: Sequence[Outlet], base: Arrays, changed: Arrays) -> Placement:
    """Where the `changed` tensors go, in weights that were exported from `base`."""
    placement, finder, tuned = Placement(), Finder(base), {**base, **changed}
    origins = {value: finder.whole(array_of(value)) for value in weights}
    # A tensor of ones or zeros may equal a weight without being it.
    whole = {o.names[0] for found in origins.values() for o in found}
    rest = [name for name in base if name not in whole or is_uniform(base[name])]
    folded = _place_folds(placement, origins, base, rest, tuned)
    copies = Counter(origin.names for found in origins.values() for origin in found)
    for value, found in origins.items():
        if _is_covered(value, folded):
            continue
        if not found and (joined := finder.pieces(array_of(value), rest)):
            found = [joined]
        if not found:
            placement.unexplained.append(value)
        elif not any(name in changed for origin in found for name in origin.names):
            placement.located.update(name for origin in found for name in origin.names)
        else:
            _place(placement, value, found, tuned, copies[found[0].names], folded)
    return placement


def _is_covered(value: Outlet, folded: set[Use]) -> bool:
    """Whether only folded Conv nodes read a value, be it through an Identity."""
    uses = looking.uses(value)
    return bool(uses) and not value.is_output and all(_is_folded(use, folded) for use in uses)


def _is_folded(use: Use, folded: set[Use]) -> bool:
    return use in folded or (use[0].is_op("Identity") and _is_covered(use[0].outputs[0], folded))


def _place(
    placement: Placement,
    value: Outlet,
    found: list[Origin],
    tuned: Arrays,
    copies: int,
    folded: set[Use],
) -> None:
    """`copies` is the number of weights that have these very contents."""
    names = list(dict.fromkeys(name for origin in found for name in origin.names))
    uses = [use for use in looking.uses(value) if not _is_folded(use, folded)]
    named = [origin for origin in found if _is_named(value, origin)]
    is_vague = is_uniform(array_of(value))
    is_unmerged = len(uses) <= 1 or (not is_vague and copies >= len(names))
    if len(named) == 1 and is_unmerged:
        found = named
    elif is_vague and (len(uses) > 1 or copies > 1):
        # It may as well be a constant of the model's own.
        found = [*found, Origin((), lambda _: array_of(value))]
    if (array := _agreed(found, tuned)) is not None:
        placement.arrays[value] = array
        placement.located.update(name for origin in found for name in origin.names)
        return
    chosen = {use: _for_reader(use, found) for use in uses}
    if is_vague and (own := [use for use in uses if use[0].scope and not chosen[use]]):
        # No such tensor belongs to the modules of those readers.
        chosen = {use: origins for use, origins in chosen.items() if use not in own}
        placement.unexplained.append(value)
    results = {use: _agreed(origins, tuned) for use, origins in chosen.items()}
    if not uses or value.is_output or any(array is None for array in results.values()):
        placement.unclear[value] = names
        return
    for use, array in results.items():
        assert array is not None
        placement.inputs[use] = chosen[use][0].names[0], array
        placement.located.update(chosen[use][0].names)


def _agreed(origins: Sequence[Origin], tuned: Arrays) -> Array | None:
    """What some origins make of a checkpoint, if that is one thing."""
    if not origins:
        return None
    first = origins[0].make(tuned)
    return first if all(np.array_equal(o.make(tuned), first) for o in origins[1:]) else None


def _for_reader(use: Use, origins: Sequence[Origin]) -> list[Origin]:
    """The origins that the names and the scope of a reader speak for."""
    node, index = use
    origins = [origin for origin in origins if origin.names]
    # PyTorch's older exporter gives a merged weight its name back through an Identity.
    if node.is_op("Identity"):
        return [origin for origin in origins if _is_named(node.outputs[0], origin)]
    scope = looking.dotted(node.scope)
    near = [o for o in origins if _is_same_path(scope, o.names[0].rpartition(".")[0])]
    role = _ROLES.get(node.op_type, {}).get(index)
    return [origin for origin in near if origin.names[0].endswith(f".{role}")] or near


def _is_named(value: Outlet, origin: Origin) -> bool:
    is_plain = len(origin.names) == 1 and not origin.is_transposed
    return is_plain and _is_same_path(value.name, origin.names[0])


def _is_same_path(one: str, other: str) -> bool:
    """Equal but for the name of a module that wraps the other."""
    return bool(one and other) and (f".{one}".endswith(f".{other}") or other.endswith(f".{one}"))


def _is_paired(node: Node, fold: Origin, base: Arrays) -> bool:
    """Whether names tie a convolution to one of several norms that are equal, being untrained."""
    conv, norm = (name.rpartition(".")[0] for name in fold.names[:2])
    (parent, _, place), (home, _, next_place) = conv.rpartition("."), norm.rpartition(".")
    if _is_same_path(looking.dotted(node.scope), norm):
        return True
    if place.isdecimal() and next_place.isdecimal():
        return parent == home and int(next_place) == int(place) + 1
    homes = [name.rsplit(".", 2)[0] for name in base if name.endswith(".running_var")]
    return parent == home and homes.count(home) == 1


def _place_folds(
    placement: Placement,
    origins: Mapping[Outlet, list[Origin]],
    base: Arrays,
    names: Sequence[str],
    tuned: Arrays,
) -> set[Use]:
    """Place the weights of Conv nodes that hold a batch norm, and return those inputs."""
    folded: set[Use] = set()
    for value, found in origins.items():
        is_candidate = (
            not found and stored(value).dtype.kind == "f" and 0 not in stored(value).shape
        )
        for node, index in looking.uses(value) if is_candidate else ():
            bias = node.input(2)
            while bias is not None and bias.producer and bias.producer.is_op("Identity"):
                bias = bias.producer.input(0)
            if not node.is_op("Conv") or index != 1 or not (bias is None or is_weight(bias)):
                continue
            folds = find_folds(
                array_of(value), None if bias is None else array_of(bias), base, names
            )
            if len(folds) > 1:
                folds = [fold for fold in folds if _is_paired(node, fold[0], base)]
            if len(folds) != 1:
                continue
            for position, origin in enumerate(folds[0], 1):
                folded.add((node, position))
                placement.located.update(origin.names)
                if any(tuned[name] is not base[name] for name in origin.names):
                    name = value.name if position == 1 else f"{value.name}_bias"
                    placement.inputs[node, position] = name, origin.make(tuned)
    return folded
