"""The public models that the examples use, fetched or built on first use and then cached."""

import runpy
from pathlib import Path

from huggingface_hub import hf_hub_download

MINILM = "Xenova/all-MiniLM-L6-v2"
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"


def minilm(file: str = "onnx/model.onnx") -> Path:
    """A file of the all-MiniLM-L6-v2 sentence encoder, from huggingface.co."""
    return Path(hf_hub_download(MINILM, file))


def minilm_checkpoint() -> Path:
    """The PyTorch weights from which that model was exported."""
    return Path(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))


def smollm(file: str = "model.safetensors") -> Path:
    """The folder with SmolLM2's config.json and another of its files, from huggingface.co."""
    hf_hub_download(SMOLLM, "config.json")
    return Path(hf_hub_download(SMOLLM, file)).parent


def classifier(name: str) -> Path:
    """ "resnet50", "shufflenet" or "squeezenet" as the onnx package has it, with random weights."""
    workloads = runpy.run_path(str(Path(__file__).parent.parent / "benchmarks" / "workloads.py"))
    return Path(workloads["cnn"](name)[0])
