"""What other drivers ask of a launch, shown with stand-ins."""

import math
import struct
from types import SimpleNamespace

import attrs
import numpy as np
import pyopencl as cl
import pytest

import graphkit as gk
from graphkit.providers.opencl.device import driver
from graphkit.providers.opencl.device.discovery import open_device
from graphkit.providers.opencl.lowering import tables
from tests.opencl.encoder import encoder, tokens
from tests.opencl.support import Cases, assert_close, opencl_session, run_onnxruntime, use_kernels


@pytest.fixture
def launched(monkeypatch):
    """Each launch's queue, kernel and group size."""
    seen, enqueue = [], cl.enqueue_nd_range_kernel

    def noting(queue, kernel, global_size, local_size):
        seen.append(SimpleNamespace(queue=queue, kernel=kernel, group=math.prod(local_size)))
        return enqueue(queue, kernel, global_size, local_size)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", noting)
    return seen


def chain(length):
    """A model with this many launches."""
    cases = Cases()
    x = cases.random(3, 5)
    for _ in range(length):
        x = x.softmax(axis=-1)
    cases.add(x)
    return cases


def test_groups_keep_within_a_kernels_own_limit(launched, monkeypatch):
    use_kernels(monkeypatch, "gpu")
    monkeypatch.setattr(driver.Device, "group_limit", lambda device, kernel: 96)
    model = encoder()
    session = opencl_session(model)
    for feeds in (tokens(2, 9), tokens(3, 37)):
        assert_close(session.run(feeds)["y"], run_onnxruntime(model.to_proto(), feeds)["y"])
    assert max(launch.group for launch in launched) == 64


def test_a_limit_too_low_for_products_is_explained(monkeypatch):
    use_kernels(monkeypatch, "gpu")
    monkeypatch.setattr(driver.Device, "group_limit", lambda device, kernel: 16)
    cases = Cases()
    cases.add(cases.random(9, 9) @ cases.weight(9, 9))
    with pytest.raises(gk.DeviceError, match="work-groups of 32"):
        cases.check()


def test_the_queue_is_flushed_as_launches_are_added(launched, monkeypatch):
    flushed_at, flush = [], cl.CommandQueue.flush

    def noting(queue):
        flushed_at.append(len(launched))
        flush(queue)

    use_kernels(monkeypatch, "gpu")
    monkeypatch.setattr(cl.CommandQueue, "flush", noting)
    chain(150).check()
    assert flushed_at[-1] == len(launched) == 150
    assert np.diff([0, *flushed_at]).max() <= 16


def test_only_a_recorded_run_is_timed(launched, tmp_path):
    cases = chain(1)
    session = opencl_session(cases.model)
    expected = session.run(cases.feeds)
    session.start_profiling(tmp_path / "trace")
    np.testing.assert_equal(session.run(cases.feeds), expected)
    session.end_profiling()
    np.testing.assert_equal(session.run(cases.feeds), expected)
    timed = cl.command_queue_properties.PROFILING_ENABLE
    assert [bool(launch.queue.properties & timed) for launch in launched] == [False, True, False]


@pytest.mark.parametrize(("name", "tick"), [("Apple M2", 125 / 3), ("AMD Radeon Pro 560", 1)])
def test_apple_silicon_counts_ticks(name, tick, monkeypatch):
    class OnAMac:
        platform = SimpleNamespace(name="Apple")

        def __getattr__(self, field):
            return name if field == "name" else getattr(open_device(None)[1]._handle, field)

    def event(**times):
        return SimpleNamespace(profile=SimpleNamespace(**times), wait=lambda: None)

    device = driver.Device(OnAMac())
    device._timed_queue = None
    monkeypatch.setattr(cl, "enqueue_marker", lambda queue: event(queued=9000))
    monkeypatch.setattr(driver, "time", SimpleNamespace(perf_counter_ns=lambda: 10**9))
    (span,) = device.times([event(start=3000, end=3300)])
    assert span == (round(10**9 - 6000 * tick), round(300 * tick))


def test_a_cpu_runs_many_steps_in_few_launches(launched, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    chain(300).check()
    # A round of 256 steps is one launch, and one more for each worker that tires of waiting.
    assert 2 <= len(launched) < 100


def test_a_cpu_without_the_hosts_addresses_launches_each_step(launched, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    device = open_device(None)[1]
    monkeypatch.setattr(device, "_has_host_addresses", False)
    chain(5).check()
    assert len(launched) == 5


def test_a_stopped_walk_goes_on_where_it_stopped(launched, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    set_bytes = driver.Device.set_bytes

    def stopping_early(kernel, index, walk):
        *where, first, end = struct.unpack("QQii", walk)
        set_bytes(kernel, index, struct.pack("QQii", *where, first, min(end, len(launched) + 1)))

    monkeypatch.setattr(driver.Device, "set_bytes", staticmethod(stopping_early))
    cases = Cases()
    x = cases.random(64, 2048)
    for _ in range(6):
        x = x.log_softmax(axis=-1)
    cases.add(x)
    cases.check()
    assert len(launched) >= 6


@pytest.mark.parametrize("workers", [1, 3, 16])
def test_any_number_of_workers_gets_through_a_table(workers, monkeypatch):
    use_kernels(monkeypatch, "cpu")
    device = open_device(None)[1]
    monkeypatch.setattr(
        device, "capabilities", attrs.evolve(device.capabilities, compute_units=workers)
    )
    cases = Cases()
    x = cases.random(301, 1000)
    for _ in range(20):
        x = x.log_softmax(axis=-1)
    cases.add(x)
    cases.check()


def test_only_a_table_that_keeps_ending_soon_is_polled(monkeypatch):
    clock, yields = SimpleNamespace(now=0.0), []
    monkeypatch.setattr(tables, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    table = object.__new__(tables.StepTable)
    table._brief_runs = 0

    def is_polled(seconds):
        event = SimpleNamespace(command_execution_status=1)
        start, before = clock.now, len(yields)

        def pass_time():
            yields.append(clock.now)
            clock.now += 1e-5
            event.command_execution_status = int(clock.now < start + seconds)

        monkeypatch.setattr(tables, "os", SimpleNamespace(sched_yield=pass_time))
        event.wait = lambda: setattr(clock, "now", start + seconds)
        table._wait(event)
        return len(yields) > before

    assert not any(is_polled(1e-2) for _ in range(40))
    assert [is_polled(1e-4) for _ in range(18)] == [False] * 16 + [True] * 2
    yields.clear()
    assert is_polled(1.0)
    assert len(yields) <= 31
    assert not is_polled(1e-4)


def test_a_launch_of_very_many_items_does_them_all(family):
    cases = Cases()
    for outlet in cases.op.TopK(cases.random(70_000, 3), np.array([1])):
        cases.add(outlet)
    cases.check()
