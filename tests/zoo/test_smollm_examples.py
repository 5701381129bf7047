"""The decoder examples on SmolLM2, against PyTorch's export of it."""

import runpy

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
from benchmarks import zoo
from tests.support import ROOT, run_onnxruntime

STEPS = 6


def generate(path):
    session = onnxruntime.InferenceSession(str(path))
    names = [output.name for output in session.get_outputs()]

    def run(feeds):
        return dict(zip(names, session.run(None, feeds), strict=True))

    return zoo.generate(run, "smollm", STEPS)[:2]


@pytest.fixture(scope="module")
def exported():
    """The tokens and logits of the exported model."""
    return generate(zoo.model("smollm")[0])


@pytest.fixture
def example(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    return lambda name: runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]


def test_the_built_decoder_gives_the_same_logits(example, exported, tmp_path):
    path = tmp_path / "built.onnx"
    example("build_llama")(path)
    onnx.checker.check_model(path, full_check=True)
    shapes = [value.shape for node in gk.load(path).graph.nodes for value in node.outputs]
    assert all(shape is not None and None not in shape for shape in shapes)
    tokens, logits = generate(path)
    assert tokens == exported[0]
    print("largest difference of logits:", np.abs(logits - exported[1]).max())
    np.testing.assert_allclose(logits, exported[1], rtol=0, atol=1e-3)


def test_the_loop_gives_the_same_tokens(example, exported, tmp_path):
    path = tmp_path / "greedy.onnx"
    example("greedy_loop")(zoo.model("smollm")[0], path)
    onnx.checker.check_model(path, full_check=True)
    feeds = {"prompt": np.array([zoo.PROMPT]), "count": np.array(STEPS)}
    assert run_onnxruntime(path, feeds)["tokens"].tolist() == [exported[0]]


@pytest.mark.parametrize("name", ["smollm", "smollm-fused"])
def test_chat_gives_the_same_tokens_from_a_cache_that_grows_in_place(name, exported, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    chat = runpy.run_path(str(ROOT / "examples" / "chat.py"))
    conversation = chat["Conversation"](gk.Session(zoo.model(name)[0]))
    assert list(conversation.reply(zoo.PROMPT, end=-1, most=STEPS)) == exported[0]
    assert all(conversation.binding.inputs[past].room for past in conversation.pasts)
