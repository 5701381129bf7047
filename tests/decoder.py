"""One layer of a decoder, as exporters spell it out, with a choice for each part."""

import numpy as np

import graphkit as gk

LOWEST = np.finfo(np.float32).min


def halves(x, size, interleaved):
    if interleaved:
        return x[..., 0:size:2], x[..., 1:size:2]
    return x[..., : size // 2], x[..., size // 2 : size]


def joined(first, second, interleaved):
    if not interleaved:
        return first.concat(second, axis=-1)
    stacked = first.unsqueeze(-1).concat(second.unsqueeze(-1), axis=-1)
    return stacked.reshape(0, 0, 0, 2 * first.shape[-1])


def with_the_rest(turned, x):
    size = turned.shape[-1]
    return turned if size == x.shape[-1] else turned.concat(x[..., size:], axis=-1)


def by_feature(x, cos, sin, interleaved=False):
    """As transformers has it, with an angle for each feature."""
    size = cos.shape[-1]
    part = x if size == x.shape[-1] else x[..., :size]
    first, second = halves(part, size, interleaved)
    return with_the_rest(part * cos + joined(-second, first, interleaved) * sin, x)


def by_pair(x, cos, sin, interleaved=False):
    first, second = halves(x, 2 * cos.shape[-1], interleaved)
    turned = joined(first * cos - second * sin, second * cos + first * sin, interleaved)
    return with_the_rest(turned, x)


def repeated(x, copies):
    _, heads, _, depth = x.shape
    spread = x.unsqueeze(2).expand(1, 1, copies, 1, 1)
    return spread.reshape(x.dim(0), heads * copies, x.dim(2), depth)


def transposed(k):
    return k.transpose(0, 1, 3, 2)


def transposed_as_a_stack(k):
    """As PyTorch's default exporter has it."""
    batch, heads, length, depth = k.dim(0), k.shape[1], k.dim(2), k.shape[3]
    return k.reshape(-1, length, depth).transpose(0, 2, 1).reshape(batch, heads, depth, length)


def layer(
    heads=4, key_heads=2, depth=8, rotated=None, rotate=by_feature, interleaved=False,
    transpose=transposed, score=lambda scores, mask: scores * 0.3 + mask, hidden=LOWEST,
    dtype=np.float32, opset=23, casts=False,
):  # fmt: skip
    """It maps q, k, v, `angles`, `seen` and the past to y and the present."""
    g = gk.Graph(opset=opset)
    q, k, v = (
        g.input(name, dtype, ("B", "S", count, depth)).transpose(0, 2, 1, 3)
        for name, count in zip("qkv", (heads, key_heads, key_heads), strict=True)
    )
    angles = g.input("angles", dtype, ("B", "S", (rotated or depth) // 2))
    seen = g.input("seen", bool, ("B", 1, "S", "T"))
    if rotate is by_feature:
        angles = angles.unsqueeze(1)
        angles = joined(angles, angles, interleaved)
        cos, sin = angles.cos(), angles.sin()
    else:
        cos, sin = angles.cos().unsqueeze(1), angles.sin().unsqueeze(1)
    q, k = (rotate(x, cos, sin, interleaved) for x in (q, k))
    k, v = (
        g.input(f"past_{name}", dtype, ("B", key_heads, "P", depth)).concat(x, axis=2)
        for name, x in (("k", k), ("v", v))
    )
    k = g.op("Cast", k, to=dtype) if casts else k
    keys, values = (x if heads == key_heads else repeated(x, heads // key_heads) for x in (k, v))
    mask = seen.where(np.zeros((), dtype), np.array(hidden, dtype))
    g.output(score(q @ transpose(keys), mask).softmax(-1) @ values, "y")
    g.output(k, "present_k")
    g.output(v, "present_v")
    return gk.Model(g)


def step_feeds(model, batch, length, past, seed=0):
    """Causal, and every second sample starts with two tokens of padding."""
    sizes, rng = {"B": batch, "S": length, "P": past}, np.random.default_rng(seed)
    seen = np.tile(np.tri(length, past + length, past, bool), (batch, 1, 1, 1))
    seen[1::2, ..., :2] = False
    return {
        value.name: seen
        if value.name == "seen"
        else rng.standard_normal([sizes.get(size, size) for size in value.shape]).astype(
            value.dtype
        )
        for value in model.graph.inputs
    }
