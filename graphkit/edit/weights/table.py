"""Which values are weights, and the mapping that reads and changes them by name."""

from __future__ import annotations

from collections.abc import ItemsView, Iterator, MutableMapping, ValuesView
from typing import Any

import numpy as np

from graphkit.errors import GraphError, first_few, suggest
from graphkit.ir import Graph, Module, Outlet
from graphkit.ir.doors import looking
from graphkit.types import Array, DType, SparseTensor, Tensor, dtype_name, is_float


class NoSuchWeightError(GraphError, KeyError):
    """A model has no weight of some name."""

    __str__ = GraphError.__str__


class Weights(MutableMapping[str, Array]):
    """A model's weights by name, as read-only arrays. Assigning to it edits the model.

    They are the initializers, and the Constant nodes that hold arrays of floats, in every graph.
    """

    __slots__ = ("_module",)

    def __init__(self, module: Module) -> None:
        self._module = module

    def __getitem__(self, name: str) -> Array:
        return array_of(self._find(name))

    def __setitem__(self, name: str, data: Any) -> None:
        self.update({name: data})

    def update(self, *others: Any, **arrays: Any) -> None:
        """Change several weights, or none if one does not fit. Each keeps its dtype."""
        with self._module.edit():
            for name, data in dict(*others, **arrays).items():
                value = self._find(name)
                is_given = looking.is_literal(data) or isinstance(data, SparseTensor)
                value.value = data if is_given else converted(data, stored(value).dtype, name)

    def __delitem__(self, name: str) -> None:
        value = self._find(name)
        value.graph.remove(value.producer or value)

    def clear(self) -> None:
        with self._module.edit():
            for value in weight_values(self._module).values():
                value.graph.remove(value.producer or value)

    def __iter__(self) -> Iterator[str]:
        return iter(weight_values(self._module))

    def __len__(self) -> int:
        return len(weight_values(self._module))

    def __contains__(self, name: object) -> bool:
        return self._lookup(name) is not None

    def items(self) -> ItemsView[str, Array]:
        return {name: array_of(v) for name, v in weight_values(self._module).items()}.items()

    def values(self) -> ValuesView[Array]:
        return dict(self.items()).values()

    def _lookup(self, name: object) -> Outlet | None:
        if not isinstance(name, str):
            return None
        graph = self._module.graph
        if name in graph and is_weight(graph[name]):
            return graph[name]
        return weight_values(self._module).get(name)

    def _find(self, name: str) -> Outlet:
        if (value := self._lookup(name)) is None:
            raise NoSuchWeightError(f"The model has no weight {name!r}.{suggest(str(name), self)}")
        return value

    def __repr__(self) -> str:
        entries = [f"{k!r}: {stored(v).type}" for k, v in weight_values(self._module).items()]
        return f"Weights({first_few(entries, 6)})"


def is_weight(value: Outlet) -> bool:
    """Whether a value is an initializer, or a Constant node's array of floats."""
    if value.producer is None:
        return value.initializer is not None
    tensor = value.tensor
    return tensor is not None and bool(tensor.shape) and is_float(tensor.dtype)


def weights_in(graph: Graph) -> list[Outlet]:
    """The weights that one graph defines."""
    constants = [v for node in graph.find("Constant") for v in node.outputs if v is not None]
    return [*graph.initializers, *filter(is_weight, constants)]


def weight_values(module: Module) -> dict[str, Outlet]:
    """Every weight by name. Where two graphs use one name, the second is "name@2"."""
    found: dict[str, Outlet] = {}
    for value in (value for graph in module.all_graphs() for value in weights_in(graph)):
        name, count = value.name, 1
        while name in found:
            name = f"{value.name}@{(count := count + 1)}"
        found[name] = value
    return found


def stored(value: Outlet) -> Tensor | SparseTensor:
    """What a weight holds, not yet read."""
    tensor = value.initializer or value.tensor
    assert tensor is not None
    return tensor


def array_of(value: Outlet) -> Array:
    """What a weight holds, as a dense array."""
    tensor = stored(value)
    return (tensor.as_dense_tensor() if isinstance(tensor, SparseTensor) else tensor).numpy()


def converted(data: Any, dtype: DType, name: str) -> Array:
    """An array in a weight's dtype. Floats may be rounded, but nothing else may change."""
    array = np.asarray(data)
    if array.dtype == dtype or (dtype.kind == "O" and array.dtype.kind in "US"):
        return array
    if "O" not in (dtype.kind, array.dtype.kind) and array.dtype.kind not in "USc":
        # Not every pair of narrow dtypes has a cast, but all have one with float64.
        wide = array.astype(np.float64) if "V" in (array.dtype.kind, dtype.kind) else array
        with np.errstate(all="ignore"):
            result = wide.astype(dtype)
            if is_float(dtype) and is_float(array.dtype):
                if np.array_equal(np.isfinite(result), np.isfinite(wide)):
                    return result
            elif np.array_equal(result.astype(wide.dtype), wide) and np.all(
                (result < 0) == (wide < 0)
            ):
                return result
    raise GraphError(
        f"{name!r} is {dtype_name(dtype)}, which cannot hold these {array.dtype} values."
    )
