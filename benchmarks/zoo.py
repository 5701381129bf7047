"""Models as today's tools write them, with seeded inputs. They join those of workloads.py.

    python -m benchmarks.zoo [NAME ...]   # build them (about five minutes and 3 GB for all)
    path, feeds = model("minilm-fused")
    tokens, logits, seconds = generate(run, "smollm-int4", 64)

`make test-zoo` installs what building needs. Using a built model needs only numpy and onnx.
"""

from __future__ import annotations

import importlib.util
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import onnx

from benchmarks.workloads import CACHE, workload

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
SMOLLM = "HuggingFaceTB/SmolLM2-135M-Instruct"
DISTILBERT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
PROMPT = [1, 4093, 198, 36971, 1701, 260, 6376, 314, 4461, 30, 2, 198, 1, 520, 9531, 198]
RECIPES = {}
"""A name to a function that writes the model at a path and returns its feeds."""


def model(name):
    folder = CACHE / name
    path, stored = folder / "model.onnx", folder / "feeds.npz"
    if not stored.exists():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        np.savez(stored, **RECIPES[name](path))
    feeds = np.load(stored)
    return path, {k: v.astype(object) if v.dtype.kind == "U" else v for k, v in feeds.items()}


# PyTorch's two exporters.


def text(length):
    ids = np.random.default_rng(0).integers(100, 5000, (1, length))
    return {"input_ids": ids, "attention_mask": np.ones_like(ids)}


def image(*shape):
    return {"pixel_values": np.random.default_rng(0).standard_normal((1, *shape), np.float32)}


def exported(name, make, feeds, dynamo):
    """`make` takes the transformers module. Text gets an open length; images keep their size."""

    def write(path):
        import torch
        import transformers

        class FirstOutput(torch.nn.Module):
            def __init__(self, inner):
                super().__init__()
                self.inner = inner

            def forward(self, *values):
                return self.inner(**dict(zip(feeds, values, strict=True)))[0]

        torch.manual_seed(0)
        inner = make(transformers)
        if not getattr(inner.config, "name_or_path", ""):  # random weights that keep their scale
            for layer in inner.modules():
                if isinstance(layer, torch.nn.Conv2d):
                    torch.nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.weight.data.uniform_(0.8, 1.2), layer.bias.data.normal_(0, 0.1)
        options = {"external_data": False} if dynamo else {"opset_version": 17}
        if "input_ids" in feeds and dynamo:
            options["dynamic_shapes"] = (tuple({1: torch.export.Dim.DYNAMIC} for _ in feeds),)
        elif "input_ids" in feeds:
            options["dynamic_axes"] = {k: {0: "batch", 1: "seq"} for k in feeds}
        torch.onnx.export(
            FirstOutput(inner).eval(), tuple(map(torch.from_numpy, feeds.values())), str(path),
            input_names=list(feeds), output_names=["out"], dynamo=dynamo, verbose=False, **options,
        )  # fmt: skip
        return feeds

    RECIPES[name] = write


def distilbert(t):
    return t.AutoModelForSequenceClassification.from_pretrained(DISTILBERT)


def classifier(family):
    def make(t):
        return getattr(t, f"{family}ForImageClassification")(
            getattr(t, f"{family}Config")(num_labels=1000)
        )

    return make


exported("distilbert", distilbert, text(64), True)
exported("distilbert-legacy", distilbert, text(64), False)
exported(
    "dinov2",
    lambda t: t.AutoModel.from_pretrained("facebook/dinov2-small"),
    image(3, 224, 224),
    True,
)
exported("mobilenet", classifier("MobileNetV2"), image(3, 224, 224), True)
exported("swin-legacy", classifier("Swin"), image(3, 224, 224), False)
exported("mobilevit-legacy", classifier("MobileViT"), image(3, 256, 256), False)
exported("mobilevit", classifier("MobileViT"), image(3, 256, 256), True)
exported("mobilevit-320", classifier("MobileViT"), image(3, 320, 320), True)  # the same weights


# Decoders with a key-value cache. Their feeds are the prompt with an empty cache.


def prompt_feeds(path, heads, width):
    feeds = {"input_ids": np.array([PROMPT]), "attention_mask": np.ones((1, len(PROMPT)), np.int64)}
    feeds["position_ids"] = np.arange(len(PROMPT))[None]
    inputs = onnx.load(path, load_external_data=False).graph.input
    return {v.name: feeds.get(v.name, np.zeros((1, heads, 0, width), np.float32)) for v in inputs}


def plain_decoder(name, make):
    """In standard operators, with the inputs and outputs named as Optimum names them."""

    def write(path):
        import torch
        import transformers

        torch.manual_seed(0)
        inner = make(transformers).float().eval()
        inner.set_attn_implementation("eager")
        config = inner.config
        heads, width = config.num_key_value_heads, config.head_dim
        slots = [f"{i}.{k}" for i in range(config.num_hidden_layers) for k in ("key", "value")]
        past, present = (
            [f"{prefix}.{s}" for s in slots] for prefix in ("past_key_values", "present")
        )

        class Step(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.inner = inner

            def forward(self, ids, mask, positions, *cached):
                cache = transformers.DynamicCache()
                for layer in range(config.num_hidden_layers):
                    cache.update(cached[2 * layer], cached[2 * layer + 1], layer)
                seen = (torch.arange(mask.shape[1]) <= positions[:, None, :, None]) & (
                    mask[:, None, None] > 0
                )
                bias = torch.where(seen, 0.0, -1e30)
                out = self.inner(
                    input_ids=ids,
                    attention_mask=bias,
                    position_ids=positions,
                    past_key_values=cache,
                )
                return out.logits, *[
                    t for layer in out.past_key_values.layers for t in (layer.keys, layer.values)
                ]

        axes = {name: {0: "batch", 1: "seq"} for name in ("input_ids", "position_ids", "logits")}
        axes |= {"attention_mask": {0: "batch", 1: "total"}}
        axes |= {name: {0: "batch", 2: "past"} for name in past}
        axes |= {name: {0: "batch", 2: "total"} for name in present}
        example = (torch.ones(1, 3).long(), torch.ones(1, 5).long(), torch.arange(2, 5)[None])
        with torch.no_grad():
            torch.onnx.export(
                Step().eval(),
                (*example, *[torch.zeros(1, heads, 2, width) for _ in past]),
                str(path),
                input_names=["input_ids", "attention_mask", "position_ids", *past],
                output_names=["logits", *present],
                dynamic_axes=axes,
                opset_version=17,
                dynamo=False,
            )
        return prompt_feeds(path, heads, width)

    RECIPES[name] = write


def fused_decoder(name, make, precision):
    """From ONNX Runtime GenAI's model builder, in com.microsoft operators."""

    def write(path):
        import torch
        import transformers

        torch.manual_seed(0)
        source, inner = path.parent / "source", make(transformers)
        inner.save_pretrained(source)
        transformers.AutoTokenizer.from_pretrained(SMOLLM).save_pretrained(source)
        builder = [
            sys.executable,
            "-m",
            "onnxruntime_genai.models.builder",
            "-e",
            "cpu",
            "-p",
            precision,
        ]
        places = ["-i", source, "-o", path.parent, "-c", source / "cache"]
        subprocess.run(
            [*builder, *places, "--extra_options", "hf_token=false"],
            check=True,
            capture_output=True,
        )
        shutil.rmtree(source)
        return prompt_feeds(path, inner.config.num_key_value_heads, inner.config.head_dim)

    RECIPES[name] = write


def smollm(t):
    return t.AutoModelForCausalLM.from_pretrained(SMOLLM)


plain_decoder("smollm", smollm)
fused_decoder("smollm-fused", smollm, "fp32")
fused_decoder("smollm-int4", smollm, "int4")


def generate(run, name, count, forced=None):
    """Greedy decoding, or along the tokens `forced`. `run` maps feeds to outputs by name."""
    feeds, tokens, logits, seconds = model(name)[1], [], [], []
    for step in range(count):
        start = time.perf_counter()
        out = run(feeds)
        seconds.append(time.perf_counter() - start)
        logits.append(out["logits"][0, -1])
        tokens.append(forced[step] if forced else int(logits[-1].argmax()))
        length = len(PROMPT) + step + 1
        new = {"input_ids": np.array([tokens[-1:]]), "position_ids": np.array([[length - 1]])}
        new["attention_mask"] = np.ones((1, length), np.int64)
        feeds = {
            k: new[k] if k in new else out[k.replace("past_key_values", "present")] for k in feeds
        }
    return tokens, np.array(logits), seconds


# ONNX Runtime's optimisers and quantisers.


def through(name, base, tool):
    def write(path):
        source, feeds = model(base) if base in RECIPES else workload(base)
        tool(str(source), str(path), feeds)
        return feeds

    RECIPES[name] = write


def fuse_bert(source, path, feeds):
    from onnxruntime.transformers.optimizer import optimize_model

    optimize_model(source, "bert", opt_level=0).save_model_to_file(path)


def resave(source, path, feeds):
    import onnxruntime as ort

    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    options.optimized_model_filepath = path
    ort.InferenceSession(source, options)


def four_bit(source, path, feeds):
    from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer

    quantizer = MatMulNBitsQuantizer(onnx.load(source), block_size=32, is_symmetric=False)
    quantizer.process()
    quantizer.model.save_model_to_file(path)


def dynamic(weights):
    def tool(source, path, feeds):
        from onnxruntime import quantization as q

        options = {"DefaultTensorType": onnx.TensorProto.FLOAT}
        q.quantize_dynamic(source, path, weight_type=q.QuantType[weights], extra_options=options)

    return tool


def static(form):
    def tool(source, path, feeds):
        from onnxruntime import quantization as q

        class Reader(q.CalibrationDataReader):
            batches = iter([feeds])

            def get_next(self):
                return next(self.batches, None)

        q.quantize_static(
            source, path, Reader(), quant_format=q.QuantFormat[form], per_channel=True,
            activation_type=q.QuantType.QUInt8, reduce_range=True,
        )  # fmt: skip

    return tool


through("minilm-fused", "minilm", fuse_bert)
through("minilm-fused-int8", "minilm-fused", dynamic("QInt8"))
through("minilm-resaved", "minilm", resave)
through("minilm-4bit", "minilm", four_bit)
through("mobilenet-resaved", "mobilenet", resave)
through("mobilenet-dynamic", "mobilenet", dynamic("QUInt8"))
through("mobilenet-qdq", "mobilenet", static("QDQ"))
through("mobilenet-qoperator", "mobilenet", static("QOperator"))


# A tiny streaming model, and scikit-learn.


def silero(path):
    (package,) = importlib.util.find_spec("silero_vad").submodule_search_locations
    shutil.copy(Path(package, "data", "silero_vad.onnx"), path)
    sound = np.random.default_rng(0).uniform(-0.3, 0.3, (1, 576)).astype(np.float32)
    return {"input": sound, "state": np.zeros((2, 1, 128), np.float32), "sr": np.array(16000)}


def fitted(name, module, estimator, **settings):
    def write(path):
        from skl2onnx import to_onnx
        from sklearn.datasets import load_digits

        rows, labels = load_digits(return_X_y=True)
        rows = rows.astype(np.float32)
        kind = getattr(importlib.import_module(f"sklearn.{module}"), estimator)
        trained = kind(random_state=0, **settings).fit(rows[:800], labels[:800])
        onnx.save(to_onnx(trained, rows[:1], options={"zipmap": False}), path)
        return {"X": rows[-1000:]}

    RECIPES[name] = write


def tfidf(path):
    from skl2onnx import to_onnx
    from skl2onnx.common.data_types import StringTensorType
    from sklearn.feature_extraction.text import TfidfVectorizer

    lines = np.array(["A red fish.", "Two blue fish, one red hen", "no fish"])
    types = [("X", StringTensorType([None]))]
    onnx.save(
        to_onnx(TfidfVectorizer().fit(lines), initial_types=types, options={"locale": "C"}), path
    )
    return {"X": lines}


RECIPES |= {"silero": silero, "tfidf": tfidf}
fitted("forest", "ensemble", "RandomForestClassifier")
fitted("boosting", "ensemble", "GradientBoostingClassifier", n_estimators=30)
fitted("svc", "svm", "SVC", probability=True)

if __name__ == "__main__":
    for each in sys.argv[1:] or RECIPES:
        print(each, model(each)[0], flush=True)
