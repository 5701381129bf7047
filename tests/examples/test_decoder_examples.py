"""The decoder examples, on a tiny random checkpoint. tests/zoo runs them on a real one."""

import json
import runpy

import ml_dtypes
import numpy as np
import onnx
import pytest
from safetensors.numpy import save_file

import graphkit as gk
from tests.support import ROOT, run_onnxruntime

CONFIG = {
    "hidden_size": 16, "num_attention_heads": 4, "num_key_value_heads": 2, "num_hidden_layers": 2,
    "rms_norm_eps": 1e-5, "rope_theta": 100.0,
}  # fmt: skip
IN_A_LAYER = {
    "input_layernorm": [16], "post_attention_layernorm": [16], "self_attn.q_proj": [16, 16],
    "self_attn.k_proj": [8, 16], "self_attn.v_proj": [8, 16], "self_attn.o_proj": [16, 16],
    "mlp.gate_proj": [24, 16], "mlp.up_proj": [24, 16], "mlp.down_proj": [16, 24],
}  # fmt: skip
SHAPES = {"embed_tokens": [30, 16], "norm": [16]}
SHAPES |= {f"layers.{i}.{name}": shape for i in range(2) for name, shape in IN_A_LAYER.items()}
RANDOM = np.random.default_rng(0)
CHECKPOINT = {
    f"model.{name}.weight": RANDOM.normal(0, 0.5, shape).astype(ml_dtypes.bfloat16)
    for name, shape in SHAPES.items()
}


def logits_of(ids):
    """Llama on one whole sequence, a head at a time, with complex numbers for the rotations."""
    w = {name[6:-7]: array.astype(np.float64) for name, array in CHECKPOINT.items()}
    turns = np.exp(1j * np.outer(np.arange(len(ids)), [1, 0.1]))

    def norm(x, name):
        return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5) * w[name]

    def turned(x):
        return (x[:, :2] + 1j * x[:, 2:]) * turns

    x = w["embed_tokens"][ids]
    for layer in ("layers.0", "layers.1"):
        h, heads = norm(x, f"{layer}.input_layernorm"), []
        q, k, v = (
            np.split(h @ w[f"{layer}.self_attn.{n}_proj"].T, c, 1)
            for n, c in zip("qkv", (4, 2, 2), strict=True)
        )
        for head in range(4):
            powers = np.tril(np.exp((turned(q[head]) @ turned(k[head // 2]).conj().T).real / 2))
            heads.append(powers / powers.sum(1, keepdims=True) @ v[head // 2])
        x = x + np.hstack(heads) @ w[f"{layer}.self_attn.o_proj"].T
        h = norm(x, f"{layer}.post_attention_layernorm")
        gate, up = h @ w[f"{layer}.mlp.gate_proj"].T, h @ w[f"{layer}.mlp.up_proj"].T
        x = x + (gate / (1 + np.exp(-gate)) * up) @ w[f"{layer}.mlp.down_proj"].T
    return norm(x, "norm") @ w["embed_tokens"].T


@pytest.fixture(params=[18, 23])
def decoder(request, tmp_path, monkeypatch):
    """The path of a decoder that the example built."""
    monkeypatch.syspath_prepend(ROOT / "examples")
    example, path = runpy.run_path(str(ROOT / "examples" / "build_llama.py")), tmp_path / "m.onnx"
    if request.param == 23:
        save_file(CHECKPOINT, tmp_path / "model.safetensors")
        (tmp_path / "config.json").write_text(json.dumps(CONFIG))
        example["main"](path, tmp_path)
    else:
        example["build"](CONFIG, CHECKPOINT, request.param).save(path)
    return path


def test_build_llama(decoder):
    onnx.checker.check_model(decoder, full_check=True)
    model = gk.load(decoder)
    shapes = [value.shape for node in model.graph.nodes for value in node.outputs]
    assert all(shape is not None and None not in shape for shape in shapes)
    assert model.graph.outputs["present.1.key"].shape == ("B", 2, "P + S", 4)

    ids, session = np.array([[3, 1, 4, 1, 5, 9], [2, 7, 1, 8, 2, 8]]), model.into_session()
    expected = np.array([logits_of(row) for row in ids])
    cache = {v.name: np.zeros((2, 2, 0, 4), np.float32) for v in model.graph.inputs[3:]}
    for start, stop in [(0, 3), (3, 5), (5, 6)]:
        feeds = {"input_ids": ids[:, start:stop], "attention_mask": np.ones((2, stop), np.int64)}
        feeds |= {"position_ids": np.tile(np.arange(start, stop), (2, 1)), **cache}
        for results in (session.run(feeds), run_onnxruntime(decoder, feeds)):
            np.testing.assert_allclose(results["logits"], expected[:, start:stop], atol=1e-4)
        cache = {name: results[name.replace("past_key_values", "present")] for name in cache}


def test_greedy_loop(decoder, tmp_path):
    rows = [[3, 1, 4], [2, 7, 1]]
    for row in rows * 6:
        row.append(logits_of(row)[-1].argmax())
    prompt, replies = np.array(rows)[:, :3], np.array(rows)[:, 3:]
    end, path = int(replies[0, 2]), tmp_path / "greedy.onnx"
    runpy.run_path(str(ROOT / "examples" / "greedy_loop.py"))["main"](decoder, path, end)
    onnx.checker.check_model(path, full_check=True)
    session = gk.load(path).into_session()
    for batch in (1, 2):
        ended = np.logical_or.accumulate(replies[:batch] == end, 1)
        expected = np.where(ended, end, replies[:batch])[:, : (~ended.all(0)).sum() + 1]
        feeds = {"prompt": prompt[:batch], "count": np.array(6)}
        np.testing.assert_array_equal(run_onnxruntime(path, feeds)["tokens"], expected)
        np.testing.assert_array_equal(session.run(feeds)["tokens"], expected)


def test_a_conversation_remembers_its_turns(decoder, provider):
    chat = runpy.run_path(str(ROOT / "examples" / "chat.py"))
    conversation, read = chat["Conversation"](gk.Session(decoder, providers=[provider])), []
    for prompt in ([3, 1, 4], [1, 5]):
        read += prompt
        for token in conversation.reply(prompt, end=-1, most=3):
            assert token == logits_of(read)[-1].argmax()
            read.append(token)
    assert conversation.length == len(read) == 11
    if provider == "opencl":
        assert all(conversation.binding.inputs[name].room for name in conversation.pasts)


def test_chat_streams_each_reply(decoder, tmp_path, monkeypatch, capsys):
    words = [f"w{index}" for index in range(30)]
    vocabulary = {word: index for index, word in enumerate([*words, "<|im_end|>"])}
    model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
    (tmp_path / "tokenizer.json").write_text(json.dumps({"version": "1.0", "model": model}))
    monkeypatch.setattr("models.smollm", lambda file: tmp_path)
    chat = runpy.run_path(str(ROOT / "examples" / "chat.py"))
    chat["main"](["--model", str(decoder), "--tokens", "2", "one question", "another"])
    first, rate, _, _ = capsys.readouterr().out.splitlines()
    assert first.startswith(words[logits_of([0])[-1].argmax()])
    assert "tokens a second" in rate
