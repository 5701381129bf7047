"""What rules state is what kernels give, and the optimiser may rely on it, at every size."""

import random

import numpy as np
import pytest

import graphkit as gk
from graphkit.types import dims, shape_of
from tests.ops.chains import SIZES, Chain
from tests.ops.nodes import infer

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def claims(fact, held):
    """Each stated size and element, beside the actual one."""
    shape = shape_of(fact.type)
    for array in held if isinstance(held, list) else [held]:
        yield from () if shape is None else zip(shape, array.shape, strict=True)
    if fact.elements is not None:
        yield from zip(fact.elements, held.ravel().tolist(), strict=True)


@pytest.mark.parametrize("seed", range(3))
def test_stated_sizes_are_true(seed):
    rng, named = random.Random(seed), 0
    for _ in range(40):
        for value in Chain(rng, reshapes_empty_tensors=False).values:
            for index, held in value.runs.items():
                for dim, actual in claims(value.fact, held):
                    named += isinstance(dim, str)
                    found = actual if dim is None else dims.evaluate(dim, SIZES[index])
                    assert found == actual, (value.outlet.producer, value.fact, SIZES[index])
    assert named > 3000


@pytest.mark.parametrize("seed", range(2))
def test_the_optimiser_is_right_even_for_empty_tensors(seed):
    rng, removed = random.Random(seed), 0
    for _ in range(25):
        chain = Chain(rng, reshapes_empty_tensors=True)
        chain.graph.output(chain.last.outlet * 1, "result")
        chain.graph.output(chain.last.outlet.shape_of(), "shape")
        model = gk.Model(chain.graph).prune()
        before = len(model.graph.nodes)
        session = model.optimize().into_session(providers=["numpy"])
        removed += before - len(model.graph.nodes)
        for index, wanted in chain.last.runs.items():
            fed = {value.outlet.name: value.runs[index] for value in chain.inputs}
            results = session.run({v.name: fed[v.name] for v in model.graph.inputs})
            assert tuple(results["shape"]) == wanted.shape
            np.testing.assert_array_equal(results["result"], wanted, strict=True)
    assert removed > 50


def test_floats_that_are_followed_are_not_taken_from_a_similar_node():
    for table in ([1.0, 2.0], [3.0, 4.0]):
        assert infer("Gather", table, [1, 0, 1]).array.tolist() == [table[1], table[0], table[1]]
