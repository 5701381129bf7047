from concurrent.futures import ThreadPoolExecutor

import attrs
import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl import OpenCLProvider
from graphkit.providers.opencl.device import driver
from graphkit.providers.opencl.device.discovery import open_device
from tests.opencl.encoder import encoder, tokens
from tests.opencl.support import (
    Cases,
    assert_close,
    opencl_session,
    profile,
    programs_built,
    run_onnxruntime,
    run_under_oclgrind,
    sample,
)
from tests.support import placed_on


@pytest.fixture(scope="module")
def model():
    return encoder()


def agrees(session, model, batch, length):
    feeds = tokens(batch, length)
    assert_close(session.run(feeds)["y"], run_onnxruntime(model.to_proto(), feeds)["y"])
    assert placed_on(session) == {"opencl"}


@pytest.mark.parametrize("first", [(1, 1), (2, 9)])
def test_new_sizes_build_no_program(first, family, model, monkeypatch):
    # Forget what other tests have built, which could hide a missing kernel.
    session = gk.Session(model, providers=["opencl"])
    monkeypatch.setattr(open_device(None)[1], "_programs", {})
    agrees(session, model, *first)
    built = programs_built()
    for batch, length in [(1, 1), (1, 2), (3, 1), (1, 24), (4, 70), (2, 9)]:
        agrees(session, model, batch, length)
    assert programs_built() == built


def test_weights_and_scratch_are_allocated_once(model, monkeypatch):
    session = gk.Session(model, providers=["opencl"])
    session.run(tokens(4, 60))
    allocated = []

    def counting(method, size):
        return lambda device, what: allocated.append(size(what)) or method(device, what)

    monkeypatch.setattr(driver.Device, "allocate", counting(driver.Device.allocate, int))
    monkeypatch.setattr(driver.Device, "upload", counting(driver.Device.upload, lambda a: a.nbytes))
    bare = driver.host_buffer
    monkeypatch.setattr(driver, "host_buffer", lambda size: allocated.append(size) or bare(size))
    result = session.run(tokens(2, 3))["y"]
    # A GPU's results come from a pool, which is not counted.
    is_counted = open_device(None)[1].shares_memory
    assert max(allocated) == result.nbytes if is_counted else max(allocated) < result.nbytes


def test_a_small_gpu_with_memory_of_its_own(model, monkeypatch):
    device = open_device(None)[1]
    modest = attrs.evolve(device.capabilities, is_cpu=False, max_group_size=40, has_double=False)
    monkeypatch.setattr(device, "capabilities", modest)
    monkeypatch.setattr(device, "shares_memory", False)
    session = opencl_session(model)
    agrees(session, model, 3, 37)
    np.testing.assert_array_equal(session.to_device(sample((3, 5)).T).numpy(), sample((3, 5)).T)

    cases = Cases()
    cases.add(cases.random(3, dtype="float64").exp())
    session = gk.Session(cases.model, providers=["opencl", "numpy"])
    session.run(cases.feeds)
    assert placed_on(session) == {"numpy"}


def test_a_gpu_reuses_the_buffers_of_feeds_and_results_but_hoards_none(monkeypatch):
    monkeypatch.setattr(open_device(None)[1], "shares_memory", False)
    monkeypatch.setattr(driver, "_SPARE_POOL_BYTES", 0)
    g = gk.Graph()
    g.output(-g.input("x", "float[n]"), "y")
    provider = OpenCLProvider()
    session, pool = gk.Session(gk.Model(g), providers=[provider]), provider._arena.run_buffers._pool

    binding = session.io_binding()
    binding.bind_input("x", sample(4096))
    binding.bind_output("y")
    kept = session.run_bound(binding)["y"]
    for seed in range(1, 5):
        np.testing.assert_array_equal(
            session.run([sample(4096, seed=seed)])["y"], -sample(4096, seed=seed)
        )
        assert pool.managed_bytes <= 3.2 * 4 * 4096
    np.testing.assert_array_equal(kept.numpy(), -sample(4096))

    for size in range(100, 4096, 100):
        session.run([sample(size)])
        assert pool.managed_bytes <= 8 * 4 * 4096


def test_without_the_arena(model):
    agrees(opencl_session(model, arena=False), model, 2, 9)


def test_threads_share_a_session_while_its_scratch_grows(model):
    sizes = [(1 + n % 3, 1 + 3 * n) for n in range(12)]
    expected = [opencl_session(model).run(tokens(*size))["y"] for size in sizes]
    session = opencl_session(model)
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(lambda size: session.run(tokens(*size))["y"], sizes * 6))
    for actual, wanted in zip(results, expected * 6, strict=True):
        np.testing.assert_array_equal(actual, wanted)


def test_device_outputs_are_never_overwritten_and_feed_another_session():
    cases = Cases()
    x = cases.random(80, 80)
    cases.graph.output(-x, "negated")
    cases.graph.output(cases.op.Identity(x), "same")
    first, second = opencl_session(cases.model), opencl_session(cases.model)

    def run(session, value):
        binding = session.io_binding()
        binding.bind_input("in0", value)
        for name in ("negated", "same"):
            binding.bind_output(name)
        session.run_bound(binding)
        return dict(binding.outputs)

    data = sample((80, 80))
    fed = first.to_device(data)
    kept = run(first, fed)
    fed.copy_from(data + 1)
    run(first, fed)
    np.testing.assert_array_equal(kept["same"].numpy(), data)
    np.testing.assert_array_equal(run(second, kept["negated"])["negated"].numpy(), data)


def test_awkward_feeds():
    cases = Cases()
    cases.graph.output(-cases.random(90, 100), "y")
    session = opencl_session(cases.model)
    data = sample((90, 100))
    unaligned = np.frombuffer(b"\0" + data.tobytes(), np.float32, offset=1).reshape(90, 100)
    read_only = np.frombuffer(data.tobytes(), np.float32).reshape(90, 100)
    spread = np.broadcast_to(data[0], data.shape)
    for feed in (np.asfortranarray(data), data[::-1], unaligned, read_only, spread):
        np.testing.assert_array_equal(session.run([feed])["y"], -feed)


def test_a_profile_has_device_times_and_transfers(model):
    events = profile(model, tokens(2, 9))
    kernels = [event for event in events if "op_types" in event["args"]]
    covered = {label for event in kernels for label in event["args"]["nodes"]}
    assert covered >= {node.label for node in model.graph.find(op="MatMul")}
    assert all(event["cat"] == "kernel" and event["dur"] > 0 for event in kernels)
    assert [event["ts"] for event in kernels] == sorted(event["ts"] for event in kernels)
    assert any(event["cat"] == "transfer" for event in events)


def test_hostile_names_stay_out_of_the_source():
    g = gk.Graph()
    name = '"); */ #error \n{0}'
    g.output(g.op("Div", g.input(name, "int64[2]"), np.array([1, 0]), name=name), name + "y")
    with pytest.raises(gk.RunError, match="division by zero"):
        opencl_session(gk.Model(g)).run([np.array([1, 2])])


@pytest.mark.parametrize("module", ["encoder", "ops.conv.small_network"])
def test_no_races_or_stray_accesses_under_oclgrind(family, module):
    run_under_oclgrind(f"tests.opencl.{module}")


def test_feeds_in_any_kind_of_memory(family):
    g, x = gk.Graph(), sample((3, 37))
    g.output(g.input("x", "float[3,37]") * 2, "y")
    session = opencl_session(gk.Model(g))
    at_odd_bytes = [np.frombuffer(bytes(n) + x.tobytes(), np.float32, offset=n) for n in (1, 4)]
    for feed in (np.asfortranarray(x), x.repeat(2, 1)[:, ::2], *at_odd_bytes):
        result = session.run_bound(session.io_binding().bind_input("x", feed.reshape(3, 37)))["y"]
        np.testing.assert_array_equal(result.numpy(), 2 * x)
    result.copy_from(session.to_device(x + 1))
    np.testing.assert_array_equal(session.run(result)["y"], 2 * (x + 1))
