"""What a pickle names, and what it leaves to the caller's pickler."""

import gc
import pickle
import pickletools
import re
import weakref

import cloudpickle
import numpy as np
import pytest

import graphkit as gk
from graphkit.pickling.kinds import VERSION
from tests.released import pickled


def names_in(value):
    """Protocol 2 writes each global as one instruction, with its module."""
    instructions = pickletools.genops(pickle.dumps(value, 2))
    return {argument for opcode, argument, _ in instructions if opcode.name == "GLOBAL"}


def weighted(weights):
    g = gk.Graph()
    x = g.input("x", "float")
    g.output(x + g.initializer("a", weights) + g.initializer("b", weights), "y")
    return gk.Model(g)


@pytest.mark.parametrize("name", pickled.makers())
def test_a_pickle_names_only_the_entry_point(name):
    value = pickled.makers()[name][0]()
    names = names_in(getattr(value, "graphkit_session", value))
    assert {name for name in names if re.match(r"graphkit\b", name)} == {"graphkit restore_pickled"}


@pytest.mark.parametrize(("version", "kind"), [(VERSION + 1, "model"), (VERSION, "novelty")])
def test_a_pickle_from_a_newer_release_says_so(version, kind):
    class Newer:
        def __reduce__(self):
            return gk.restore_pickled, (version, kind, {})

    with pytest.raises(gk.LoadError, match=r"from a newer graphkit.*Upgrade"):
        pickle.loads(pickle.dumps(Newer()))


def test_shared_weights_are_stored_once_and_travel_out_of_band():
    weights = gk.types.Tensor.wrap(np.arange(100_000, dtype=np.float32))
    model = weighted(weights)
    buffers = []
    everything = (model, model.copy(), model.into_session())
    data = pickle.dumps(everything, protocol=5, buffer_callback=buffers.append)
    assert len(data) < 10_000
    assert [buffer.raw().nbytes for buffer in buffers] == [weights.nbytes]
    first, second, session = pickle.loads(data, buffers=buffers)
    assert first.graph["a"].tensor is first.graph["b"].tensor is second.graph["a"].tensor
    assert session.run([1])["y"][-1] == 199_999


def test_a_long_session_needs_no_recursion():
    g = gk.Graph()
    value = g.input("x", "float")
    for _ in range(3001):
        value = -value
    g.output(value, "y")
    session = pickle.loads(pickle.dumps(gk.Model(g).into_session(providers=["numpy"])))
    assert session.run([2])["y"] == -2


def test_the_callers_pickler_carries_kernels_and_providers():
    class Local(pickled.Negating):
        pass

    ops = gk.Registry()
    signature = {"domain": "my", "inputs": {"x": "float"}, "outputs": {"y": "float"}}
    # The kernel refers to its own registry, so the pickle has a cycle.
    ops.op("Count", infer=lambda x: x, **signature)(lambda x: x * len(ops.names("my")) * 3)
    g = gk.Graph(registry=ops)
    g.output(-g.op.Count(g.input("x", "float")), "y")
    model = gk.Model(g)
    session = model.into_session(providers=[Local(), "numpy"])
    twin, model = pickle.loads(cloudpickle.dumps((session, model)))
    assert twin.run([1])["y"] == model.into_session().run([1])["y"] == -3
    assert list(twin.placement.values()) == ["numpy", "negating"]


def test_a_restored_session_frees_its_weights_with_no_collection():
    model = weighted(gk.types.Tensor.wrap(np.ones(4, np.float32)))
    session = pickle.loads(pickle.dumps(model.into_session()))
    gone = weakref.ref(session.__getstate__()[0].values["a"].fact.tensor)
    gc.disable()
    try:
        del session
        assert gone() is None
    finally:
        gc.enable()
