"""Keeps one of each set of initializers that hold the same bits."""

from __future__ import annotations

import hashlib
from collections.abc import Callable, Hashable, Iterable

import numpy as np

from graphkit.edit.patch import Patch
from graphkit.formats.binary.tensors import PACKED_BITS, stored_form
from graphkit.ir import Graph, Outlet
from graphkit.ir.doors import editing
from graphkit.types import STRING, Array, Tensor

_SAMPLED_BYTES = 256


def merge_duplicate_weights(root: Graph) -> bool:
    """Merge the equal initializers of a graph and its subgraphs. True if there were any."""
    tensors = {
        value: value.initializer
        for graph in root.all_graphs()
        for value in graph.initializers
        if isinstance(value.initializer, Tensor) and not value.is_input and not value.is_output
    }
    # Each test reads more than the one before, and only of tensors that are still alike.
    groups = [list(tensors)]
    for test in (_signature, _sample, _digest):
        groups = [part for group in groups for part in _alike(group, tensors, test)]
    return sum(_merge(group) for group in groups) > 0


def contents(array: Array) -> Hashable:
    """An array's elements in a form that is equal only if their bits are."""
    return tuple(array.flat) if array.dtype == STRING else array.tobytes()


def _alike(
    values: Iterable[Outlet], tensors: dict[Outlet, Tensor], test: Callable[[Tensor], Hashable]
) -> list[list[Outlet]]:
    groups: dict[Hashable, list[Outlet]] = {}
    for value in values:
        groups.setdefault(test(tensors[value]), []).append(value)
    return [group for group in groups.values() if len(group) > 1]


def _signature(tensor: Tensor) -> Hashable:
    # A file packs narrow types, so their bytes mean something else there than in an array.
    stored = stored_form(tensor)
    is_packed = tensor.dtype in PACKED_BITS and stored is not None and stored.payload is not None
    return tensor.dtype, tensor.shape, is_packed


def _sample(tensor: Tensor) -> Hashable:
    return None if tensor.dtype == STRING else bytes(_raw(tensor)[:_SAMPLED_BYTES])


def _digest(tensor: Tensor) -> Hashable:
    if tensor.dtype == STRING:
        return contents(tensor.numpy())
    return hashlib.sha256(_raw(tensor)).digest()


def _raw(tensor: Tensor) -> memoryview:
    """A tensor's bytes. Those of a file are neither decoded nor read until they are touched."""
    stored = stored_form(tensor)
    if stored is not None and stored.payload is not None:
        return stored.raw_bytes()
    return tensor.numpy().ravel().view(np.uint8).data


def _merge(equal: list[Outlet]) -> int:
    """Merge each initializer into the first that its graph can see; outer ones come first."""
    kept: dict[Graph, Outlet] = {}
    for value in equal:
        first = next((kept[g] for g in editing.enclosing(value.graph) if g in kept), None)
        if first is None:
            kept[value.graph] = value
        else:
            Patch(value.graph).replace([(value, first)])
    return len(equal) - len(kept)
