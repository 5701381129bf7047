"""Runs a program written for ONNX Runtime: `clients.py NAME RUNTIME RESULTS.npz`."""

import sys
from pathlib import Path

import numpy as np

from benchmarks.workloads import hub


def magika():
    from magika import Magika

    samples = [Path(__file__).read_bytes(), b'{"a": [1, 2, 3], "b": {"c": null}}' * 20]
    results = [Magika().identify_bytes(sample) for sample in samples]
    return {
        "labels": np.array([str(result.output.label) for result in results]),
        "scores": np.array([result.score for result in results]),
    }


def fastembed():
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    repo = "Xenova/all-MiniLM-L6-v2"
    for file in (
        "config.json",
        "special_tokens_map.json",
        "tokenizer.json",
        "tokenizer_config.json",
    ):
        hub(repo, file)
    folder = hub(repo, "onnx/model.onnx").parent.parent
    TextEmbedding.add_custom_model(repo, PoolingType.MEAN, True, ModelSource(hf=repo), 384)
    model = TextEmbedding(repo, specific_model_path=str(folder))
    sentences = ["A red fish.", "Two blue fish swim up a long and winding river.", "No"]
    return {"vectors": np.array(list(model.embed(sentences)))}


def silero_vad():
    import torch
    from silero_vad import load_silero_vad

    model, time = load_silero_vad(onnx=True), np.arange(16 * 512) / 16000
    hum = sum(np.sin(2 * np.pi * 140 * k * time * (1 + time / 5)) / k for k in range(1, 12)) / 5
    chunks = torch.from_numpy(hum.astype(np.float32)).split(512)
    return {"speech": np.array([model(chunk, 16000).item() for chunk in chunks])}


def piper_tts():
    from piper import PiperVoice, SynthesisConfig

    file = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    voice = PiperVoice.load(*(hub("rhasspy/piper-voices", name) for name in (file, f"{file}.json")))
    (chunk,) = voice.synthesize("Hello there.", SynthesisConfig(noise_scale=0, noise_w_scale=0))
    return {"audio": chunk.audio_float_array}


if __name__ == "__main__":
    name, runtime, target = sys.argv[1:]
    if runtime == "graphkit":
        import graphkit.ort

        graphkit.ort.install()
    results = globals()[name]()
    assert sys.modules["onnxruntime"].__name__.startswith(runtime)
    np.savez(target, **results)
