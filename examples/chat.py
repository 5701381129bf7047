"""Chat with SmolLM2, streaming its replies. The cache stays on the device from turn to turn.

python examples/chat.py [--model decoder.onnx] [question ...]

With no question it reads them from the terminal. With no model, build_llama.py makes one.
"""

import argparse
import json
import sys
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from build_llama import build
from models import smollm
from safetensors.numpy import load_file
from tokenizers import Tokenizer

import graphkit as gk

END = "<|im_end|>"


class Conversation:
    """A decoder, and the cache of all that it has read."""

    def __init__(self, session: gk.Session) -> None:
        self.session, self.binding, self.length = session, session.io_binding(), 0
        self.pasts = [each.name for each in session.inputs if each.name.startswith("past_key")]
        self.takes_positions = "position_ids" in session.inputs
        for name in self.pasts:
            past = session.inputs[name]
            assert past.shape is not None
            # Some exporters name the depth of a head. SmolLM2's is 64.
            depth = past.shape[3] if isinstance(past.shape[3], int) else 64
            self.binding.bind_input(name, np.zeros((1, past.shape[1], 0, depth), past.dtype))

    def read(self, tokens: Sequence[int]) -> int:
        """Add some tokens to the cache, and give the likeliest next one."""
        start, self.length = self.length, self.length + len(tokens)
        self.binding.bind_input("input_ids", np.array([tokens]))
        self.binding.bind_input("attention_mask", np.ones((1, self.length), np.int64))
        if self.takes_positions:
            self.binding.bind_input("position_ids", np.arange(start, self.length)[None])
        results = self.session.run_bound(self.binding)
        for name in self.pasts:
            self.binding.bind_input(name, results[name.replace("past_key_values", "present")])
        return int(results["logits"].numpy()[0, -1].argmax())

    def reply(self, prompt: Sequence[int], end: int, most: int) -> Iterator[int]:
        """The tokens that follow a prompt, up to `end`, which is neither given nor read."""
        token = self.read(prompt)
        for _ in range(most):
            if token == end:
                break
            yield token
            token = self.read([token])


def load_decoder(path: Path | None) -> gk.Session:
    if path is not None:
        return gk.Session(path)
    folder = smollm()
    config = json.loads((folder / "config.json").read_text())
    return build(config, load_file(folder / "model.safetensors")).into_session()


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("questions", nargs="*")
    parser.add_argument("--model", type=Path, help="an export of SmolLM2-135M-Instruct")
    parser.add_argument("--tokens", type=int, default=200, help="the most in one reply")
    given = parser.parse_args(arguments)
    tokenizer = Tokenizer.from_file(str(smollm("tokenizer.json") / "tokenizer.json")).compile()
    conversation, (end,) = Conversation(load_decoder(given.model)), tokenizer.encode(END).ids
    if not given.questions:
        print("Ask a question on each line, and end with Ctrl-D.")
    for question in given.questions or map(str.strip, sys.stdin):
        closing = f"{END}\n" if conversation.length else ""
        turn = f"{closing}<|im_start|>user\n{question}{END}\n<|im_start|>assistant\n"
        stream, start, times = tokenizer.decode_stream(), time.perf_counter(), []
        for token in conversation.reply(tokenizer.encode(turn).ids, end, given.tokens):
            times.append(time.perf_counter())
            print(stream.step(token) or "", end="", flush=True)
        if times:
            rate = len(times) / (time.perf_counter() - times[0])
            print(f"\n[{rate:.0f} tokens a second, after {times[0] - start:.2f} s for the first]")


if __name__ == "__main__":
    main()
