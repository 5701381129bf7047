import itertools

import numpy as np
import pytest

import graphkit as gk
from tests.support import placed_on, require_opencl

X = np.array([1, 2], np.float32)


@pytest.fixture(autouse=True)
def _device():
    require_opencl()


def doubler(provider, **options):
    g = gk.Graph()
    g.output(g.input("x", "float[N]") * 2, "y")
    return gk.Model(g).into_session(gk.SessionOptions(**options), [provider])


@pytest.mark.parametrize(
    ("input_on_device", "output_on_device", "preallocated"),
    list(itertools.product([False, True], repeat=3)),
)
def test_every_combination_of_places(provider, input_on_device, output_on_device, preallocated):
    session = doubler(provider)
    buffer = session.to_device(0 * X) if output_on_device else 0 * X
    binding = session.io_binding().bind_input("x", session.to_device(X) if input_on_device else X)
    binding.bind_output("y", buffer if preallocated else None, on_device=output_on_device)
    session.run_bound(binding)
    binding.synchronize()
    result = binding.outputs["y"]
    assert result.numpy().tolist() == [2, 4]
    assert isinstance(result, gk.DeviceArray) == output_on_device
    assert (buffer.numpy() if output_on_device else buffer).tolist() == (
        [2, 4] if preallocated else [0, 0]
    )
    assert placed_on(session) == {provider}


def test_binding_again_replaces_and_earlier_results_stay(provider):
    session = doubler(provider)
    binding = session.io_binding().bind_input("x", X).bind_output("y")
    first = session.run_bound(binding)["y"]
    session.run_bound(binding.bind_input("x", 10 * X))
    assert (first.numpy().tolist(), binding.outputs["y"].numpy().tolist()) == ([2, 4], [20, 40])


def test_a_device_output_feeds_another_session_with_no_host_copy(monkeypatch):
    first, second = doubler("opencl"), doubler("opencl")
    between = first.run_bound(first.io_binding().bind_input("x", X))["y"]
    with monkeypatch.context() as patch:
        patch.setattr(type(between), "numpy", lambda *_: pytest.fail("copied to the host"))
        result = second.run_bound(second.io_binding().bind_input("x", between))["y"]
    assert result.numpy().tolist() == [4, 8]


def test_a_buffer_may_be_both_input_and_output(provider):
    session = doubler(provider)
    state = session.to_device(X)
    binding = session.io_binding().bind_input("x", state).bind_output("y", state)
    for _ in range(3):
        session.run_bound(binding)
    assert state.numpy().tolist() == [8, 16]


def test_bad_bindings_are_refused_at_once():
    session = doubler("numpy")
    binding = session.io_binding()
    for mistake, message in (
        (lambda: binding.bind_input("z", X), "no input 'z'"),
        (lambda: binding.bind_input("x", session.to_device(X.astype(np.int32))), "int32"),
        (lambda: binding.bind_output("z"), "no value 'z'"),
        (lambda: session.run_bound(binding), "Missing input 'x'"),
        (lambda: doubler("numpy").run_bound(binding), "another session"),
    ):
        with pytest.raises(gk.FeedError, match=message):
            mistake()
