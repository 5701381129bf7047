"""Make classifiers that were exported for one image at a time take any number."""

from pathlib import Path

import numpy as np
from models import classifier

import graphkit as gk


def main(output_path: str | Path = "resnet50_dynamic.onnx", name: str = "resnet50") -> None:
    """Save the classifier with a dynamic batch, after running it on three images."""
    model = gk.load(classifier(name))
    fixed = model.copy()
    model.set_batch("N")
    print(gk.diff(fixed, model))

    images = np.random.default_rng(0).standard_normal((3, 3, 224, 224), np.float32)
    (logits,) = model.into_session().run([images]).values()
    print(f"{name}: classes {logits.argmax(axis=1)}")
    model.save(output_path)


if __name__ == "__main__":
    main()
    main("shufflenet_dynamic.onnx", "shufflenet")
