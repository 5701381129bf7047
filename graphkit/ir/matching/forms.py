"""The forms that the builder gives one pattern, which depend on the opset and on types."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from graphkit.errors import GraphError
from graphkit.ir.matching.callbacks import Callback
from graphkit.ir.matching.slots import has_old_meaning
from graphkit.ir.matching.terms import Argument, Capture, Form, steps_of
from graphkit.ir.matching.tracing import trace
from graphkit.schema import ONNX_DOMAIN, newest_version
from graphkit.types import INT64, TensorType, as_dtype

if TYPE_CHECKING:
    from graphkit.ir.graph import Graph

_Formals: TypeAlias = Sequence[Argument | Capture]

_DOUBLE = as_dtype("double")
"""Stands for every float dtype, as it leaves a pattern's numbers unrounded."""
_INTEGERS = TensorType(INT64)
_MAX_RANK = 6
_ATTRIBUTE_CLUES = ("to be a constant", "not Outlet(")
_CAPTURE_HINT = " To capture an attribute, make its argument keyword-only: `lambda x, *, alpha:`."


@attrs.frozen
class _Trial:
    """One tracing, with the first `count` arguments, or all, given a type."""

    opset: int
    guise: TensorType | None
    count: int | None = None

    def dress(self, formals: _Formals) -> Iterator[Argument | Capture]:
        for index, formal in enumerate(formals):
            typed = self.count is None or index < self.count
            yield (
                attrs.evolve(formal, guise=self.guise)
                if typed and isinstance(formal, Argument)
                else formal
            )


def trace_forms(pattern: Callback, formals: _Formals, main: Graph, opset: int) -> list[Form]:
    """The different forms of a pattern, at the newest opset and at that of a graph."""
    newest = newest_version(ONNX_DOMAIN) or opset
    guises = [None, TensorType(_DOUBLE), _INTEGERS]
    versions = dict.fromkeys([newest, opset])
    trials = [_Trial(version, guise) for guise in guises for version in versions]
    forms, errors = _run(trials, pattern, formals, main)
    if not forms:
        forms, _ = _run(_ranked_trials(newest, len(formals)), pattern, formals, main)
    if not forms:
        wants_constant = any(clue in str(errors[0]) for clue in _ATTRIBUTE_CLUES)
        raise GraphError(f"In the pattern: {errors[0]}{_CAPTURE_HINT if wants_constant else ''}")
    return forms


def _ranked_trials(opset: int, arguments: int) -> Iterator[_Trial]:
    """For code that needs a rank, as x.mT does. A later argument, like a bias, may have another."""
    for rank, count in itertools.product(range(1, _MAX_RANK + 1), range(arguments, 0, -1)):
        yield _Trial(opset, TensorType(_DOUBLE, (None,) * rank), count)


def _run(
    trials: Iterable[_Trial], pattern: Callback, formals: _Formals, main: Graph
) -> tuple[list[Form], list[GraphError]]:
    forms: dict[object, Form] = {}
    errors = []
    for trial in trials:
        try:
            form = trace(pattern, list(trial.dress(formals)), main, trial.opset)
        except GraphError as error:
            errors.append(error)
            continue
        steps = steps_of(*form)
        # Rounding an integer builds Identity, which is not what the pattern x.floor() asks for.
        if trial.guise is _INTEGERS and any(step.op_type == "Identity" for step in steps):
            continue
        outline = [(s.op_type, frozenset(s.slots), has_old_meaning(s.schema)) for s in steps]
        forms.setdefault((*outline, trial.guise and trial.guise.shape), form)
    return list(forms.values()), errors
