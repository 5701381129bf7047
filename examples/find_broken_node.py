"""Break one node of an optimised MiniLM, find it by comparing with the original, and mend it."""

from pathlib import Path

from models import minilm

import graphkit as gk


def main(output_path: str | Path = "minilm_mended.onnx") -> str:
    """Save the mended model, and return the label of the node that was to blame."""
    original = gk.load(minilm())
    model = original.copy().convert_opset(20).optimize()
    model.graph.find(op="LayerNormalization")[7].attrs["epsilon"] = 0.1

    report = gk.compare(original, model)
    print(report)
    culprit = report.first_divergence
    assert culprit is not None

    culprit.attrs["epsilon"] = 1e-12
    print(gk.compare(original, model))
    model.save(output_path)
    return culprit.label


if __name__ == "__main__":
    main()
