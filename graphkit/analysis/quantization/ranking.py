"""Measures the noise that quantisation adds to a model's outputs, in all and node by node."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from graphkit.analysis.compare.closeness import Tolerance
from graphkit.analysis.compare.comparison import run_original
from graphkit.analysis.compare.repeatable_runs import Backends, backend_pair, prepare_alone
from graphkit.analysis.plain_text import printable
from graphkit.analysis.progress import Advance
from graphkit.ir import Module, Node
from graphkit.passes.conversions.quantization import Quantizer
from graphkit.passes.conversions.quantization.layers import as_layer

_LISTED_NODES = 10
_MEASURE = Tolerance(0.0, 0.0, measures=True)


@attrs.frozen(repr=False)
class QuantizationReport:
    """What `Model.quantize` measures with `verify`. It prints as a few lines."""

    snr: Mapping[str, float]
    """Each output's signal-to-noise ratio in decibels, on the feeds where it is least."""
    ranking: Mapping[str, float]
    """By label, the worst output's ratio with only that node quantised. The noisiest is first."""

    def __repr__(self) -> str:
        name = min(self.snr, key=self.snr.__getitem__)
        which = f"output {name!r}" + ", the noisiest," * (len(self.snr) > 1)
        lines = [f"Quantised, {which} has a signal-to-noise ratio of {self.snr[name]:.1f} dB."]
        if self.ranking:
            lines.append(
                "The nodes that add the most error, for keep=, with the ratio for each alone:"
            )
        ranked = list(self.ranking.items())
        lines += [f"  {snr:6.1f} dB  {printable(label)}" for label, snr in ranked[:_LISTED_NODES]]
        if len(ranked) > _LISTED_NODES:
            lines.append(f"  and {len(ranked) - _LISTED_NODES} more")
        return "\n".join(lines)


@attrs.define
class NoiseMeter:
    """Holds a float model's outputs on some feeds, to measure other models against."""

    sets: Sequence[Mapping[str, Any]]
    backend: Backends
    expected: list[dict[str, Any]]

    @staticmethod
    def of(
        module: Module, sets: Sequence[Mapping[str, Any]], backend: Backends, are_generated: bool
    ) -> NoiseMeter:
        """Run the float model."""
        side = prepare_alone(module, backend_pair(backend)[0])
        return NoiseMeter(sets, backend, [run_original(side, one, are_generated) for one in sets])

    def snr(self, module: Module, count: int | None = None) -> dict[str, float]:
        """Each output's least ratio, on the first `count` sets."""
        side = prepare_alone(module, backend_pair(self.backend)[1])
        found: dict[str, float] = {}
        for feeds, expected in zip(self.sets[:count], self.expected, strict=False):
            for name, actual in side.run(feeds).items():
                found[name] = min(found.get(name, math.inf), _ratio(expected[name], actual))
        return found

    def rank(
        self, module: Module, quantizer: Quantizer, kept: set[Node], advance: Advance
    ) -> dict[str, float]:
        """Quantise each layer alone in a copy of the float model, and run that on the first set."""
        places = {node: index for index, node in enumerate(module.graph.all_nodes())}
        layers, found = quantizer.layers(module, kept), dict[str, float]()
        for done, layer in enumerate(layers):
            advance(done, len(layers))
            copy = module.copy()
            nodes = list(copy.graph.all_nodes())
            also_kept = {nodes[places[node]] for node in kept if node in places}
            alone = as_layer(nodes[places[layer.node]])
            assert alone is not None
            quantizer.apply(copy, [alone], also_kept)
            label = layer.node.label
            found[label] = min(found.get(label, math.inf), *self.snr(copy, 1).values(), math.inf)
        return dict(sorted(found.items(), key=lambda entry: entry[1]))


def _ratio(expected: Any, actual: Any) -> float:
    """In decibels. For labels and the like, the noise is the share of elements that differ."""
    verdict = _MEASURE.judge(expected, actual)
    if not math.isnan(verdict.snr):
        return verdict.snr
    if not verdict.problem:
        return math.inf
    if not isinstance(expected, np.ndarray) or expected.shape != np.shape(actual):
        return -math.inf
    return -10 * math.log10(np.mean(expected != actual) or 1.0)
