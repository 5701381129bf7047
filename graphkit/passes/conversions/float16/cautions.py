"""Words what the caller should know of a conversion to float16."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from graphkit.ir import Module, Node, Outlet
from graphkit.ir.doors import looking
from graphkit.passes.conversions.float16.fragile import Fragility
from graphkit.passes.conversions.float16.precisions import Precisions
from graphkit.passes.conversions.float16.ranges.estimates import SMALLEST_NORMAL
from graphkit.types import FLOAT16

_FEW_WEIGHTS = 4096
_FEW_NODES = 20
"""With fewer elements or nodes than these, a small share says nothing."""


def cautions(module: Module, chosen: Precisions, fragility: Fragility) -> Iterator[str]:
    """The warnings, worded before the model changes."""
    main = module.graph
    narrowed = [value for value in main.inputs if chosen.produced.get(value) == FLOAT16]
    at_risk = [v for v in narrowed if _is_unfit(v, fragility) or fragility.is_delicate_input(v)]
    at_risk += [
        value
        for index, value in enumerate(main.outputs)
        if chosen.returned[main, index] == FLOAT16
        and value in chosen.produced
        and _is_unfit(value, fragility)
    ]
    if at_risk:
        names = ", ".join(dict.fromkeys(repr(value.name) for value in at_risk))
        yield (
            f"float16 may lack the range or the digits for {names}. With keep_io=True, inputs and "
            "outputs stay float32."
        )
    yield from _shortfall(module, chosen)


def _is_unfit(value: Outlet, fragility: Fragility) -> bool:
    return fragility.overflows(value) or 0 < fragility.ranges[value].magnitude < SMALLEST_NORMAL


def _shortfall(module: Module, chosen: Precisions) -> Iterator[str]:
    """Says so if little was converted, leaving aside what the caller asked to keep."""
    readers: dict[Node, bool] = {}
    for node in module.all_nodes():
        reads = {chosen.read.get((node, index)) for index in range(len(node.inputs))} - {None}
        is_opaque = node.schema is None and node.function is None
        if node not in chosen.kept and (reads or is_opaque):
            readers[node] = FLOAT16 in reads
    weights = {
        value: tensor.size
        for value, tensor in chosen.constants.items()
        if any(node in readers for node, _ in looking.uses(value))
        and chosen.kept.isdisjoint(node for node, _ in looking.uses(value))
    }
    halved = sum(size for value, size in weights.items() if chosen.produced[value] == FLOAT16)
    converted, total = sum(readers.values()), sum(weights.values())
    is_little = (total > _FEW_WEIGHTS and halved < total / 2) or (
        len(readers) > _FEW_NODES and converted < len(readers) / 4
    )
    if not chosen.produced and not readers:
        yield "Nothing was converted to float16: the model has no float32 tensors."
    elif is_little or (not converted and (readers or not chosen.kept)):
        left = Counter(node.op_type for node, is_halved in readers.items() if not is_halved)
        common = ", ".join(f"{count} {name}" for name, count in left.most_common(5))
        yield (
            f"{'Little' if converted or halved else 'Nothing'} was converted to float16: "
            f"{converted} of {len(readers)} nodes and {halved:,} of {total:,} weights. "
            + (f"Most of the rest are {common}. " if left else "")
            + "A node stays in float32 if its operator is unknown or takes no float16, or if its "
            "values may not fit; feeds= shows what they really are."
        )
