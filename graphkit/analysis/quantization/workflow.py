"""Takes a model through calibration, quantisation and verification, as one transaction."""

from __future__ import annotations

import numbers
from collections.abc import Callable
from typing import Any

from graphkit.analysis.compare.verification import Proof, Verify, as_proof
from graphkit.analysis.feeds.generation import complete_feeds, feed_sets
from graphkit.analysis.progress import Tasks, on_terminal, unseen
from graphkit.analysis.quantization.calibration import Calibration, calibrate
from graphkit.analysis.quantization.ranking import NoiseMeter, QuantizationReport
from graphkit.edit.selection import Selection
from graphkit.errors import GraphError, expect, first_few, warn
from graphkit.ir import Module
from graphkit.passes.conversions.quantization import Quantizer, Settings, prepare_model
from graphkit.passes.conversions.quantization.activations import Observations
from graphkit.passes.conversions.quantization.convert import shortfall
from graphkit.passes.conversions.quantization.storage import Rounder

_LISTED_NODES = 5


def quantize(
    module: Module,
    settings: Settings,
    calibration: Calibration | None,
    keep: Selection,
    verify: Verify | None,
    min_snr: float,
    report: Callable[[QuantizationReport], object] | None,
    progress: bool | Tasks,
) -> None:
    """See `Model.quantize`."""
    expect(min_snr, numbers.Real, "min_snr is a number of decibels")
    if report is not None and not callable(report):
        raise GraphError(f"report is a function such as print, or None, not {report!r:.200}.")
    if settings.mode == "static" and calibration is None:
        raise GraphError(
            'Mode "static" needs calibration=, some typical feeds. Mode "dynamic" needs none.'
        )
    task = progress if callable(progress) else on_terminal if progress else unseen
    quantizer, proof = Quantizer(Rounder(settings, Observations())), as_proof(verify)
    with module.edit():
        kept = prepare_model(module, settings, keep)
        layers, samples = quantizer.layers(module, kept), []
        messages = list(shortfall(module, layers, kept))
        if calibration is not None:
            values, observations = (
                quantizer.watch(module, layers, kept),
                quantizer.rounder.observations,
            )
            with task("calibrating") as advance:
                samples = calibrate(module, calibration, values, observations, advance)
        if proof is not None:
            meter = _meter(module, proof, samples)
            with task("ranking the nodes") as advance:
                ranking = meter.rank(module, quantizer, kept, advance)
        with task("quantising") as advance:
            uncalibrated = quantizer.apply(module, layers, kept, advance)
        if uncalibrated:
            listed = first_few(map(repr, uncalibrated), _LISTED_NODES)
            messages.append(
                f"Calibration gave these nodes nothing but zeros, so they are dynamic: {listed}."
            )
        if proof is not None and (snr := meter.snr(module)):
            found = QuantizationReport(snr, ranking)
            if min(snr.values()) < min_snr:
                raise GraphError(
                    f"The quantisation was undone, because it fell short of min_snr={min_snr:g}."
                    f"\n{found}"
                )
            if report is not None:
                report(found)
        for message in messages:
            warn(message)


def _meter(module: Module, proof: Proof, samples: list[dict[str, Any]]) -> NoiseMeter:
    given = samples if proof.feeds is None else feed_sets(module, proof.feeds)
    sets = [complete_feeds(module, one, seed=0) for one in given or [{}]]
    return NoiseMeter.of(module, sets, proof.backend, are_generated=not given)
