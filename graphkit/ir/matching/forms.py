"""The forms that the builder gives one pattern, which depend on the opset and on types."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, TypeAlias

import attrs

from graphkit.errors import GraphError
from graphkit.ir.matching.callbacks import Callback
from graphkit.ir.matching.slots import has_old_meaning
from graphkit.ir.matching.terms import Argument, Capture, Form, Literal, Step, steps_of
from graphkit.ir.matching.tracing import trace
from graphkit.ops import ONNX_DOMAIN, newest_version
from graphkit.types import FLOAT32, INT64, TensorType, as_dtype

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
    """One tracing, in which some arguments, or all, are given a type."""

    opset: int
    guise: TensorType | None
    typed: Sequence[str] | None = None
    plain_casts: bool = False

    def dress(self, formals: _Formals) -> list[Argument | Capture]:
        return [
            attrs.evolve(formal, guise=self.guise)
            if isinstance(formal, Argument) and (self.typed is None or formal.name in self.typed)
            else formal
            for formal in formals
        ]


@attrs.define
class _Tailor:
    """Collects the forms of a pattern, leaving out those that a more general one covers."""

    pattern: Callback
    formals: _Formals
    main: Graph
    forms: dict[Hashable, Form] = attrs.Factory(dict)
    errors: list[GraphError] = attrs.Factory(list)

    def run(self, trial: _Trial) -> Hashable | None:
        """Trace the pattern and give the outline of its form; None if it cannot be built so."""
        formals = trial.dress(self.formals)
        try:
            form = trace(self.pattern, formals, self.main, trial.opset, trial.plain_casts)
        except GraphError as error:
            self.errors.append(error)
            return None
        steps = steps_of(*form)
        operators = [step.op_type for step in steps]
        # Rounding an integer builds Identity, which is not what the pattern x.floor() asks for.
        if trial.guise is _INTEGERS and "Identity" in operators:
            return None
        outline = tuple(map(_outline, steps))
        if (outline, None) not in self.forms:
            self.forms.setdefault((outline, trial.guise and trial.guise.shape), form)
        if "CastLike" in operators and not trial.plain_casts:
            self.run(attrs.evolve(trial, plain_casts=True))
        return outline

    def run_ranked(self, opset: int, usual: Hashable | None) -> None:
        """For code that depends on a rank, as x.mT does, given its outline without one."""
        names = [formal.name for formal in self.formals if isinstance(formal, Argument)]
        # Few arguments get the rank, since another, like a bias, need not share it.
        choices = [*itertools.combinations(names, 1), *itertools.combinations(names, 2), None]
        if usual is not None:
            choices = choices[: len(names)]
        for rank in range(1, _MAX_RANK + 1):
            guise = TensorType(_DOUBLE, (None,) * rank)
            for typed in choices:
                if self.run(_Trial(opset, guise, typed)) not in (None, usual):
                    break


def trace_forms(pattern: Callback, formals: _Formals, main: Graph, opset: int) -> list[Form]:
    """The different forms of a pattern, at the newest opset and at that of a graph."""
    newest = newest_version(ONNX_DOMAIN) or opset
    tailor = _Tailor(pattern, formals, main)
    outlines: dict[int, Hashable | None] = dict.fromkeys([newest, opset])
    for guise in (None, TensorType(_DOUBLE), _INTEGERS):
        for version in outlines:
            outline = tailor.run(_Trial(version, guise))
            outlines[version] = outlines[version] or outline
    if outlines[newest] is None:
        tailor.run_ranked(newest, None)
    tailor.run(_Trial(opset, TensorType(as_dtype("float16"))))
    if opset != newest and (outlines[opset] is None or outlines[opset] != outlines[newest]):
        # What an older opset spells out may depend on the exact dtype and on the rank.
        tailor.run(_Trial(opset, TensorType(FLOAT32)))
        tailor.run_ranked(opset, outlines[opset])
    if not tailor.forms:
        error = tailor.errors[0]
        wants_constant = any(clue in str(error) for clue in _ATTRIBUTE_CLUES)
        raise GraphError(f"In the pattern: {error}{_CAPTURE_HINT if wants_constant else ''}")
    return list(tailor.forms.values())


def _outline(step: Step) -> Hashable:
    target = step.slots.get("to")
    dtype = target.value if isinstance(target, Literal) and step.op_type == "Cast" else None
    return step.op_type, frozenset(step.slots), has_old_meaning(step.schema), dtype
