"""Splitting, freezing and new weights, on models as the exporters write them."""

import numpy as np
import onnx
import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.numpy import load_file

import graphkit as gk
from benchmarks import zoo
from tests.support import assert_close, run_onnxruntime, run_stages


@pytest.mark.parametrize(
    "name",
    ["distilbert", "distilbert-legacy", "dinov2", "mobilenet-qdq", "swin-legacy", "smollm-int4"],
)
def test_the_stages_compute_the_model(name, tmp_path):
    path, feeds = zoo.model(name)
    model, files = gk.load(path), [tmp_path / f"{index}.onnx" for index in range(3)]
    for stage, file in zip(model.split(3), files, strict=True):
        stage.save(file)
        # onnx refuses the whole of that model too, for its SimplifiedLayerNormalization.
        if name != "smollm-int4":
            onnx.checker.check_model(file, full_check=True)
    assert_close(run_stages(files, feeds), run_onnxruntime(path, feeds))
    for file in list(tmp_path.iterdir()):
        file.unlink()


@pytest.mark.parametrize("name", ["distilbert", "distilbert-legacy"])
def test_a_scope_is_the_same_from_either_exporter(name):
    path, feeds = zoo.model(name)
    model = gk.load(path)
    layer = model.extract(scope="transformer.layer.2")
    assert layer.summary().parameters == pytest.approx(7_087_872, abs=200)
    assert len(model.graph.find("Softmax", scope="layer.*.attention")) == 6
    assert_close(run_stages(model.split(at="layer.3"), feeds), run_onnxruntime(path, feeds))


def test_freezing_the_rate_leaves_one_branch():
    path, feeds = zoo.model("silero")
    model, expected = gk.load(path), run_onnxruntime(path, feeds)
    size = model.summary().parameters
    model.freeze({"sr": int(feeds.pop("sr"))}).optimize()
    assert model.summary().parameters < 0.6 * size
    assert_close(run_onnxruntime(model, feeds), expected)


@pytest.mark.filterwarnings("error::UserWarning:tests")
@pytest.mark.parametrize("name", ["distilbert", "distilbert-legacy"])
def test_a_real_checkpoint_is_placed(name):
    import transformers

    path, feeds = zoo.model(name)
    base = hf_hub_download(zoo.DISTILBERT, "model.safetensors")
    rng = np.random.default_rng(0)
    tuned = {
        k: v + 0.01 * rng.standard_normal(v.shape, np.float32) for k, v in load_file(base).items()
    }
    module = zoo.distilbert(transformers).eval()
    module.load_state_dict({k: torch.from_numpy(v) for k, v in tuned.items()})
    expected = module(**{k: torch.from_numpy(v) for k, v in feeds.items()})[0].detach().numpy()
    model = gk.load(path).load_weights(tuned, like=base)
    assert_close(run_onnxruntime(model, feeds), {"out": expected})


class Mixed(torch.nn.Module):
    """Layers that exporters fold, reorder, slice and merge."""

    def __init__(self):
        super().__init__()
        nn = torch.nn
        self.stem = nn.Sequential(
            nn.Conv1d(3, 16, 3, bias=False), nn.BatchNorm1d(16), nn.ReLU(),
            nn.Conv1d(16, 16, 1), nn.BatchNorm1d(16, eps=1e-3),
        )  # fmt: skip
        self.recurrent = nn.LSTM(16, 16, batch_first=True)
        self.attention = nn.MultiheadAttention(16, 2, batch_first=True)
        self.norms = nn.ModuleList([nn.LayerNorm(16), nn.LayerNorm(16)])
        self.head = nn.Linear(16, 16)
        for bias in (self.attention.in_proj_bias, self.attention.out_proj.bias):
            nn.init.normal_(bias)

    def forward(self, x):
        x = self.norms[0](self.stem(x).transpose(1, 2))
        y = self.recurrent(x)[0]
        return self.head(self.norms[1](self.attention(x, y, y)[0]))


@pytest.mark.parametrize("dynamo", [True, False])
def test_an_untrained_export_takes_trained_weights(dynamo, tmp_path):
    torch.manual_seed(0)
    module, x, path = Mixed().eval(), torch.randn(1, 3, 7), tmp_path / "m.onnx"
    torch.onnx.export(module, (x,), path, input_names=["x"], output_names=["y"], dynamo=dynamo)
    base = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    for tensor in module.state_dict().values():
        if tensor.is_floating_point():
            tensor += 0.2 * torch.rand_like(tensor)
    model = gk.load(path).load_weights(module.state_dict(), like=base).check(portable=True)
    assert_close(run_onnxruntime(model, {"x": x.numpy()}), {"y": module(x).detach().numpy()})
