"""Halve MiniLM's size with float16, and measure what that costs in accuracy."""

from pathlib import Path

from models import minilm

import graphkit as gk


def main(output_path: str | Path = "minilm_float16.onnx") -> None:
    """Save a float16 MiniLM that takes and gives the same types as the original."""
    original = gk.load(minilm())
    model = original.copy().to_float16()
    print(gk.compare(original, model))

    model.save(output_path)
    before, after = (Path(path).stat().st_size / 1e6 for path in (minilm(), output_path))
    print(f"{before:.0f} MB -> {after:.0f} MB")


if __name__ == "__main__":
    main()
