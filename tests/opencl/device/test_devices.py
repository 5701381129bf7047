import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl import OpenCLProvider
from graphkit.providers.opencl.device import discovery, driver
from graphkit.providers.opencl.device.discovery import open_device
from tests.opencl.support import Cases, assert_close, opencl_session
from tests.support import ROOT, placed_on

PRELUDE = """
import os, sys, numpy as np, graphkit as gk
g = gk.Graph()
g.output(g.input("x", "float[256,256]") @ np.eye(256, dtype=np.float32), "y")
x = np.arange(65536, dtype=np.float32).reshape(256, 256)

def placed(session):
    assert np.array_equal(session.run([x])["y"], x)
    return set(session.placement.values())

def refusal(action):
    try:
        action()
    except gk.DeviceError as error:
        return str(error)
    raise AssertionError("no DeviceError")
"""


def run_script(script, **variables):
    """Runs code in a new process, where OpenCL has not started."""
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


def product():
    cases = Cases()
    cases.add(cases.random(256, 256) @ cases.weight(256, 256))
    return cases


def test_devices_are_described_and_can_be_chosen():
    best = OpenCLProvider().device
    assert best.works
    assert best.type in ("cpu", "gpu", "accelerator")
    assert gk.devices()[best.index] == best
    for choice in (best, best.index, best.name.upper(), best.type):
        assert OpenCLProvider(choice).device == best
    for choice in (99, -1, "no such device"):
        with pytest.raises(gk.DeviceError, match="No OpenCL device matches"):
            OpenCLProvider(choice)


def test_bad_environment_variables_are_explained(monkeypatch):
    monkeypatch.setenv("GRAPHKIT_OPENCL_KERNELS", "fast")
    with pytest.raises(gk.DeviceError, match="GRAPHKIT_OPENCL_KERNELS is 'fast'"):
        OpenCLProvider()
    monkeypatch.setenv("GRAPHKIT_OPENCL_DEVICE", "abacus")
    with pytest.raises(gk.DeviceError, match="matches 'abacus'"):
        OpenCLProvider()


def test_without_a_driver(tmp_path):
    script = """
        import graphkit.providers.opencl
        assert "pyopencl" not in sys.modules
        assert gk.devices() == []
        assert "pocl-opencl-icd" in refusal(lambda: gk.Session(gk.Model(g), providers=["opencl"]))
        assert placed(gk.Session(gk.Model(g.copy()))) == {"numpy"}
    """
    assert "pocl-opencl-icd" in run_script(script, OCL_ICD_VENDORS=str(tmp_path))


def test_a_driver_that_lists_a_device_and_cannot_build():
    if any("Portable" not in device.platform for device in gk.devices()):
        pytest.skip("only PoCL can be told to fail")
    script = """
        assert gk.devices() and not any(device.works for device in gk.devices())
        model = gk.Model(g)
        assert "could not build" in refusal(lambda: gk.Session(model, providers=["opencl"]))
        assert placed(gk.Session(model)) == {"numpy"}
    """
    run_script(script, POCL_EXTRA_BUILD_FLAGS="-Dnumbers=0")


def test_a_driver_that_hangs_is_given_up(monkeypatch):
    release = threading.Event()
    monkeypatch.setattr(discovery, "_inventory", discovery._Inventory())
    monkeypatch.setattr(discovery, "_START_SECONDS", 0.05)
    monkeypatch.setattr(driver.Device, "start", lambda device: release.wait())
    with pytest.raises(gk.DeviceError, match="did not run a test kernel"):
        OpenCLProvider()
    release.set()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_falls_back_or_raises_and_the_parent_goes_on():
    run_script("""
        before = dict(os.environ)
        model = gk.Model(g)
        strict, default = gk.Session(model, providers=["opencl"]), gk.Session(model)
        assert placed(strict) == placed(default) == {"opencl"}
        assert dict(os.environ) == before
        kept = strict.to_device(x)
        if not os.fork():
            assert "forked" in refusal(lambda: strict.run([x]))
            assert "forked" in refusal(kept.numpy)
            assert "forked" in refusal(lambda: gk.Session(model, providers=["opencl"]))
            assert not any(device.works for device in gk.devices())
            assert placed(default) == placed(gk.Session(model)) == {"numpy"}
            sys.exit(0)
        assert os.wait()[1] == 0
        assert placed(strict) == {"opencl"}
    """)


def test_a_thread_that_outlives_the_main_one_packs_weights():
    stderr = run_script("""
        import threading
        session = gk.Session(gk.Model(g), providers=["opencl"])

        def work():
            threading.main_thread().join()
            print(placed(session), file=sys.stderr)

        threading.Thread(target=work).start()
    """)
    assert stderr.strip() == "{'opencl'}"


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_one_allowed_cpu_and_no_writable_cache(tmp_path):
    script = """
        os.environ.pop("POCL_CACHE_DIR", None)
        allowed = {max(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, allowed)
        threads = set(os.listdir("/proc/self/task"))
        assert any(device.works for device in gk.devices())
        started = set(os.listdir("/proc/self/task")) - threads
        assert all(os.sched_getaffinity(int(thread)) == allowed for thread in started)
    """
    (tmp_path / "file").touch()
    run_script(script, XDG_CACHE_HOME=str(tmp_path / "file" / "cache"))


def over_the_limit(monkeypatch):
    monkeypatch.setattr(open_device(None)[1], "max_allocation", 1000)
    return "over the limit"


def out_of_memory(monkeypatch):
    def refuse(*args, **kwargs):
        raise driver.cl.MemoryError("clEnqueueNDRangeKernel failed: MEM_OBJECT_ALLOCATION_FAILURE")

    monkeypatch.setattr(driver.cl, "enqueue_nd_range_kernel", refuse)
    return "ALLOCATION_FAILURE"


def failed_build(monkeypatch):
    monkeypatch.setattr(driver, "programs", lambda *wanted: [("not OpenCL C", {})])
    return "could not build"


@pytest.mark.parametrize("fault", [over_the_limit, out_of_memory, failed_build])
def test_a_device_failure_raises_or_falls_back(fault, monkeypatch):
    cases = product()
    expected = opencl_session(cases.model).run(cases.feeds)
    with pytest.raises(gk.DeviceError, match=fault(monkeypatch)):
        opencl_session(cases.model).run(cases.feeds)
    session = gk.Session(cases.model)
    for name, actual in session.run(cases.feeds).items():
        assert_close(actual, expected[name])
    assert placed_on(session) == {"numpy"}


def test_device_arrays_copy_in_and_out():
    provider = OpenCLProvider()
    source = np.arange(24, dtype=np.int16).reshape(4, 6)
    first, second = provider.to_device(source.T), provider.to_device(np.zeros((6, 4), np.int16))
    second.copy_from(first)
    first.copy_from(-source.T)
    out = np.empty((4, 6), np.int16)
    second.numpy(out=out.T)
    np.testing.assert_array_equal(out, source)
    np.testing.assert_array_equal(first.numpy(), -source.T)
    for shape in [(), (0, 3), (2, 3)]:
        handed = provider.to_device(np.ones(shape)).into_numpy()
        np.testing.assert_array_equal(handed, np.ones(shape), strict=True)
        assert handed.flags.writeable
    with pytest.raises(gk.FeedError, match=r"int16 \(6, 4\)"):
        first.copy_from(source)
    with pytest.raises(gk.DeviceError, match="cannot hold"):
        provider.to_device(np.array(["text"], object))
