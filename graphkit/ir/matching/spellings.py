"""The ways in which the builder spells one pattern, which depend on the opset and on types."""

from __future__ import annotations

import itertools
from collections.abc import Hashable, Sequence

import attrs

from graphkit.errors import ConstantNeededError, GraphError
from graphkit.ir.core.forward import Graph
from graphkit.ir.matching.callbacks import Callback
from graphkit.ir.matching.terms import Argument, Capture, Literal, Result, Spelling, Step, terms_in
from graphkit.ir.matching.tracing import trace
from graphkit.ops import ONNX_DOMAIN, Trait, has_trait, newest_version
from graphkit.types import FLOAT32, INT64, TensorType, as_dtype

_DOUBLE = as_dtype("double")
"""Stands for every float dtype, as it leaves a pattern's numbers unrounded."""
_INTEGERS = TensorType(INT64)
_MAX_RANK = 6
_CAPTURE_HINT = " To capture an attribute, make its argument keyword-only: `lambda x, *, alpha:`."


@attrs.define
class Speller:
    """Collects a pattern's spellings, leaving out those that a more general one covers."""

    _pattern: Callback
    _formals: Sequence[Argument | Capture]
    _main: Graph
    _spellings: dict[Hashable, Spelling] = attrs.Factory(dict)
    _errors: list[GraphError] = attrs.Factory(list)

    def spellings(self, opset: int) -> list[Spelling]:
        """The different spellings at the newest opset and at that of a graph."""
        newest = newest_version(ONNX_DOMAIN) or opset
        outlines: dict[int, Hashable | None] = dict.fromkeys([newest, opset])
        for type_ in (None, TensorType(_DOUBLE), _INTEGERS):
            for version in outlines:
                outline = self._trace(version, type_)
                outlines[version] = outlines[version] or outline
        if outlines[newest] is None:
            self._trace_ranks(newest, None)
        self._trace(opset, TensorType(as_dtype("float16")))
        if opset != newest and (outlines[opset] is None or outlines[opset] != outlines[newest]):
            # What an older opset spells out may depend on the exact dtype and on the rank.
            self._trace(opset, TensorType(FLOAT32))
            self._trace_ranks(opset, outlines[opset])
        if not self._spellings:
            hint = _CAPTURE_HINT if isinstance(self._errors[0], ConstantNeededError) else ""
            raise GraphError(f"In the pattern: {self._errors[0]}{hint}")
        return list(self._spellings.values())

    def _trace(
        self,
        opset: int,
        type_: TensorType | None,
        typed: Sequence[str] | None = None,
        plain_casts: bool = False,
    ) -> Hashable | None:
        """Trace with a type for some arguments, or all. Gives the outline, or None if it fails."""
        formals = [
            attrs.evolve(formal, traced_type=type_)
            if isinstance(formal, Argument) and (typed is None or formal.name in typed)
            else formal
            for formal in self._formals
        ]
        try:
            spelling = trace(self._pattern, formals, self._main, opset, plain_casts)
        except GraphError as error:
            self._errors.append(error)
            return None
        steps = dict.fromkeys(t.step for t in terms_in(spelling) if isinstance(t, Result))
        operators = [step.op_type for step in steps]
        # Rounding an integer builds Identity, which is not what the pattern x.floor() asks for.
        if type_ is _INTEGERS and "Identity" in operators:
            return None
        outline = tuple(map(_outline, steps))
        if (outline, None) not in self._spellings:
            self._spellings.setdefault((outline, type_ and type_.shape), spelling)
        if "CastLike" in operators and not plain_casts:
            self._trace(opset, type_, typed, plain_casts=True)
        return outline

    def _trace_ranks(self, opset: int, usual: Hashable | None) -> None:
        """For code that depends on a rank, as x.mT does, given its outline without one."""
        names = [formal.name for formal in self._formals if isinstance(formal, Argument)]
        # Few arguments get the rank, since another, like a bias, need not share it.
        choices = [*itertools.combinations(names, 1), *itertools.combinations(names, 2), None]
        for rank in range(1, _MAX_RANK + 1):
            type_ = TensorType(_DOUBLE, (None,) * rank)
            for typed in choices if usual is None else choices[: len(names)]:
                if self._trace(opset, type_, typed) not in (None, usual):
                    break


def _outline(step: Step) -> Hashable:
    target = step.operands.get("to")
    dtype = target.value if isinstance(target, Literal) and step.op_type == "Cast" else None
    is_old = has_trait(step.schema, Trait.OLD_MEANING)
    return step.op_type, frozenset(step.operands), is_old, dtype
