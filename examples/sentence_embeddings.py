"""Turn MiniLM into a sentence embedder with a few fluent lines, and run it.

python examples/sentence_embeddings.py [where/to/save.onnx]
"""

import sys
import time
from pathlib import Path
from typing import Any

import numpy as np
from models import minilm
from tokenizers import Padding, Tokenizer

import graphkit as gk

SENTENCES = [
    "A cat is sleeping on the sofa.",
    "A kitten naps on the couch.",
    "The central bank raised interest rates.",
    "Borrowing just became more expensive.",
]


def add_pooling(model: gk.Model) -> gk.Model:
    """Append masked mean pooling and L2 normalisation, as the model's only output."""
    g = model.graph
    mask = g["attention_mask"].cast(np.float32).unsqueeze(-1)
    total = (g["last_hidden_state"] * mask).reduce_sum(axes=[1], keepdims=False)
    mean = total / mask.reduce_sum(axes=[1], keepdims=False).clip(1e-9)
    embedding = mean / mean.reduce_l2(axes=[1]).clip(1e-12)
    g.set_outputs([embedding.rename("embedding")])
    return model


def tokenize(path: Path, sentences: list[str]) -> dict[str, Any]:
    """The model's three inputs, padded to the longest sentence."""
    tokenizer = Tokenizer.from_file(str(path))
    tokenizer.padding = Padding()
    encodings = tokenizer.compile().encode_batch(sentences)
    return {
        "input_ids": [encoding.ids for encoding in encodings],
        "attention_mask": [encoding.attention_mask for encoding in encodings],
        "token_type_ids": [encoding.type_ids for encoding in encodings],
    }


def small_network() -> tuple[gk.Model, dict[str, Any]]:
    """A two-layer classifier with random weights, and a batch for it."""
    rng = np.random.default_rng(0)
    g = gk.Graph("mlp")
    hidden = (g.input("x", "float[N,784]") @ rng.standard_normal((784, 256), np.float32)).relu()
    logits = hidden @ rng.standard_normal((256, 10), np.float32) / 256
    g.output(logits.softmax(axis=-1), "probabilities")
    return gk.Model(g), {"x": rng.random((256, 784), np.float32)}


def run_and_report(model: gk.Model, feeds: dict[str, Any]) -> Any:
    """Run twice, since the first run compiles, and print the device and both times."""
    session = model.into_session()
    times = []
    for _ in range(2):
        start = time.perf_counter()
        (result,) = session.run(feeds).values()
        times.append(1000 * (time.perf_counter() - start))
    device = f"OpenCL, {session.device.name}" if session.device else "numpy"
    print(f"Device: {device}\nTime: {times[1]:.1f} ms ({times[0]:.0f} ms for the first run)")
    return result


def main(output_path: str | Path | None = None) -> None:
    try:
        model_path, tokenizer_path = minilm(), minilm("tokenizer.json")
    except Exception as error:  # the hub's client raises many classes when it is out of reach
        print(f"Cannot fetch MiniLM ({type(error).__name__}); we seem to be offline.")
        print("Building and running a small network instead.")
        model, feeds = small_network()
        print("Predicted classes:", run_and_report(model, feeds).argmax(axis=1)[:8])
    else:
        model = add_pooling(gk.load(model_path))
        embeddings = run_and_report(model, tokenize(tokenizer_path, SENTENCES))
        print("Cosine similarities:")
        for sentence, row in zip(SENTENCES, embeddings @ embeddings.T, strict=True):
            print("".join(f"{similarity:7.2f}" for similarity in row), "", sentence)
    if output_path is not None:
        model.save(output_path)


if __name__ == "__main__":
    main(*sys.argv[1:2])
