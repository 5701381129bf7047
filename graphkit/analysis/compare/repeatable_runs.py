"""Runs a model repeatably, and as it is written."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np

from graphkit.ir import Graph, Module, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.ops import Trait, has_trait, input_named
from graphkit.passes import inline_functions
from graphkit.runtime import Engine, ProviderList, SessionOptions
from graphkit.types import is_float

_HOST_PROVIDERS = ("numpy", "reference")


@attrs.frozen
class Trial:
    """One model of a comparison, ready to run."""

    module: Module
    engine: Engine

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """The outputs."""
        return self.engine.run(self._fitted(feeds))

    def trace(self, feeds: Mapping[str, Any]) -> dict[Outlet, Any]:
        """The fed inputs, and every value of the main graph that the outputs need."""
        graph, fitted = self.module.graph, self._fitted(feeds)
        values = [
            v for node in live_nodes(graph) for v in node.outputs if v is not None and v.is_used
        ]
        results = self.engine.run(fitted, outputs=values)
        return {graph[name]: value for name, value in {**fitted, **results}.items()}

    def _fitted(self, feeds: Mapping[str, Any]) -> dict[str, Any]:
        """Floating-point feeds in the precision of this model's inputs."""
        fitted = dict(feeds)
        for value in self.module.graph.inputs:
            feed, dtype = feeds.get(value.name), value.dtype
            if isinstance(feed, np.ndarray) and dtype is not None:
                is_rounded = is_float(feed.dtype) and is_float(dtype)
                fitted[value.name] = feed.astype(dtype, copy=False) if is_rounded else feed
        return fitted


def prepare(before: Module, after: Module, providers: ProviderList | None) -> tuple[Trial, Trial]:
    """Both models, with the random nodes that correspond drawing the same numbers."""
    old, new = _with_own_random_nodes(before), _with_own_random_nodes(after)
    _pin_randomness(_unseeded(old.graph), _unseeded(new.graph))
    # Optimising here would put the very changes that are on trial into both sides.
    options = SessionOptions(optimize=False)
    listed = list(_HOST_PROVIDERS) if providers is None else providers
    return Trial(before, Engine(old, options, listed)), Trial(after, Engine(new, options, listed))


def live_nodes(graph: Graph) -> list[Node]:
    """The nodes that a graph's outputs need, in the graph's order."""
    producers = [v.producer for v in graph.outputs if v.producer is not None and v.graph is graph]
    needed = set(looking.ancestors(producers))
    return [node for node in graph.nodes if node in needed]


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
    may_train = has_trait(node.schema, Trait.RANDOM_IN_TRAINING)
    is_random = has_trait(node.schema, Trait.RANDOM) or (
        may_train and input_named(node, "training_mode") is not None
    )
    return is_random and not isinstance(node.attrs.get("seed"), int | float)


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
