"""Split MiniLM into stages of about equal weight, and run them one after another."""

from pathlib import Path

import numpy as np
from models import minilm

import graphkit as gk


def main(folder: str | Path = ".") -> list[Path]:
    """Save three stages, and check that together they compute what the model does."""
    model = gk.load(minilm())
    paths = [Path(folder, f"minilm.{index}.onnx") for index in range(3)]
    for stage, path in zip(model.split(3), paths, strict=True):
        stage.save(path)
        print(path, stage.graph)

    values = feeds = gk.generate_feeds(model)
    for path in paths:
        values = gk.load(path).into_session(providers=["numpy"]).run(values)
    for name, expected in model.into_session(providers=["numpy"]).run(feeds).items():
        np.testing.assert_allclose(values[name], expected, atol=1e-4)
    return paths


if __name__ == "__main__":
    main()
