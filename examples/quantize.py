"""Quantise a classifier to 8 bits, and leave its noisiest layers in floats."""

from pathlib import Path

import numpy as np
from models import classifier

import graphkit as gk


def main(output_path: str | Path = "squeezenet_int8.onnx") -> list[gk.QuantizationReport]:
    """Save a static int8 SqueezeNet, and return the reports on both attempts."""
    source = classifier("squeezenet")
    model, random = gk.load(source), np.random.default_rng(0)
    # Real images belong here. They may come from a generator, since only statistics are kept.
    images = [random.standard_normal((1, 3, 224, 224), np.float32) for _ in range(2)]

    reports: list[gk.QuantizationReport] = []
    model.copy().quantize("static", images, verify=True, report=reports.append)
    noisiest = list(reports[0].ranking)[:2]
    model.quantize("static", images, keep=noisiest, verify=True, report=reports.append)
    print(*reports, sep="\n")

    model.save(output_path)
    before, after = (Path(path).stat().st_size / 1e6 for path in (source, output_path))
    print(f"{before:.1f} MB -> {after:.1f} MB")
    return reports


if __name__ == "__main__":
    main()
