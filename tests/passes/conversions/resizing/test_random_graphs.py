"""On random graphs, a change of size is right, or there is an error or a warning."""

import collections
import math
import warnings

import numpy as np
import onnx

import graphkit as gk
from tests.passes.oracle import run

SEEDS = 200


def attempt(change):
    """The changed model, or None if there was an error or a warning."""
    with warnings.catch_warnings(action="error"):
        try:
            model = change()
        except (gk.GraphError, UserWarning):
            return None
    onnx.checker.check_model(model.to_proto(), full_check=True)
    return model


def agree(actual, expected):
    return actual.shape == expected.shape and np.allclose(actual, expected, 1e-3, 1e-3)


def ints(*values):
    return np.array(values, np.int64)


def blind_steps(g, x, other, rng):
    """Operations on any axis, with no regard for where the batch is."""
    op, shape = g.op, list(x.shape)
    rank, axis = len(shape), int(rng.integers(len(shape)))
    size, pick = shape[axis], lambda *items: items[rng.integers(len(items))]

    def floats(*sizes):
        return rng.standard_normal(sizes).astype(np.float32)

    def reshape():
        left, target = math.prod(shape), []
        for _ in range(rng.integers(4)):
            target.append(pick(*(n for n in range(1, left + 1) if left % n == 0)))
            left //= target[-1]
        target.insert(rng.integers(len(target) + 1), pick(left, -1))
        return op.Reshape(x, ints(*target))

    def coordinates():
        depth = int(rng.integers(1, rank + 1))
        return np.stack([rng.integers(n, size=pick((1,), (1, 1))[:1]) for n in shape[:depth]], -1)

    def scatter():
        at = coordinates()[None] if rng.integers(2) else coordinates()
        return op.ScatterND(x, at, floats(*at.shape[:-1], *shape[at.shape[-1] :]))

    def own_size():
        return op.Gather(op.Shape(x), ints(axis))

    def branch():
        return g.if_(op.Less(op.ReduceSum(x, keepdims=0), np.float32(0.1)), lambda: -x, x.tanh)

    def repeat():
        state = pick(np.zeros(shape, np.float32), floats(*shape))
        return g.loop(lambda i, on, h: (on, h.tanh() + x), [state], 2)

    start = int(rng.integers(size))
    return [
        reshape,
        reshape,
        scatter,
        branch,
        repeat,
        lambda: op.Transpose(x, perm=rng.permutation(rank).tolist()),
        lambda: op.Flatten(x, axis=int(rng.integers(rank + 1))),
        lambda: op.Unsqueeze(x, ints(rng.integers(rank + 1))),
        lambda: op.Squeeze(x, *pick([], [ints(axis)])),
        lambda: op.Softmax(x, axis=axis),
        lambda: op.ReduceSum(x, ints(axis), keepdims=pick(0, 1)),
        lambda: op.CumSum(x, np.int64(axis)),
        lambda: op.LayerNormalization(x, floats(*shape[axis:]), axis=axis, epsilon=0.1),
        lambda: op.TopK(x, ints(start + 1), axis=axis)[0],
        lambda: op.Add(x, floats(*[pick(1, n) for n in shape[axis:]])),
        lambda: op.Add(x, other),
        lambda: op.Mul(x, op.Transpose(x)),
        lambda: op.MatMul(x, floats(shape[-1], pick(1, 3))),
        lambda: op.MatMul(floats(2, shape[max(rank - 2, 0)]), x),
        lambda: op.MatMul(x, op.Transpose(x, perm=[*range(rank - 2), rank - 1, rank - 2])),
        lambda: op.Concat(x, pick(x, other, floats(*shape), np.ones(shape, "f")), axis=axis),
        lambda: op.Slice(x, ints(pick(0, start)), ints(pick(start + 1, size, 99)), ints(axis)),
        lambda: op.Slice(x, ints(-1), ints(-99), ints(axis), ints(-1)),
        lambda: op.Split(x, ints(start + 1, size - start - 1), axis=axis)[0],
        lambda: op.Gather(x, rng.integers(-size, size, pick((), (2,), (1, 2))), axis=axis),
        lambda: op.GatherElements(x, rng.integers(size, size=shape), axis=axis),
        lambda: op.GatherElements(x, rng.integers(size, size=[1] * rank), axis=axis),
        lambda: op.GatherND(x, coordinates()),
        lambda: op.Gather(op.Reshape(x, ints(-1)), op.ArgMax(other, axis=-1, keepdims=0) % size),
        lambda: op.Expand(x, ints(*pick([], [2]), *[pick(n, 2) if n == 1 else n for n in shape])),
        lambda: op.Tile(x, ints(*[2 if at == axis else 1 for at in range(rank)])),
        lambda: op.Pad(x, ints(*[at == axis for at in range(rank)] * 2)),
        lambda: op.Trilu(x),
        lambda: op.Mul(x, op.Cast(own_size(), to=np.float32)),
        lambda: op.Reshape(x, op.Concat(own_size(), ints(-1), axis=0)),
        lambda: op.Add(other, op.ConstantOfShape(op.Shape(x), value=floats(1))),
    ]


def blind_model(seed):
    rng = np.random.default_rng(seed)
    batch = 1 if seed % 3 else 2
    g = gk.Graph("random", opset=18)
    sizes = ",".join(map(str, [batch, *rng.integers(1, 5, rng.integers(1, 4))]))
    values, count = [g.input("x", f"float[{sizes}]")], rng.integers(2, 7)
    while len(values) < count:
        steps = blind_steps(g, values[-1], values[rng.integers(len(values))], rng)
        try:
            value = steps[rng.integers(len(steps))]()
        except gk.GraphError:
            continue
        if value.shape and all(value.shape) and math.prod(value.shape) < 2000:
            values.append(value)
    g.output(values[-1], "y")
    return gk.Model(g).prune()


def check_batch(seed, loop):
    """Whether the model converted with no word, in which case it is right."""
    old = blind_model(seed)
    group, *rest = old.graph.inputs[0].shape
    model = attempt(lambda: old.copy().set_batch("N" if seed % 4 else 3 * group, loop=loop))
    if model is None:
        assert not (loop and group == 1), seed
        return False
    x = np.random.default_rng(seed).standard_normal((3 * group, *rest), np.float32)
    parts = [run(old, {"x": part})["y"] for part in np.split(x, 3)]
    actual = run(model, {"x": x})["y"]
    joinings = [np.concatenate(parts, axis) for axis in range(parts[0].ndim)]
    joinings += [np.stack(parts)] * loop + [parts[0]] * all(agree(p, parts[0]) for p in parts)
    assert any(agree(actual, each) for each in joinings), seed
    stated = [gk.types.dims.evaluate(dim, {"N": len(x)}) for dim in model.graph.outputs[0].shape]
    assert tuple(stated) == actual.shape, seed
    return True


def test_no_batch_is_silently_wrong():
    outcomes = collections.Counter(check_batch(seed, loop=False) for seed in range(SEEDS))
    assert min(outcomes[True], outcomes[False]) > SEEDS / 5


def test_a_loop_makes_any_model_of_one_sample_right():
    assert sum(check_batch(seed, loop=True) for seed in range(SEEDS // 2)) > SEEDS / 3


def traced_steps(g, x, rng):
    """What a program does to [1, length, width], with the sizes written in as a tracer does."""
    op, (_, length, width) = g.op, x.shape
    weights = rng.standard_normal((width, width), np.float32) / 2
    table = rng.standard_normal((400, width), np.float32)
    earlier = np.tril(np.ones((length, length), bool))

    def windows():
        inner = op.Softmax(op.Reshape(x, ints(length // 3, 3, width)), axis=1)
        return op.Reshape(inner, ints(1, length, width))

    def heads():
        q = op.Transpose(op.Reshape(x, ints(1, length, 2, width // 2)), perm=[0, 2, 1, 3])
        q = op.Reshape(q, ints(2, length, width // 2))
        scores = op.Where(earlier, op.MatMul(q, op.Transpose(q, perm=[0, 2, 1])), np.float32(-99))
        mixed = op.Transpose(op.MatMul(op.Softmax(scores), q), perm=[1, 0, 2])
        return op.Reshape(mixed, ints(1, length, width))

    def token():
        joined = op.Softmax(op.Concat(weights[None, :1], x, axis=1), axis=1)
        return op.Slice(joined, ints(1), ints(length + 1), ints(1))

    def halves():
        first, second = op.Split(x, ints(length // 2, length // 2), axis=1)
        return op.Concat(second, first, axis=1)

    def thinned():
        kept = op.Slice(x, ints(0), ints(length), ints(1), ints(2))
        return op.Resize(kept, None, None, ints(1, length, width)) + x

    def rows():
        flat = op.Reshape(x, ints(length * width))
        return op.Reshape(op.MatMul(op.Reshape(flat, ints(-1, width)), weights), ints(1, -1, width))

    return [
        windows,
        heads,
        token,
        halves,
        thinned,
        rows,
        lambda: x + op.Gather(table, np.arange(length)[None]),
        lambda: x + op.Slice(table, ints(0), ints(length)),
        lambda: x + table[:length],
        lambda: x + op.Sin(np.arange(length, dtype=np.float32)[:, None] * op.Abs(weights[0])),
        lambda: x * np.linspace(0, 1, length, dtype=np.float32)[:, None],
        lambda: x * np.full((length, 1), 0.5, np.float32),
        lambda: x - op.ReduceSum(x, ints(1)) / np.float32(length),
        lambda: x - op.Expand(op.ReduceMean(x, ints(1)), ints(1, length, width)),
        lambda: x + op.Gather(x, ints(length - 1), axis=1),
        lambda: x + op.Gather(x, ints(0), axis=1),
        lambda: x + op.Slice(x, ints(length - 1), ints(length), ints(1)),
        lambda: op.Gather(x, np.arange(length)[::-1], axis=1),
        lambda: op.Slice(x, ints(length - 1), ints(-length - 1), ints(1), ints(-1)),
        lambda: op.MatMul(op.Trilu(np.ones((length, length), np.float32), upper=0), x),
        lambda: op.Concat(x, x.tanh(), axis=1),
    ]


def traced_model(seed, length):
    rng = np.random.default_rng(seed)
    g = gk.Graph("traced", opset=18)
    x = g.input("x", f"float[1,{length},4]")
    for _ in range(rng.integers(1, 5)):
        steps = traced_steps(g, x, rng)
        x = steps[rng.integers(len(steps))]()
    g.output(x, "y")
    return gk.Model(g)


def check_length(seed):
    batch, length = (1, "N", 2)[seed % 3], ("L", 18)[seed % 2]
    model = attempt(lambda: traced_model(seed, 12).resize_inputs({"x": [batch, length, 4]}))
    if model is not None:
        x = np.random.default_rng(seed).standard_normal((1 if batch == 1 else 2, 18, 4), np.float32)
        parts = [run(traced_model(seed, 18), {"x": part[None]})["y"] for part in x]
        assert agree(run(model, {"x": x})["y"], np.concatenate(parts)), seed
    return model is not None


def test_a_resized_model_is_the_one_traced_at_that_length():
    outcomes = collections.Counter(map(check_length, range(SEEDS // 2)))
    assert min(outcomes[True], outcomes[False]) > SEEDS / 10
