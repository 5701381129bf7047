"""Says what kind of random model is wanted, and assembles one."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.feeds.generation import generate_feeds
from graphkit.edit.values import dimension_names
from graphkit.errors import GraphError, GraphkitError, suggest
from graphkit.ir import Graph, Outlet
from graphkit.ir.matching import Pattern
from graphkit.model import Model
from graphkit.ops import ONNX_DOMAIN, Registry, standard_names
from graphkit.runtime import SessionOptions
from graphkit.testing._random import operands
from graphkit.testing._random.draft import Draft, Step, is_small
from graphkit.testing._random.embedding import Choices, embed, operator_step
from graphkit.testing._random.steps import CONTROL_FLOW_STEPS, FUNCTION_STEPS, STEPS
from graphkit.types import FLOAT32, DType

OPSETS = (22, 9, 10, 11, 12, 13, 15, 17, 18, 20)
HOST = ("numpy", "reference")
_OLDEST_OPSET = 9
_DTYPES = (*[np.float32] * 7, np.int64, np.int32, np.float64)
_MAX_TRIES = 2000
_TRIES_FOR_A_MISS = 20


def checked_opsets(opsets: int | Sequence[int]) -> list[int]:
    """The versions that a caller means."""
    versions = [opsets] if isinstance(opsets, int) else list(opsets)
    if not versions or min(versions) < _OLDEST_OPSET:
        raise GraphError(f"Random models need opsets of {_OLDEST_OPSET} or later, not {opsets}.")
    return versions


def checked_choices(pattern: Pattern | None, arguments: Mapping[str, Any] | None) -> Choices:
    """The choices that a caller gives for a pattern's arguments."""
    names = [] if pattern is None else pattern.names
    if not isinstance(arguments, Mapping | None):
        raise GraphError(f"`arguments` maps names to lists of choices, not {arguments!r}.")
    for name, choices in (arguments or {}).items():
        if name not in names:
            raise GraphError(f"The pattern has no argument {name!r}.{suggest(str(name), names)}")
        if not isinstance(choices, list | tuple) or not choices:
            raise GraphError(
                f"The choices for {name!r} are a list of one or more, not {choices!r}."
            )
    return arguments or {}


def steps_for(ops: Iterable[str] | None, control_flow: bool, functions: bool) -> list[Step]:
    """The usual steps, or one for each of some operators."""
    if ops is None:
        optional = [*CONTROL_FLOW_STEPS.values()] * control_flow + [*FUNCTION_STEPS] * functions
        return [*STEPS, *optional]
    names, known = list(ops), standard_names(ONNX_DOMAIN)
    if not names:
        raise GraphError("`ops` lists no operator. Leave it out to get the usual ones.")
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise GraphError(f"There is no standard operator {name!r}.{suggest(str(name), known)}")
    return [
        CONTROL_FLOW_STEPS.get(name) or functools.partial(operator_step, name) for name in names
    ]


def check_buildable(ops: Iterable[str], opsets: Sequence[int]) -> None:
    """Raise for an operator that no model would hold, since a test of it would pass unseen."""
    for name in set(ops).difference(CONTROL_FLOW_STEPS):
        try:
            Recipe(opsets, steps_for([name], False, False)).model(0, 1, is_miss=False)
        except GraphError:
            raise GraphError(
                f"No operands could be guessed for {name} at the opsets {list(opsets)}. Give other "
                "`opsets=`, or write the node as a pattern for `containing=`, with `arguments=`."
            ) from None


def add_outputs(draft: Draft, required: Sequence[Outlet] = ()) -> None:
    """Most loose ends become outputs and the rest stay dead. Any other value may be one too."""
    chosen = [value for value in draft.values[:-1] if draft.one_in(8) == value.is_used]
    others = [value for value in draft.others if not value.is_used]
    for index, value in enumerate(dict.fromkeys([*required, *chosen, *others, *draft.values[-1:]])):
        name = f"y{index}"
        draft.graph.output(value, None if name in draft.graph else name)


@attrs.frozen
class Recipe:
    """Models that hold a pattern, or are made of chosen operators. Each has been run."""

    opsets: Sequence[int]
    steps: Sequence[Step]
    pattern: Pattern | None = None
    choices: Choices = attrs.Factory(dict)
    symbolic: bool = True
    control_flow: bool = True
    has_constant_nodes: bool = True
    registry: Registry | None = None

    def __attrs_post_init__(self) -> None:
        # A faulty pattern is not a guess to try again.
        if self.pattern is not None:
            self.pattern.spellings(Graph("random", max(self.opsets), self.registry))

    def model(self, seed: int | Sequence[int], count: int, is_miss: bool) -> tuple[Model, DType]:
        """A model with some steps besides the pattern, and the type that the pattern works on."""
        generator, errors = np.random.default_rng(seed), []
        below: Callable[[int], int] = lambda count: int(generator.integers(count))  # noqa: E731
        for tried in range(_MAX_TRIES):
            graph = Graph("random", self.opsets[below(len(self.opsets))], self.registry)
            draft = Draft(graph, below, generator, self.steps)
            draft.names = ("N",) if self.symbolic else ()
            draft.has_constant_nodes = self.has_constant_nodes
            dtype = np.dtype(draft.pick(_DTYPES))
            try:
                self._fill(draft, count, dtype, is_miss and tried < _TRIES_FOR_A_MISS)
                return _checked(Model(graph)), dtype
            except GraphkitError as error:
                errors.append(str(error))
        hint = " Give types or values with `arguments=`." if self.pattern else ""
        raise GraphError(
            f"None of {_MAX_TRIES:,} random models would do.{hint} "
            f"The commonest reason: {max(errors, key=errors.count)}"
        )

    def _fill(self, draft: Draft, count: int, dtype: DType, is_miss: bool) -> None:
        graph, results = draft.graph, []
        before = count if self.pattern is None else draft.below(count + 1)
        self._grow(draft, before)
        if self.pattern is not None:
            results = embed(draft, self.pattern, self.choices, dtype, is_miss, self.control_flow)
            draft.values += [v for v in results[::-1] if v.dtype == FLOAT32 and is_small(v.shape)]
            self._grow(draft, count - before)
        elif count and not graph.nodes:
            raise GraphError("No operands were found for any of the operators.")
        if not results and not draft.values:
            self._add_input(draft)
        # An input that is returned takes an Identity, which may not be among the operators.
        if graph.nodes:
            draft.values = [value for value in draft.values if not value.is_input]
        add_outputs(draft, results)

    def _grow(self, draft: Draft, count: int) -> None:
        if count and not draft.values:
            self._add_input(draft)
        for _ in range(count):
            draft.grow()

    def _add_input(self, draft: Draft) -> None:
        shape = operands.any_shape(draft)
        draft.values.append(draft.graph.input("x0", FLOAT32, shape))


def _checked(model: Model) -> Model:
    """Raise unless a model runs at any size. Inference lets `N` meet a 3, and a window overhang."""
    session = model.check(portable=True).into_session(SessionOptions(optimize=False), HOST)
    names = dimension_names(model.graph.inputs)
    for size in (1, 7) if names else (1,):
        results = session.run(generate_feeds(model, dims=dict.fromkeys(names, size)))
        if any(isinstance(each, np.ndarray) and not each.size for each in results.values()):
            raise GraphError("A result is empty.")
    return model
