"""Proves an edit by running the model before and after it, and undoes one that fails."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from typing import TypeAlias

import attrs

from graphkit.analysis.compare.batches import compare_batches
from graphkit.analysis.compare.comparison import compare
from graphkit.analysis.compare.repeatable_runs import Backends
from graphkit.analysis.compare.report import Comparison
from graphkit.analysis.compare.resized import compare_resized
from graphkit.analysis.feeds.generation import FeedSets, feed_sets
from graphkit.errors import GraphError
from graphkit.ir import Module
from graphkit.ir.doors.unchecked import guarded
from graphkit.passes.conversions.resizing import resize_inputs
from graphkit.types import Dim


@attrs.frozen
class Proof:
    """What to verify an edit on: feeds, which are generated if None, and a runtime."""

    feeds: FeedSets | None = None
    backend: Backends = None


Verify: TypeAlias = bool | FeedSets | Proof


def as_proof(verify: Verify | None) -> Proof | None:
    """What a `verify` argument asks for, if anything."""
    if verify is False or verify is None:
        return None
    return verify if isinstance(verify, Proof) else Proof(None if verify is True else verify)


@guarded
def verified(
    module: Module, verify: Verify | None = True, batch: int | str | None = None
) -> Iterator[None]:
    """A block of edits that is undone, raising GraphError, if it changes the model's outputs.

    `verify` is True to generate feeds, or the feeds, or False to check nothing. If the block
    sets the batch size to `batch`, each sample of a batch must get its own results.
    """
    if (proof := as_proof(verify)) is None:
        yield
        return
    sets = None if proof.feeds is None else feed_sets(module, proof.feeds)
    before = module.copy()
    with module.edit():
        yield
        if batch is None:
            report = compare(before, module, sets, backend=proof.backend)
        else:
            report = compare_batches(before, module, sets, proof.backend, batch)
        _require(report)


def resize_verified(
    module: Module, shapes: Mapping[str, Iterable[Dim]], loop: bool, verify: Verify | None
) -> None:
    """Resize a model's inputs. With `verify`, that is undone unless the repairs prove right."""
    if (proof := as_proof(verify)) is None:
        resize_inputs(module, shapes, loop)
        return
    sets = [] if proof.feeds is None else feed_sets(module, proof.feeds)
    before = module.copy()
    with module.edit():
        resizing = resize_inputs(module, shapes, loop, is_verified=True)
        assert resizing is not None
        _require(compare_resized(before, module, sets, proof.backend, resizing))


def _require(report: Comparison) -> None:
    if not report.ok:
        raise GraphError(f"The edit was undone, because it changed the outputs.\n{report}")
