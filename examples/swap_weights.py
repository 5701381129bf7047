"""Put fine-tuned weights into an exported MiniLM, without exporting it again."""

from pathlib import Path

from models import minilm, minilm_checkpoint
from safetensors.numpy import load_file

import graphkit as gk


def main(output_path: str | Path = "minilm_tuned.onnx") -> None:
    """Save the model with the weights of `tuned`, which may as well be a safetensors file."""
    base = minilm_checkpoint()
    # This stands in for training: it changes every tensor of the encoder a little.
    tuned = {name: 1.05 * w for name, w in load_file(base).items() if name.startswith("encoder.")}

    model = gk.load(minilm())
    print(f"{sum(name not in model.weights for name in tuned)} of {len(tuned)} were renamed")
    model.load_weights(tuned, like=base)
    model.save(output_path)


if __name__ == "__main__":
    main()
