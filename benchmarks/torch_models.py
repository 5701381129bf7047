"""Well-known architectures in PyTorch, with seeded random weights: nothing is downloaded."""

from __future__ import annotations

import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from benchmarks.workloads import Feeds, tokens

if TYPE_CHECKING:
    from torch.nn import Module


def image_classifier(name: str, batch: int) -> tuple[Module, Feeds]:
    import torch
    import torchvision

    network = torchvision.models.get_model(name)
    image = np.random.default_rng(1).standard_normal((batch, 3, 224, 224), np.float32)
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
        elif isinstance(layer, torch.nn.Linear):
            # Some classifiers start at zero, which would hide every fault.
            layer.reset_parameters()
    # One pass in training mode fits the normalisations, so that values neither fade nor explode.
    with torch.no_grad():
        network(torch.randn(4, 3, 224, 224))
    return network, {"image": image}


def text_encoder(layers: int, width: int, batch: int, length: int) -> tuple[Module, Feeds]:
    import torch
    import transformers

    class Encoder(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            config = transformers.BertConfig(
                hidden_size=width, num_hidden_layers=layers, intermediate_size=4 * width
            )
            self.bert = transformers.BertModel(config, add_pooling_layer=False)

        def forward(self, ids: torch.Tensor, mask: torch.Tensor, kinds: torch.Tensor) -> object:
            additive = (1.0 - mask[:, None, None, :].float()) * -1e4
            return self.bert.encoder(self.bert.embeddings(ids, kinds), additive)[0]

    return Encoder(), tokens(batch, length)


MODELS: dict[str, Callable[[], tuple[Module, Feeds]]] = {
    "minilm 1x128": partial(text_encoder, 6, 384, 1, 128),
    "minilm 8x128": partial(text_encoder, 6, 384, 8, 128),
    "bert-base 8x512": partial(text_encoder, 12, 768, 8, 512),
    "vit-b/16 x1": partial(image_classifier, "vit_b_16", 1),
    "resnet50 x1": partial(image_classifier, "resnet50", 1),
    "resnet50 x32": partial(image_classifier, "resnet50", 32),
    "squeezenet x1": partial(image_classifier, "squeezenet1_1", 1),
    "shufflenet-v2 x1": partial(image_classifier, "shufflenet_v2_x1_0", 1),
    "mobilenet-v2 x1": partial(image_classifier, "mobilenet_v2", 1),
    "mobilenet-v2 x32": partial(image_classifier, "mobilenet_v2", 32),
}


def build(name: str) -> tuple[Module, bytes, Feeds]:
    """A network in evaluation mode, the same as an ONNX file, and inputs for both."""
    import torch

    torch.manual_seed(0)
    network, feeds = MODELS[name]()
    network.eval()
    exported = io.BytesIO()
    inputs = tuple(map(torch.from_numpy, feeds.values()))
    # Without gradients, attention takes a fused path that the exporter does not know.
    with warnings.catch_warnings(), torch.enable_grad():
        warnings.simplefilter("ignore")
        torch.onnx.export(
            network, inputs, exported, input_names=list(feeds), opset_version=17, dynamo=False
        )
    return network, exported.getvalue(), feeds
