"""Shrinks a failing model to the few nodes that matter.

It first finds the earliest node at which the failure shows, and only then cuts nodes away before
that one. In the other order, a stand-in would carry the wrong values and the culprit could go.
"""

from __future__ import annotations

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from graphkit import passes
from graphkit.analysis.feeds.generation import complete_feeds, named_feeds
from graphkit.edit.patch import remove_unused
from graphkit.errors import GraphError, GraphkitError
from graphkit.ir import Node
from graphkit.ir.doors import looking, unchecked
from graphkit.model import Model
from graphkit.runtime import Feeds, SessionOptions
from graphkit.testing._cuts import StandIn, cut
from graphkit.testing._random.recipes import HOST
from graphkit.testing._simplifying import Edit, shrink_shapes, simplify_values


def minimize(
    model: Model,
    still_fails: Callable[[Model], object],
    feeds: Feeds | None = None,
    *,
    timeout: float | None = None,
    simplify: bool = True,
) -> Model:
    """A new, small model for which `still_fails` is true, as it must be for `model`.

    `still_fails` gets a copy of each candidate, and may run it, change it or look at it; if it
    raises, the candidate is passed over. A value whose producer is cut away becomes an optional
    input that defaults to what it held on `feeds`, which are generated if left out. After
    `timeout` seconds, the smallest model so far is returned.

    With `simplify`, shapes then shrink, but for those of `feeds`, and stored numbers become round.
    Turn it off if `still_fails` compares with stored results, which any such change would upset.
    """
    if not isinstance(model, Model) or not callable(still_fails):
        raise GraphError("minimize takes a gk.Model and a function from a model to a bool.")
    given = {} if feeds is None else named_feeds(model, feeds)
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    if not still_fails(model.copy()):
        raise GraphError("still_fails is false for the model itself, so there is nothing to keep.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return _Search(model.copy(), still_fails, given, deadline).run(simplify)


class _Search:
    """Holds the smallest failing model so far, and tries smaller ones."""

    def __init__(
        self,
        model: Model,
        still_fails: Callable[[Model], object],
        feeds: Mapping[str, Any],
        deadline: float,
    ) -> None:
        with contextlib.suppress(GraphError):
            unchecked.resolve(model.graph)
        self._best, self._still_fails, self._deadline = model, still_fails, deadline
        self._feeds, self._fed = dict(feeds), set(feeds)
        with contextlib.suppress(GraphkitError):
            self._feeds = complete_feeds(model, feeds, seed=0)
        self._recorded: dict[str, Any] | None = None
        self._output_names: list[str] = []

    @property
    def _nodes(self) -> list[Node]:
        return list(self._best.graph.nodes)

    def run(self, simplify: bool) -> Model:
        """Shrink until nothing more can go."""
        self._learn_output_names()
        while True:
            self._shrink()
            if not (self._open_functions() or self._enter_subgraph()):
                break
        self._edited(_drop_unused_weights)
        self._edited(_drop_unused_functions)
        self._edited(_drop_unused_inputs)
        if simplify:
            self._simplify()
        return self._presented(self._best)

    def _simplify(self) -> None:
        # To a predicate that waits for any error, a model that an edit broke would look right.
        must_run = self._runs(self._best)

        def attempt(edit: Edit) -> bool:
            return self._edited(lambda model: edit(model) and (not must_run or self._runs(model)))

        shrink_shapes(lambda: self._best, attempt, self._fed)
        simplify_values(lambda: self._best, attempt)

    def _runs(self, model: Model) -> bool:
        if self._is_late():
            return False
        try:
            _trace(model, {name: self._feeds[name] for name in self._fed})
        except GraphkitError:
            return False
        return True

    def _shrink(self) -> None:
        before = math.inf
        while len(self._nodes) < before:
            before = len(self._nodes)
            self._trim_end()
            self._keep_nearest()
            self._remove_runs()
            self._bypass_nodes()

    # Judging

    def _accepts(self, candidate: Model) -> bool:
        """Whether a candidate still fails, in which case it is the new best."""
        if self._is_late():
            return False
        try:
            fails = bool(self._still_fails(self._presented(candidate)))
        except Exception:
            return False
        if fails:
            self._best = candidate
        return fails

    def _is_late(self) -> bool:
        return time.monotonic() > self._deadline

    def _learn_output_names(self) -> None:
        """If the predicate needs the outputs' names, have each candidate's outputs take them."""
        original, renamed = self._best, self._best.copy()
        graph = renamed.graph
        computed = [value for value in graph.outputs if value.producer is not None]
        names = [value.name for value in computed]
        for value in computed:
            unchecked.set_name(value, unchecked.fresh_name(graph, "output"))
        needs_true_names = not self._accepts(renamed)
        self._best = original
        if needs_true_names:
            # One that looks any name up in a sound model would be misled by borrowed names.
            self._trim_end()
            if all(name in self._best.graph for name in names):
                self._output_names = names

    def _presented(self, candidate: Model) -> Model:
        copy = candidate.copy()
        graph = copy.graph
        missing = [name for name in self._output_names if name not in graph]
        others = [v for v in graph.outputs if v.name not in self._output_names and v.producer]
        for value, name in zip(others, missing, strict=False):
            unchecked.set_name(value, name)
        return copy

    def _keeps(self, nodes: Sequence[Node]) -> bool:
        """Whether the model still fails with only these nodes, with any kind of stand-in."""
        if not nodes or self._is_late() or list(nodes) == self._nodes:
            return False
        kept = set(nodes)
        sources = (value for node in nodes for value in node.reads)
        severed = [v for v in sources if v.producer and v.producer not in kept and not v.tensor]
        recorded = self._recording() if severed else {}
        has_choice = any(value.name in recorded for value in severed)
        stand_ins = list(StandIn) if has_choice else [StandIn.INPUT]
        return any(self._accepts(cut(self._best, nodes, recorded, each)) for each in stand_ins)

    def _edited(self, edit: Callable[[Model], object]) -> bool:
        """Whether the model still fails after an edit."""
        if self._is_late():
            return False
        candidate = self._best.copy()
        try:
            return edit(candidate) is not False and self._accepts(candidate)
        except GraphError:
            return False

    def _recording(self) -> dict[str, Any]:
        """The values of as many of the first nodes as will run."""
        if self._recorded is None:
            self._recorded = {}
            nodes = self._nodes
            runs, fails, count = 0, len(nodes) + 1, len(nodes)
            while fails - runs > 1:
                try:
                    self._recorded = _trace(
                        cut(self._best, nodes[:count], {}, StandIn.INPUT), self._feeds
                    )
                    runs = count
                except GraphkitError:
                    fails = count
                # The last node is the likeliest to be the one that cannot run.
                count = count - 1 if count == len(nodes) else (runs + fails) // 2
        return self._recorded

    # Moves

    def _trim_end(self) -> None:
        """Cut off all that comes after the first node at which the failure shows."""
        while True:
            step = len(self._nodes) // 2
            while step:
                self._keeps(self._nodes[:-step])
                step //= 2
            if not self._step_back():
                return

    def _step_back(self) -> bool:
        """Keep only what one of the last nodes needs, for a failure that shows in few outputs."""
        nodes = self._nodes
        if not nodes:
            return False
        sources = dict.fromkeys(v.producer for v in nodes[-1].reads if v.tensor is None)
        ends = [*(node for node in sources if node is not None), nodes[-1]]
        cones = (set(looking.ancestors([end])) for end in ends)
        needed = ([node for node in nodes if node in cone] for cone in cones)
        return any(map(self._keeps, needed)) or self._keeps(nodes[:-1])

    def _keep_nearest(self) -> None:
        """Try the last node with ever more of those that lead to it: small models are quick."""
        nodes = self._nodes
        nearest = list(_breadth_first(nodes[-1])) if nodes else []
        count = 1
        while count < len(nearest):
            chosen = set(nearest[:count])
            if self._keeps([node for node in nodes if node in chosen]):
                return
            count *= 2

    def _remove_runs(self) -> None:
        """Remove ever shorter runs of nodes, other than the last node."""
        length = len(self._nodes) // 2
        while length:
            start = 0
            while start < len(nodes := self._nodes) - 1 and not self._is_late():
                end = min(start + length, len(nodes) - 1)
                if not self._keeps(nodes[:start] + nodes[end:]):
                    start = end
            length //= 2

    def _bypass_nodes(self) -> None:
        """Take nodes out of a path that has to stay connected."""
        for label in [node.label for node in reversed(self._nodes)]:
            node = looking.find_node(self._best.graph, label)
            if node is not None and len(self._nodes) > 1:
                any(self._edited(_bypassing(label, index)) for index in _like_inputs(node))

    def _open_functions(self) -> bool:
        if not any(node.function for node in self._best.graph.all_nodes()):
            return False
        self._recorded = None
        size = len(self._best.functions)
        return self._edited(passes.inline_functions) and len(self._best.functions) < size

    def _enter_subgraph(self) -> bool:
        """Make a branch or a loop's body the whole model."""
        bodies = [list(body.nodes) for node in self._nodes for body in node.subgraphs]
        entered = any(map(self._keeps, bodies))
        if entered:
            self._recorded = None
        return entered


def _trace(model: Model, feeds: Mapping[str, Any]) -> dict[str, Any]:
    graph = model.graph
    names = [value.name for node in graph.nodes for value in node.outputs if value is not None]
    given = {value.name: feeds[value.name] for value in graph.inputs if value.name in feeds}
    fed = complete_feeds(model, given, seed=0)
    return model.into_session(SessionOptions(optimize=False), HOST).run(fed, names)


def _breadth_first(last: Node) -> Iterator[Node]:
    """A node and those that it needs, nearest first, other than constants."""
    queue, seen = [last], {last}
    for node in queue:
        yield node
        for value in node.reads:
            if value.producer is not None and value.producer not in seen and value.tensor is None:
                seen.add(value.producer)
                queue.append(value.producer)


def _like_inputs(node: Node) -> list[int]:
    """The positions of the inputs that could stand for a node's result."""
    result = node.outputs[0] if node.outputs else None
    return [
        index
        for index, value in enumerate(node.inputs)
        if result is not None and value is not None and value.dtype == result.dtype
        if value.tensor is None
    ]


def _bypassing(label: str, index: int) -> Callable[[Model], bool]:
    def bypass(model: Model) -> bool:
        graph = model.graph
        node, count = graph.node(label), len(graph.nodes)
        read = node.reads
        with model.edit():
            node.bypass(index)
            remove_unused(read)
        return 0 < len(graph.nodes) < count

    return bypass


def _drop_unused_weights(model: Model) -> bool:
    unused = [value for value in model.graph.initializers if not value.is_used]
    model.graph.remove(*unused)
    return bool(unused)


def _drop_unused_inputs(model: Model) -> bool:
    unused = [value for value in model.graph.inputs if not value.is_used]
    model.graph.remove(*unused)
    return bool(unused)


def _drop_unused_functions(model: Model) -> bool:
    count = len(model.functions)
    while True:
        called = {node.function for node in model.all_nodes()}
        unused = [function for function in model.functions if function not in called]
        if not unused:
            return len(model.functions) < count
        for function in unused:
            unchecked.remove_function(model.graph, function)
