"""What a default session does when its device fails."""

import numpy as np
import pyopencl as cl
import pytest

import graphkit as gk
from graphkit.providers.opencl import OpenCLProvider
from graphkit.providers.opencl.device import driver
from graphkit.providers.opencl.device.arrays import OpenCLArray
from graphkit.providers.opencl.device.discovery import open_device
from graphkit.providers.opencl.lowering.launches import CompiledRegion
from graphkit.runtime import limits
from tests.opencl.support import assert_close, opencl_session, sample
from tests.support import placed_on

WEIGHTS = sample((256, 256)) / 16


def layers(count=1):
    """Pairs of products. Between two pairs is a node that is pinned to numpy."""
    g = gk.Graph()
    x = g.input("x", "float[n,256]")
    for n in range(count):
        x = g.op("Neg", x, name=f"host{n}") if n else x
        x = g.op("MatMul", x @ WEIGHTS, WEIGHTS, name=f"product{n}")
    g.output(x, "y")
    pin = {f"host{n}": "numpy" for n in range(1, count)}
    return gk.Session(gk.Model(g), gk.SessionOptions(pin=pin)), gk.Model(g.copy())


def places(session, model, rows):
    """Where a run with this many rows took place, once its result is seen to be right."""
    feeds = [sample((rows, 256))]
    assert_close(session.run(feeds)["y"], gk.Session(model, providers=["numpy"]).run(feeds)["y"])
    return placed_on(session)


def refuse(*args, **kwargs):
    raise cl.MemoryError("clEnqueueNDRangeKernel failed: MEM_OBJECT_ALLOCATION_FAILURE")


def over_the_limit(monkeypatch):
    monkeypatch.setattr(open_device(None)[1], "max_allocation", 1000)
    return "over the limit"


def out_of_memory(monkeypatch):
    enqueue = cl.enqueue_nd_range_kernel

    def only_the_probe(queue, kernel, *sizes):
        return (enqueue if kernel.function_name == "probe" else refuse)(queue, kernel, *sizes)

    monkeypatch.setattr(cl, "enqueue_nd_range_kernel", only_the_probe)
    return "ALLOCATION_FAILURE"


def failed_build(monkeypatch):
    monkeypatch.setattr(driver, "programs", lambda *wanted: [("not OpenCL C", {})])
    return "could not build"


@pytest.mark.parametrize("fault", [over_the_limit, out_of_memory, failed_build])
def test_a_failure_raises_or_sends_only_its_shape_to_numpy(fault, monkeypatch):
    session, model = layers()
    assert places(session, model, 200) == {"opencl"}
    with monkeypatch.context() as patch:
        with pytest.raises(gk.DeviceError, match=fault(patch)):
            opencl_session(model).run([sample((300, 256))])
        assert places(session, model, 300) == {"numpy"}
    assert [places(session, model, rows) for rows in (200, 300, 400)] == [
        {"opencl"},
        {"numpy"},
        {"opencl"},
    ]
    assert "opencl" in session.providers


def failing_regions(monkeypatch, when, labels):
    """Make the regions that hold any of these nodes fail, and list the failures."""
    failures, compile_region = [], OpenCLProvider.compile

    def fail(*args):
        failures.append(when)
        raise gk.DeviceError("out of resources")

    def compile_or_fail(provider, region):
        if labels.isdisjoint(node.label for node in region.nodes):
            return compile_region(provider, region)
        if when == "compiling":
            fail()
        compiled = compile_region(provider, region)
        compiled.run = fail
        return compiled

    monkeypatch.setattr(OpenCLProvider, "compile", compile_or_fail)
    return failures


@pytest.mark.parametrize("when", ["compiling", "running"])
def test_other_regions_stay_on_the_device(when, monkeypatch):
    failures = failing_regions(monkeypatch, when, {"product1", "product3"})
    session, model = layers(4)
    for _ in range(2):
        places(session, model, 200)
        assert [session.placement[f"product{n}"] for n in range(4)] == ["opencl", "numpy"] * 2
    assert len(failures) == 2


def test_a_plan_that_fails_everywhere_is_given_up_early(monkeypatch):
    failures = failing_regions(monkeypatch, "running", {f"product{n}" for n in range(9)})
    assert places(*layers(9), 200) == {"numpy"}
    assert len(failures) == limits.FAILURES_PER_PLAN


def test_a_shape_that_did_not_fit_leaves_no_scratch_behind(monkeypatch):
    # As on a GPU, which finds that it lacks the memory only when a kernel needs it.
    enqueue = CompiledRegion._enqueue

    def within_memory(region, *args):
        events = enqueue(region, *args)
        return events if sum(b.size for b in region._arena.buffers) < 10**6 else refuse()

    monkeypatch.setattr(CompiledRegion, "_enqueue", within_memory)
    session, model = layers()
    ran_on = [places(session, model, rows) for rows in (200, 2000, 200, 300)]
    assert ran_on == [{"opencl"}, {"numpy"}, {"opencl"}, {"opencl"}]


def test_a_failed_download_costs_one_run(monkeypatch):
    def fail(array, out=None):
        raise gk.DeviceError("could not read a buffer")

    session, model = layers()
    with monkeypatch.context() as patch:
        patch.setattr(OpenCLArray, "numpy", fail)
        patch.setattr(OpenCLArray, "into_numpy", fail)
        assert places(session, model, 200) == {"numpy"}
    assert places(session, model, 200) == {"opencl"}


def test_a_lost_device_is_given_up(monkeypatch):
    session, model = layers()
    assert places(session, model, 200) == {"opencl"}
    with monkeypatch.context() as patch:
        patch.setattr(cl, "enqueue_nd_range_kernel", refuse)
        assert places(session, model, 300) == {"numpy"}
    assert places(session, model, 200) == {"numpy"}
    assert "opencl" not in session.providers


def test_a_failure_in_a_loop_is_met_once(monkeypatch):
    model = gk.parse("""
        <ir_version: 10, opset_import: ["": 21]>
        g (float[256,256] x, float[256,256] w, int64 n) => (float[256,256] y) {
            y = Loop(n, "", x) <body = b (int64 i, bool c, s) => (bool d, t) {
                d = Identity(c)
                t = MatMul(s, w)
            }>
        }
    """)
    compile_region, failures = OpenCLProvider.compile, []

    def fail_for_products(provider, region):
        if any(node.op_type == "MatMul" for node in region.nodes):
            failures.append(region)
            raise gk.DeviceError("out of resources")
        return compile_region(provider, region)

    monkeypatch.setattr(OpenCLProvider, "compile", fail_for_products)
    session, x = gk.Session(model), sample((256, 256))
    assert_close(session.run([x, WEIGHTS, np.int64(3)])["y"], x @ WEIGHTS @ WEIGHTS @ WEIGHTS)
    assert len(failures) == 1
    assert "opencl" in session.providers
