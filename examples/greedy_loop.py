"""Wrap a decoder in a Loop, so that one run generates a whole reply.

python examples/greedy_loop.py [decoder.onnx]

With no decoder, it takes the one that build_llama.py saves.
"""

import sys
from pathlib import Path
from typing import Any

import build_llama

import graphkit as gk


def greedy(decoder: gk.Model, end_token: int) -> gk.Model:
    """A model that continues each row of `prompt`, until all have ended or for `count` tokens."""
    inputs = decoder.graph.inputs
    pasts = {v.name: v for v in inputs if v.name.startswith("past_key_values")}
    g = gk.Graph("greedy", decoder.opset)
    prompt, count = g.input("prompt", "int64[B,S]"), g.input("count", "int64")

    def step(index: Any, going: Any, ids: Any, seen: Any, ended: Any, *cache: Any) -> list[Any]:
        total = seen + ids.dim(1)
        feeds = {
            "input_ids": ids,
            "attention_mask": g.ones(["B", total], "int64"),
            "position_ids": g.arange(seen, total).expand(ids.shape_of()),
            **dict(zip(pasts, cache, strict=True)),
        }
        results = decoder(**{name: value for name, value in feeds.items() if name in inputs})
        token = ended.where(end_token, results["logits"][:, -1].argmax(-1))
        ended = token.equal(end_token)
        present = [results[name.replace("past_key_values", "present")] for name in pasts]
        return [~ended.all(), token[:, None], total, ended, *present, token]

    empty = [
        g.zeros(["B", past.shape[1], 0, past.shape[3]], past.dtype)
        for past in pasts.values()
        if past.shape and past.dtype
    ]
    *_, tokens = g.loop(step, state=[prompt, 0, g.zeros("B", "bool"), *empty], trips=count)
    g.output(tokens.T, "tokens")
    return gk.Model(g).prune()


def main(
    decoder_path: str | Path, output_path: str | Path = "greedy.onnx", end_token: int = 2
) -> None:
    """Save the wrapped decoder. 2 is SmolLM2's token for the end of a reply."""
    model = greedy(gk.load(decoder_path), end_token)
    print(model.graph)
    model.save(output_path)


if __name__ == "__main__":
    path = Path(sys.argv[1] if sys.argv[1:] else "smollm.onnx")
    if not sys.argv[1:] and not path.exists():
        build_llama.main(path)
    main(path)
