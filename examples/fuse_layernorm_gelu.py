"""Fuse MiniLM's spelled-out LayerNorms and GELUs. The model's opset rises from 11 as needed."""

from pathlib import Path

from models import minilm

import graphkit as gk


def layer_norm(x: gk.Outlet, scale: gk.Outlet, bias: gk.Outlet, *, epsilon: float) -> gk.Outlet:
    """Positional arguments match any value; a keyword-only one captures a constant's number."""
    centred = x - x.reduce_mean([-1])
    variance = gk.either(centred**2, centred * centred).reduce_mean([-1])
    return centred / (variance + epsilon).sqrt() * scale + bias


def main(output_path: str | Path = "minilm_fused.onnx") -> None:
    """Save the fused model."""
    model = gk.load(minilm())
    before = len(model.graph.nodes)
    norms = model.rewrite(
        layer_norm, lambda x, scale, bias, epsilon: x.layer_norm(scale, bias, epsilon=epsilon)
    )
    gelus = model.rewrite(lambda x: x * ((x / 1.4142135).erf() + 1) * 0.5, lambda x: x.gelu())
    print(f"Fused {norms} LayerNorms and {gelus} GELUs at opset {model.opset}.")
    print(f"{before} nodes became {len(model.graph.nodes)}.")
    model.save(output_path)


if __name__ == "__main__":
    main()
