"""Build a Llama-style decoder with a cache, straight from a safetensors checkpoint."""

import json
from pathlib import Path
from typing import Any

import numpy as np
from models import smollm
from safetensors.numpy import load_file

import graphkit as gk


def build(config: dict[str, Any], checkpoint: dict[str, Any], opset: int = 23) -> gk.Model:
    """A model that reads S new tokens after P cached ones. Its weights keep their names."""
    rope = config.get("rope_scaling") or config.get("rope_parameters") or config
    if rope.get("rope_type", rope.get("type", "default")) != "default":
        raise ValueError("This example does not scale its rotary embeddings.")
    heads, kv_heads = config["num_attention_heads"], config["num_key_value_heads"]
    size = config.get("head_dim") or config["hidden_size"] // heads
    g = gk.Graph("llama", opset)
    weights = {name: g.initializer(name, w.astype(np.float32)) for name, w in checkpoint.items()}

    def linear(x: gk.Outlet, name: str) -> gk.Outlet:
        y = x @ weights[f"{name}.weight"].T
        return y + weights[f"{name}.bias"] if f"{name}.bias" in weights else y

    def norm(x: gk.Outlet, name: str) -> gk.Outlet:
        return x.rms_norm(weights[f"{name}.weight"], epsilon=config["rms_norm_eps"])

    ids = g.input("input_ids", "int64[B,S]")
    mask = g.input("attention_mask", "int64", ["B", "P + S"]).cast("bool")[:, None, None]
    positions = g.input("position_ids", "int64[B,S]").cast("float")
    rates = rope.get("rope_theta", 10000.0) ** -(np.arange(0, size, 2) / size)
    angles = positions[..., None] * rates.astype(np.float32)
    cos, sin, mask = angles.cos(), angles.sin(), mask.expand(ids.dim(1), 1)

    x = weights["model.embed_tokens.weight"][ids]
    present: dict[str, gk.Outlet] = {}
    for index in range(config["num_hidden_layers"]):
        layer, parts = f"model.layers.{index}", (f"{index}.key", f"{index}.value")
        past = [g.input(f"past_key_values.{p}", "float", ["B", kv_heads, "P", size]) for p in parts]
        with g.scope(f"layers.{index}"):
            h = norm(x, f"{layer}.input_layernorm")
            q, k, v = (linear(h, f"{layer}.self_attn.{each}_proj") for each in "qkv")
            q, k = q.rotary(cos, sin, heads=heads), k.rotary(cos, sin, heads=kv_heads)
            h, *cache = q.attention(k, v, mask, causal=True, heads=(heads, kv_heads), past=past)
            x = x + linear(h, f"{layer}.self_attn.o_proj")
            h = norm(x, f"{layer}.post_attention_layernorm")
            h = linear(h, f"{layer}.mlp.gate_proj").silu() * linear(h, f"{layer}.mlp.up_proj")
            x = x + linear(h, f"{layer}.mlp.down_proj")
        present |= dict(zip(parts, cache, strict=True))

    head = "lm_head" if "lm_head.weight" in weights else "model.embed_tokens"
    g.output(linear(norm(x, "model.norm"), head), "logits")
    for part, value in present.items():
        g.output(value, f"present.{part}")
    return gk.Model(g)


def main(output_path: str | Path = "smollm.onnx", folder: Path | None = None) -> None:
    """Save the decoder of a folder's config.json and model.safetensors; by default SmolLM2's."""
    folder = folder or smollm()
    config = json.loads((folder / "config.json").read_text())
    model = build(config, load_file(folder / "model.safetensors"))
    print(model.graph)
    model.save(output_path)


if __name__ == "__main__":
    main()
