"""Put image preprocessing, built at opset 18, in front of a classifier of an older opset."""

from pathlib import Path

import numpy as np
from models import classifier

import graphkit as gk

MEAN = [0.485, 0.456, 0.406]
DEVIATION = [0.229, 0.224, 0.225]


def preprocessing() -> gk.Model:
    """From an RGB image of any size to a normalised batch of one, channels first."""
    g = gk.Graph("preprocessing", opset=18)
    image = g.input("image", "uint8[height,width,3]").cast(np.float32)
    resized = g.op.Resize(image, None, None, [224, 224, 3], mode="linear", antialias=1)
    normalised = (resized / 255 - MEAN) / DEVIATION
    g.output(normalised.transpose(2, 0, 1).unsqueeze(0), "pixels")
    return gk.Model(g)


def main(output_path: str | Path = "squeezenet_with_preprocessing.onnx") -> None:
    """Save one model that classifies a raw image."""
    network = gk.load(classifier("squeezenet"))
    both = gk.compose(preprocessing(), network, connect={"pixels": network.graph.inputs[0]})
    print(f"The classifier was at opset {network.opset}, and the result is {both}.")
    both.save(output_path)


if __name__ == "__main__":
    main()
