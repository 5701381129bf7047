"""A cache that stays on the device grows in place, and no holder of an older one can tell."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import graphkit as gk
from graphkit.runtime.binding import HostArray
from tests import decoder
from tests.opencl.support import assert_close, opencl_session
from tests.ops.microsoft.test_decoder_attention import grouped
from tests.runtime.test_open_plans import Counted


class Spelled:
    """A layer in standard operators."""

    caches = {"past_k": "present_k", "past_v": "present_v"}  # noqa: RUF012

    def __init__(self, is_optimized=False):
        self.model = decoder.layer().optimize() if is_optimized else decoder.layer(casts=True)

    def feeds(self, length, past, seed):
        return decoder.step_feeds(self.model, 2, length, past, seed)


class Grouped:
    """GroupQueryAttention. Its second sample has `padding` fewer tokens than its first."""

    caches = {"x3": "y1", "x4": "y2"}  # noqa: RUF012

    def __init__(self, size=16, pairs=8):
        self.model = grouped([150, 150], 1, 149, size=size, pairs=pairs)[0]
        self.size, self.padding = size, 0
        total = self.model.graph.input("total", np.int32, ())
        self.model.graph.nodes[0].inputs[6] = total

    def feeds(self, length, past, seed):
        total = past + length
        feeds = grouped([total, total - self.padding], length, past, size=self.size)[1]
        scaled = {name: x * (1 + seed / 7) if x.ndim == 3 else x for name, x in feeds.items()}
        return scaled | {"total": np.array(total, np.int32)}


class Decoding:
    """Steps through a binding, each of which is held to numpy."""

    def __init__(self, layer):
        self.layer, self.session = layer, opencl_session(layer.model)
        self.oracle = gk.Session(layer.model, providers=["numpy"])
        self.seen = []

    def step(self, cache=None, length=1, seed=0):
        past = next(iter(cache.values())).shape[2] if cache else 0
        feeds = self.layer.feeds(length, past, seed)
        expected = self.oracle.run(feeds | {name: x.numpy() for name, x in (cache or {}).items()})
        binding = self.session.io_binding()
        for name, value in (feeds | (cache or {})).items():
            binding.bind_input(name, value)
        results = self.session.run_bound(binding)
        self.seen += [(results[name], array) for name, array in expected.items()]
        return {name: results[present] for name, present in self.layer.caches.items()}

    def started(self):
        return self.step(self.step(length=5))

    def assert_all_still_hold(self):
        for value, expected in self.seen:
            assert_close(value.numpy(), expected)


def shares_memory(first, second):
    return all(x.room is not None and x.room is second[name].room for name, x in first.items())


LAYERS = {"spelled": Spelled, "Attention": lambda: Spelled(True), "grouped": Grouped}


@pytest.mark.parametrize("name", LAYERS)
def test_grows_in_place_until_it_is_full(family, name):
    decoding = Decoding(LAYERS[name]())
    caches = [decoding.started()]
    for length in (1, 1, 9, 70, 1):
        caches.append(decoding.step(caches[-1], length))
    assert list(map(shares_memory, caches, caches[1:])) == [True, True, True, False, True]
    decoding.assert_all_still_hold()


@pytest.mark.parametrize("layer", [Spelled, Grouped])
def test_beams_that_share_a_past_do_not_meet(layer):
    decoding = Decoding(layer())
    root = decoding.started()
    with ThreadPoolExecutor(3) as pool:
        beams = list(pool.map(lambda seed: decoding.step(root, seed=seed), (1, 2, 3)))
    assert sum(shares_memory(root, beam) for beam in beams) == 1
    for seed, beam in enumerate(beams):
        assert shares_memory(beam, decoding.step(beam, seed=seed))
    decoding.assert_all_still_hold()


def test_keys_and_values_of_different_histories():
    decoding = Decoding(Spelled())
    first, longer = decoding.started(), decoding.step(decoding.step(length=2), length=4, seed=1)
    dense = decoding.session.to_device(first["past_v"])
    for values in (longer["past_v"], first["past_k"], dense, dense.numpy().view(HostArray)):
        decoding.step(decoding.step({"past_k": first["past_k"], "past_v": values}))
    decoding.assert_all_still_hold()


def test_writing_to_one_cache_leaves_the_others():
    decoding = Decoding(Spelled())
    old = decoding.started()
    new = decoding.step(old)
    zeros = np.zeros(old["past_k"].shape, np.float32)
    old["past_k"].copy_from(zeros)
    decoding.seen = [pair for pair in decoding.seen if pair[0] is not old["past_k"]]
    assert not old["past_k"].numpy().any()
    decoding.step(old)
    decoding.step(new)
    decoding.assert_all_still_hold()


def test_any_other_model_can_read_a_cache():
    cache = Decoding(Spelled()).started()["past_k"]
    expected, g = cache.numpy()[::-1], gk.Graph()
    g.output(g.input("x", np.float32, ("B", 2, "P", 8)).gather([1, 0]), "y")
    assert_close(opencl_session(gk.Model(g)).run(cache)["y"], expected)


def test_new_rows_that_belong_inside_the_past_go_to_a_copy(family):
    decoding = Decoding(Grouped())
    even = decoding.started()
    decoding.layer.padding = 2
    padded = decoding.step(even)
    again = decoding.step(padded)
    assert not shares_memory(even, padded)
    assert not shares_memory(padded, again)
    decoding.assert_all_still_hold()


def test_a_failed_step_can_be_made_again():
    decoding = Decoding(Grouped())
    cache = decoding.started()
    with pytest.raises(gk.RunError, match="seqlens_k counts no tokens"):
        decoding.session.run(decoding.layer.feeds(1, 6, 0) | cache | {"x5": np.int32([99, 99])})
    decoding.step(cache, seed=1)
    decoding.assert_all_still_hold()


@pytest.mark.parametrize("name", LAYERS)
def test_one_plan_serves_every_token(family, name, tmp_path):
    layer = LAYERS[name]()
    counted = Counted(layer.model, ["opencl"], tmp_path)
    plans = [counted.run(layer.feeds(40, 0, 0))[1]]
    plans += [counted.run(layer.feeds(1, past, 0))[1] for past in (40, *range(3, 140, 4), 63, 64)]
    assert plans[:2] == [1, 1]
    assert not any(plans[2:])


@pytest.mark.parametrize("on_device", [(), (1,)])
@pytest.mark.parametrize("past", [3, 2500, 9000])
def test_layers_whose_caches_come_from_the_host(past, on_device):
    """The sizes put all, some and none of the present values in one allocation."""
    layer, g, feeds = decoder.layer(), gk.Graph(opset=23), {}
    for number in range(3):
        given = decoder.step_feeds(layer, 2, 1, past, seed=number)
        feeds |= {f"{name}{number}": value for name, value in given.items()}
        for result in layer(*[g.input(f"{v.name}{number}", v.type) for v in layer.graph.inputs]):
            g.output(result)
    model = gk.Model(g)
    expected = gk.Session(model, providers=["numpy"]).run(feeds)
    session = opencl_session(model)
    for name in (f"past_{side}{number}" for side in "kv" for number in on_device):
        feeds[name] = session.to_device(feeds[name])
    results = session.run(feeds)
    for name, value in results.items():
        assert_close(value, expected[name])
        value.fill(np.nan)  # spoils any later result that overlaps it
