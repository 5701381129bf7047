"""Random graphs stay right in float16. Set GRAPHKIT_FLOAT16_GRAPHS to try more of them."""

import os
import random
import warnings

import numpy as np
import onnx
import pytest

import graphkit as gk
from tests.passes.conversions.test_float16 import on_numpy

GRAPHS = int(os.environ.get("GRAPHKIT_FLOAT16_GRAPHS", "400"))
BATCH = 50
SHAPE = (4, 16)
TOLERANCE = 0.04
GAINS = (1e-12, 1e-7, 1e-4, 0.02, 0.5, 3.0, 40.0, 1e3, 6e4, 1e9)
MASKS = (-1e3, -1e4, -6e4, -1e8, -1e9, -1.5e38)


class Maker:
    """Applies random steps, each of which gives a value of SHAPE."""

    def __init__(self, seed):
        self.random, self.numbers, self.g = (
            random.Random(seed),
            np.random.default_rng(seed),
            gk.Graph(),
        )
        self.values = [self.g.input(name, "float[4,16]") for name in "xz"]
        self.counts, self.keep = (self.g.input(name, "int64[4,16]") for name in "nk")
        self.flag = self.g.input("c", "bool[1]")

    def pick(self, *choices):
        return self.random.choice(choices)

    def step(self, x, depth=0):
        steps = [self.scale, self.function, self.join, self.count, self.mask, self.reduce]
        steps += [self.norm, self.layer]
        return self.pick(*steps, *([self.control] if depth == 0 else []))(x)

    def scale(self, x):
        gain = self.pick(*GAINS)
        return self.pick(
            lambda: x * gain, lambda: x / gain, lambda: x + gain, lambda: (x + gain) - gain,
            lambda: x * gain * self.pick(1.0, 1 / gain), lambda: x.clip(-gain, gain),
        )()  # fmt: skip

    def function(self, x):
        tiny = self.pick(1e-12, 1e-6, 1e-3)
        return self.pick(
            x.relu, x.tanh, x.sigmoid, x.sin, x.softmax, x.exp, lambda: x * x, lambda: x**3,
            lambda: x.abs().sqrt(), lambda: (x * x + tiny).log(), lambda: 1 / (x.abs() + 0.5),
        )()  # fmt: skip

    def join(self, x):
        other = self.pick(*self.values)
        return getattr(self.g.op, self.pick("Add", "Sub", "Mul", "Max"))(x, other)

    def count(self, x):
        counts = self.pick(lambda: self.counts, lambda: self.counts % 5000, lambda: self.keep)()
        real = counts.cast("float")
        return self.pick(
            lambda: x + real / 1e5, lambda: x * (real * 0.37).cos(), lambda: x / (real + 1),
            lambda: x + (real - (counts - 3).cast("float")), lambda: x * real,
        )()  # fmt: skip

    def mask(self, x):
        for _ in range(self.pick(1, 2)):
            low, is_padding = self.pick(*MASKS), self.keep.equal(0)
            x = self.pick(
                lambda x, low, _: x + (1 - self.keep.cast("float")) * low,
                lambda x, low, pad: x + pad.cast("float") * low,
                lambda x, low, pad: pad.where(low, x),
            )(x, low, is_padding)
        return x.softmax()

    def reduce(self, x):
        long = x.reshape([4, 1, 16]).expand([4, 1024, 16]).abs()
        return self.pick(
            lambda: long.reduce_sum([1], keepdims=False) / self.pick(1.0, 1024.0),
            lambda: x - x.reduce_mean([1], keepdims=True),
            lambda: x + x.reduce_max([1], keepdims=True),
            lambda: x.cumsum(1),
        )()

    def norm(self, x):
        epsilon = self.pick(1e-12, 1e-5)
        centred = self.pick(lambda: x, lambda: x - x.reduce_mean([1], keepdims=True))()
        squares = centred * centred
        return self.pick(
            lambda: centred / (squares.reduce_mean([1], keepdims=True) + epsilon).sqrt(),
            lambda: centred * (1 / (squares.reduce_sum([1], keepdims=True) + epsilon).sqrt()),
            lambda: self.g.op.LayerNormalization(x, np.ones(16, np.float32), epsilon=epsilon),
        )()

    def layer(self, x):
        gain = self.pick(1e-6, 0.01, 1, 1, 1, 30, 1e4)
        return x @ (self.numbers.standard_normal((16, 16), np.float32) * np.float32(gain / 4))

    def control(self, x):
        if self.pick(True, False):
            return self.g.if_(self.flag, lambda: self.step(x, 1), lambda: self.step(x, 1))
        step = self.pick(lambda v: v + x, lambda v: v * 0.1, lambda v: v * 3, lambda v: v.tanh())
        return self.g.loop(lambda i, go, v: (go, step(v)), [x], self.pick(2, 12))

    def model(self):
        for _ in range(self.random.randint(2, 7)):
            self.values.append(self.step(self.values[-1]))
        self.g.output(self.values[-1], "y")
        return gk.Model(self.g).prune()

    def feeds(self, scale):
        keep = self.numbers.integers(0, 2, SHAPE)
        keep[0] = 0
        floats = {
            n: self.numbers.standard_normal(SHAPE, np.float32) * np.float32(scale) for n in "xz"
        }
        counts = self.numbers.integers(0, 200_000, SHAPE)
        return {**floats, "n": counts, "k": keep, "c": np.array([self.pick(True, False)])}


def error(actual, expected):
    """Relative to the largest element. NaN if a result is not finite."""
    with np.errstate(all="ignore"):
        return np.abs(actual - expected).max() / (np.abs(expected).max() or 1e-30)


def is_stable(model, feeds, expected):
    """Whether the result is finite, and means something when the inputs are rounded."""
    for seed in range(3):
        noise = np.random.default_rng(seed).choice(np.float32([0.9995, 1.0005]), (2, *SHAPE))
        nudged = {**feeds, "x": feeds["x"] * noise[0], "z": feeds["z"] * noise[1]}
        if not error(on_numpy(model, nudged)["y"], expected) < TOLERANCE / 4:
            return False
    return True


def converted(model, feeds):
    """A float16 copy, and whether a warning said that it is wrong."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        half = model.copy().to_float16(feeds=feeds)
    return half, any("signal-to-noise" in str(each.message) for each in caught)


def test_feeds_show_a_loss_that_the_ranges_miss():
    g = gk.Graph()
    x, n = g.input("x", "float[4,16]"), g.input("n", "int64[4,16]")
    small = x / ((n % 5000).cast("float") + 1)
    level = (small * small + 1e-3).log()
    g.output(level - level.reduce_mean([1], keepdims=True), "y")
    feeds = {"x": Maker(0).feeds(1)["x"], "n": np.full(SHAPE, 999)}
    with pytest.warns(UserWarning, match="poor signal-to-noise ratio on the feeds: 'y'"):
        gk.Model(g).to_float16(feeds=feeds)


@pytest.mark.parametrize("first", range(0, GRAPHS, BATCH))
def test_random_graphs_stay_right(first):
    wrong, halved = {}, 0
    for seed in range(first, first + BATCH):
        maker, is_fed = Maker(seed), seed % 3 == 0
        model = maker.model()
        feeds = maker.feeds(maker.pick(1e-6, 1, 300, 1e5) if is_fed else 1)
        half, is_warned = converted(model, feeds if is_fed else None)
        onnx.checker.check_model(half.to_proto(), full_check=True)
        halved += any(node.outputs[0].dtype == np.float16 for node in half.graph.all_nodes())
        expected = on_numpy(model, feeds)["y"]
        found = error(on_numpy(half, feeds)["y"], expected)
        if not found < TOLERANCE and not is_warned and is_stable(model, feeds, expected):
            wrong[seed] = float(found)
    assert not wrong
    assert halved > BATCH / 4
