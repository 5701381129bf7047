"""Whole-graph work holds the cycle collector back, and leaves it as it was."""

import gc
import os
import threading
import weakref

import numpy as np
import pytest

import graphkit as gk
from graphkit.ir.collector import collector_paused


class Cycle:
    def __init__(self):
        self.itself = self


def chain(size):
    g = gk.Graph()
    value = g.input("x", "float[N]")
    for _ in range(size):
        value = value.identity().relu()
    g.output(value)
    return gk.Model(g)


@pytest.fixture(autouse=True)
def collector_on():
    gc.enable()
    yield
    gc.enable()


@pytest.mark.parametrize("enabled", [True, False])
def test_the_collector_is_left_as_it_was(enabled):
    if not enabled:
        gc.disable()
    before = gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    model = chain(200).optimize()
    assert model.rewrite(lambda x: x.relu(), lambda x: x.sigmoid())
    model.into_session().run([np.ones(2, np.float32)])
    with pytest.raises(gk.LoadError):
        gk.Session(b"not a model")
    assert (gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()) == before


def test_pauses_may_end_in_any_order():
    first, second = collector_paused(), collector_paused()
    first.__enter__()
    second.__enter__()
    assert not gc.isenabled()
    first.__exit__(None, None, None)
    second.__exit__(None, None, None)
    assert gc.isenabled()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_child_forked_during_another_threads_pause_collects():
    paused, forked = threading.Event(), threading.Event()

    def pause():
        with collector_paused():
            paused.set()
            forked.wait()

    thread = threading.Thread(target=pause)
    thread.start()
    paused.wait()
    child = os.fork()
    if not child:
        os._exit(0 if gc.isenabled() else 1)
    forked.set()
    thread.join()
    assert os.waitpid(child, 0)[1] == 0


def test_old_garbage_goes_even_if_all_work_is_done_in_pauses():
    old = Cycle()
    gc.collect()
    gone, kept = weakref.ref(old), []
    # Python makes a full collection only once the heap has grown by a quarter.
    batch = max(len(gc.get_objects()) // 4, 250_000)
    del old
    for _ in range(3):
        with collector_paused():
            kept.append([[] for _ in range(batch)])
    kept.append([[] for _ in range(2 * gc.get_threshold()[0])])
    assert gone() is None


def test_a_replacement_runs_with_the_collector_on_and_its_garbage_goes():
    made, states = [], set()

    def replacement(x):
        made.append(weakref.ref(Cycle()))
        states.add(gc.isenabled())
        return x.sigmoid()

    chain(600).rewrite(lambda x: x.relu(), replacement)
    assert states == {True}
    assert sum(ref() is not None for ref in made) < len(made) // 2


def test_a_users_provider_compiles_with_the_collector_on():
    class Observer(gk.Provider):
        def claim(self, graph):
            return [list(graph.nodes)]

        def compile(self, region):
            self.saw = gc.isenabled()
            return lambda x: [x]

    observer = Observer()
    chain(1).into_session(providers=[observer]).run([np.ones(2, np.float32)])
    assert observer.saw


def test_growing_a_large_graph_sets_off_no_pass_over_older_objects():
    g = chain(5000).graph
    value, generations = g.outputs[0], set()

    def note(phase, info):
        generations.add(info["generation"])

    gc.collect()
    gc.callbacks.append(note)
    try:
        for _ in range(5000):
            value = value.relu()
    finally:
        gc.callbacks.remove(note)
    assert generations == {0}
