"""Chooses the passes of `optimize`, and repeats them until the model stops changing."""

from __future__ import annotations

import contextlib
import importlib
import itertools
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any, TypeAlias

from graphkit.errors import GraphError, suggest
from graphkit.ir import Module
from graphkit.ir.doors import editing, unchecked
from graphkit.passes.optimizations.duplicate_weights import merge_duplicate_weights
from graphkit.passes.optimizations.rewriter import Rewrite, Rewriter
from graphkit.passes.prune import prepared, remove_dead_code
from graphkit.types import refines

Pass: TypeAlias = str | Callable[[Any], object]
"""The name of a built-in pass, or a function that edits the model that it is given."""

_OPTIMIZATIONS = (
    "ifs",
    "no_ops",
    "constants",
    "shapes",
    "common_subexpressions",
    "transposes",
    "reshapes",
    "layouts",
    "casts",
    "slices",
)
"""Files of optimizations/. Each node meets them in this order, so those that remove it lead."""

_FUSIONS = (
    "conv_pad",
    "conv_affine",
    "gemm",
    "layer_norm",
    "rms_norm",
    "gelu",
    "rotary",
    "attention",
    "matmul_scales",
)
"""Files of fusions/, which a node meets next."""

DEFAULT_PASSES = ("dead_code", *_OPTIMIZATIONS, *_FUSIONS, "duplicate_weights")
"""The names of the built-in passes that run unless others are named."""

OPTIONAL_PASSES = ("unroll_loops",)
"""Files of optimizations/ that run only when named, since they can make a model larger."""

_MAX_ROUNDS = 8
"""Keeps time linear. A round follows a chain of any length, so real models need two or three."""


def optimize(
    module: Module,
    passes: Pass | Iterable[Pass] | None = None,
    skip: str | Iterable[str] | None = None,
) -> None:
    """Simplify a model in place, keeping its opset, interface and outputs. Failure changes nothing.

    `passes` lists names from `DEFAULT_PASSES` (all of them if None) and functions that edit the
    model. Names that stand together run until nothing changes, and a function runs once in its
    place. `skip` lists names to leave out.
    """
    chosen = _choose(passes, skip)
    with module.edit():
        for is_builtin, group in itertools.groupby(chosen, lambda each: isinstance(each, str)):
            members = list(group)
            if is_builtin:
                _run_builtin(module, members)
            for each in members:
                if callable(each):
                    each(module)


def _choose(passes: Pass | Iterable[Pass] | None, skip: str | Iterable[str] | None) -> list[Pass]:
    chosen = _listed(DEFAULT_PASSES if passes is None else passes)
    skipped = _listed(() if skip is None else skip)
    known = (*DEFAULT_PASSES, *OPTIONAL_PASSES)
    for name in (*(each for each in chosen if not callable(each)), *skipped):
        if name not in known:
            raise GraphError(
                f"There is no pass named {name!r}.{suggest(str(name), known)} "
                f"The passes are {', '.join(known)}."
            )
    return [each for each in chosen if each not in skipped]


def _listed(passes: Pass | Iterable[Pass]) -> list[Pass]:
    return (
        list(passes) if isinstance(passes, Iterable) and not isinstance(passes, str) else [passes]
    )


def _rewrites_in(name: str) -> list[Rewrite]:
    """The rewrites of one file, in the order in which it defines them."""
    folder = "fusions" if name in _FUSIONS else "optimizations"
    members = vars(importlib.import_module(f"graphkit.passes.{folder}.{name}")).values()
    return [member for member in members if isinstance(member, Rewrite)]


def _run_builtin(module: Module, names: Collection[Pass]) -> None:
    files = [name for name in (*_OPTIMIZATIONS, *_FUSIONS, *OPTIONAL_PASSES) if name in names]
    rewrites = [each for name in files for each in _rewrites_in(name)]
    with _keeping_output_types(module), prepared(module) as mentioned:
        # Training may update the initializers that it names.
        rewriter = Rewriter(rewrites, variables=frozenset(mentioned))
        for _ in range(_MAX_ROUNDS):
            if "dead_code" in names:
                remove_dead_code(module)
            roots = (*module.functions, module.graph)
            changes = sum(rewriter.sweep(root) for root in roots)
            if "duplicate_weights" in names:
                changes += sum(merge_duplicate_weights(root) for root in roots)
            if not changes:
                break


@contextlib.contextmanager
def _keeping_output_types(module: Module) -> Iterator[None]:
    """Edits refine or drop declared types, but those of the outputs are the model's interface."""
    graph = module.graph
    before = [(value.declared_type, value.type) for value in graph.outputs]
    yield
    editing.settle(graph)
    for value, (declared, inferred) in zip(graph.outputs, before, strict=True):
        if declared is None and not refines(value.type, inferred):
            declared = inferred
        if value.declared_type != declared:
            unchecked.set_declared(value, declared)
