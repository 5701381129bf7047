"""Chains of Transpose and Reshape, held to numpy."""

import math

import numpy as np
import pytest

import graphkit as gk
from tests.passes.oracle import op_types, optimized, sample_feeds


def chain(shape, *steps, opset=22):
    """A tuple is a Reshape's target, and a list a Transpose's order."""
    g = gk.Graph(opset=opset)
    x = g.input("x", "float", shape).relu()
    for step in steps:
        x = g.op.Transpose(x, perm=step) if isinstance(step, list) else g.op.Reshape(x, list(step))
    g.output(x, "y")
    return gk.Model(g)


@pytest.mark.parametrize(
    ("shape", "steps", "left"),
    [
        ((1, 5, 3, 4), [[0, 2, 1, 3], (3, 5, 4), [0, 2, 1], (1, 3, 4, 5)], "Transpose"),
        ((1, 5, 12), [(1, 5, 3, 4), [0, 2, 1, 3], (3, 5, 4), [0, 2, 1]], "Reshape Transpose"),
        (
            (1, 3, 4, 4),
            [(6, 2, 2, 2), [0, 2, 1, 3], (1, 3, 4, 4), [0, 3, 2, 1], (4, 4, 3)],
            "Reshape Transpose Reshape",
        ),
        ((2, 3, 4), [(6, 4), [1, 0], (4, 2, 3), [1, 2, 0]], ""),
        ((2, 1, 6), [(2, 1, 2, 3), [0, 2, 1, 3]], "Reshape"),
        (("N", 3, 4), [(0, 12, 1), [1, 0, 2], (3, 4, -1), [2, 1, 0]], "Transpose"),
        (("N", "M", 6), [[2, 0, 1], (6, -1), [1, 0]], "Reshape"),
        ((2, 3), [[1, 0], (2, 3), [1, 0]], "Transpose Reshape Transpose"),
        (("N", 6), [[1, 0], (-1, 6), [1, 0]], "Transpose Reshape Transpose"),
        ((1, 6, 5), [(1, 2, 3, 5), [0, 2, 1, 3], (1, 6, 5)], "Reshape Transpose Reshape"),
    ],
)
def test_what_is_left(shape, steps, left):
    model = chain(shape, *steps)
    runs = [sample_feeds(model, N=count, M=2) for count in (0, 1, 5)]
    assert op_types(optimized(model, *runs)) == f"Relu {left}".strip()


def test_a_step_that_another_node_reads_stays():
    model = chain((2, 3, 4), (6, 4), [1, 0], (4, 2, 3), [1, 2, 0])
    model.graph.output(model.graph.find("Transpose")[0].outputs[0], "middle")
    assert op_types(optimized(model)) == "Relu Reshape Transpose Reshape Transpose"


@pytest.mark.parametrize("is_open", [False, True])
def test_random_chains(is_open):
    random, saved = np.random.default_rng(0), 0

    def regrouped(shape):
        primes = [p for size in shape for p in {4: (2, 2), 6: (2, 3)}.get(size, (size,))]
        primes = list(random.permutation(primes)) if random.random() < 0.2 else primes
        cuts = sorted(random.integers(0, len(primes) + 1, random.integers(4)))
        return tuple(int(math.prod(part)) for part in np.split(np.array(primes), cuts))

    for _ in range(100):
        start = (5, *regrouped((2, 3, 2, 2)))
        expected = x = random.random(start, np.float32)
        steps = []
        for _ in range(random.integers(2, 8)):
            if random.random() < 0.5:
                steps.append(random.permutation(expected.ndim).tolist())
                expected = expected.transpose(steps[-1])
            else:
                expected = expected.reshape(regrouped(expected.shape))
                steps.append(tuple(-1 if is_open and n % 5 == 0 else n for n in expected.shape))
        model = chain(("N", *start[1:]) if is_open else start, *steps)
        saved += len(model.copy().optimize(skip="layouts").graph.nodes)
        saved -= len(model.optimize().graph.nodes)
        actual = model.into_session(providers=["numpy"]).run({"x": x})["y"]
        np.testing.assert_array_equal(actual, expected, strict=True)
    assert saved > 20
