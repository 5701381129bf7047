"""Cut one encoder layer out of MiniLM, by the scope in its nodes' names."""

from pathlib import Path

from models import minilm

import graphkit as gk


def main(output_path: str | Path = "minilm_layer1.onnx") -> None:
    """Save the layer as a model that takes the hidden states and the mask."""
    layer = gk.load(minilm()).extract(scope="/encoder/layer.1")
    hidden, mask = layer.graph.inputs
    hidden.rename("hidden")
    mask.rename("mask")
    layer.graph.outputs[0].rename("next_hidden")
    print(layer.graph)
    layer.save(output_path)


if __name__ == "__main__":
    main()
