"""Runs a model repeatably, and as it is written, on graphkit or on any onnx.backend."""

from __future__ import annotations

import functools
from collections.abc import Iterable, Mapping
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np

from graphkit.analysis.feeds.shapes import required_inputs
from graphkit.edit.extraction import live_nodes
from graphkit.errors import GraphError, RunError
from graphkit.formats import module_to_proto
from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.ir.doors import unchecked
from graphkit.ops import Trait, has_trait, input_named
from graphkit.passes import inline_functions
from graphkit.runtime import Engine, ProviderList, SessionOptions
from graphkit.types import is_float, shape_of

_HOST_PROVIDERS = ("numpy", "reference")


class Backend(Protocol):
    """A module or class with the interface of `onnx.backend`."""

    def prepare(self, model: Any, /) -> Any:
        """Something whose `run` takes a list of inputs and returns the outputs in order."""


Backends: TypeAlias = Backend | tuple[Backend | None, Backend | None] | None


@attrs.frozen(slots=False)
class Side:
    """One model of a comparison, which graphkit runs."""

    module: Module
    seeded: Module
    """The copy that runs, whose random nodes have seeds."""
    providers: ProviderList

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs."""
        return self._compute(self._fitted(feeds), None)

    def fetch(self, feeds: Mapping[str, Any], values: Iterable[Outlet]) -> dict[Outlet, Any]:
        """The fed inputs, and as many of some values of the main graph as can be had."""
        graph, fitted = self.module.graph, self._fitted(feeds)
        results = self._compute(fitted, list(dict.fromkeys(value.name for value in values)))
        return {graph[name]: value for name, value in {**fitted, **results}.items()}

    def trace(self, feeds: Mapping[str, Any]) -> dict[Outlet, Any]:
        """The fed inputs, and every value of the main graph that the outputs need."""
        nodes = live_nodes(self.module.graph)
        return self.fetch(
            feeds, (v for n in nodes for v in n.outputs if v is not None and v.is_used)
        )

    @functools.cached_property
    def _engine(self) -> Engine:
        # Optimising here would put the very changes that are on trial into both sides.
        return Engine(self.seeded, SessionOptions(optimize=False), self.providers)

    def _compute(self, feeds: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
        return self._engine.run(feeds, outputs=names)

    def _fitted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Floating-point feeds in the precision of this model's inputs."""
        fitted = dict(feeds)
        for value in self.module.graph.inputs:
            feed, dtype = feeds.get(value.name), value.dtype
            if isinstance(feed, np.ndarray) and dtype is not None:
                is_rounded = is_float(feed.dtype) and is_float(dtype)
                fitted[value.name] = feed.astype(dtype, copy=False) if is_rounded else feed
        return fitted


@attrs.frozen(slots=False)
class _BackendSide(Side):
    """One model of a comparison, which another runtime runs."""

    backend: Backend
    _prepared: dict[tuple[str, ...], Any] = attrs.Factory(dict)

    def _compute(self, feeds: dict[str, Any], names: list[str] | None) -> dict[str, Any]:
        # A backend takes neither optional inputs nor the names of inner values.
        variant = self.seeded.copy()
        graph, required = variant.graph, required_inputs(variant)
        defaults = [v for v in graph.inputs if v.initializer is not None and v.name in feeds]
        for value in defaults:
            value.value = feeds[value.name]
        inner = [graph[name] for name in names or () if shape_of(graph[name].type) is not None]
        unchecked.splice_outputs(graph, 0, 0, [value for value in inner if not value.is_output])
        key = tuple(value.name for value in graph.outputs)
        inputs = [_as_fed(feeds[value.name], value) for value in required]
        # A runtime's random nodes go on from the last run's draws.
        is_stale = key not in self._prepared or defaults or is_random(variant)
        proto = module_to_proto(variant) if is_stale else None
        try:
            prepared = self.backend.prepare(proto) if is_stale else self._prepared[key]
            results = list(prepared.run(inputs))
        except Exception as error:  # each runtime has errors of its own
            raise RunError(f"The backend raised {type(error).__name__}: {error}") from error
        if not defaults:
            self._prepared[key] = prepared
        return dict(zip(key, results, strict=True))


def prepare(
    before: Module, after: Module, providers: ProviderList | None, backend: Backends
) -> tuple[Side, Side]:
    """Both models, with the random nodes that correspond drawing the same numbers."""
    first, second = backend_pair(backend)
    old, new = _with_own_random_nodes(before), _with_own_random_nodes(after)
    _pin_randomness(_unseeded(old.graph), _unseeded(new.graph))
    return _side(before, old, providers, first), _side(after, new, providers, second)


def prepare_alone(module: Module, backend: Backend | None = None) -> Side:
    """One model, on the host unless a backend is given, drawing the same numbers in each run."""
    seeded = _with_own_random_nodes(module)
    _pin_randomness(unseeded := _unseeded(seeded.graph), unseeded)
    return _side(module, seeded, None, backend)


def backend_pair(backend: Backends) -> tuple[Backend | None, Backend | None]:
    """The backends of the original and of the changed model."""
    backends = tuple(backend) if isinstance(backend, tuple | list) else (backend, backend)
    if len(backends) != 2 or not all(b is None or hasattr(b, "prepare") for b in backends):
        raise GraphError(
            f"backend is an onnx.backend, such as onnxruntime.backend, or a pair of them in which "
            f"None means graphkit; not {backend!r}."
        )
    return backends[0], backends[1]


def _side(
    module: Module, seeded: Module, providers: ProviderList | None, backend: Backend | None
) -> Side:
    listed = list(_HOST_PROVIDERS) if providers is None else providers
    seeded.check()
    return (
        _BackendSide(module, seeded, listed, backend) if backend else Side(module, seeded, listed)
    )


def is_random(module: Module) -> bool:
    """Whether any node may draw random numbers."""
    return any(map(_draws, module.all_nodes()))


def _as_fed(feed: Any, value: Outlet) -> Any:
    is_literal = value.dtype is not None and isinstance(feed, list | tuple | int | float)
    return np.asarray(feed, value.dtype) if is_literal else feed


def _with_own_random_nodes(module: Module) -> Module:
    """A copy in which no random node is shared between the calls of a function."""
    copy = module.copy()
    if any(_is_unseeded(node) for function in copy.functions for node in function.all_nodes()):
        inline_functions(copy)
    return copy


def _unseeded(main: Graph) -> list[Node]:
    nodes = []
    for holder in live_nodes(main):
        nodes += [holder, *(node for body in holder.subgraphs for node in body.all_nodes())]
    return [node for node in nodes if _is_unseeded(node)]


def _is_unseeded(node: Node) -> bool:
    return _draws(node) and not isinstance(node.attrs.get("seed"), int | float)


def _draws(node: Node) -> bool:
    if has_trait(node.schema, Trait.RANDOM_IN_TRAINING):
        return input_named(node, "training_mode") is not None
    return has_trait(node.schema, Trait.RANDOM)


def _pin_randomness(old: list[Node], new: list[Node]) -> None:
    """Seed the nodes in pairs: by the name of their result where that is shared, else in order."""
    names = [[node.outputs[0].name for node in nodes] for nodes in (old, new)]
    shared = {name: seed for seed, name in enumerate(sorted(set(names[0]) & set(names[1])), 1)}
    for nodes in (old, new):
        unused, next_seed = dict(shared), len(shared) + 1
        for node in nodes:
            seed = unused.pop(node.outputs[0].name, next_seed)
            next_seed += seed == next_seed
            node.attrs["seed"] = seed
