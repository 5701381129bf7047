import os
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import graphkit as gk
from graphkit.providers.opencl import OpenCLProvider
from graphkit.providers.opencl.device import discovery, driver
from tests.support import ROOT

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


def python_command():
    """This interpreter, with any loader that started it: a driver may need other libraries."""
    cmdline = Path("/proc/self/cmdline")
    words = os.fsdecode(cmdline.read_bytes()).split("\0")[:-1] if cmdline.exists() else []
    return [*words[: -len(sys.orig_argv)], sys.executable]


def run_script(script, **variables):
    """Runs code in a new process, where OpenCL has not started."""
    command = [*python_command(), "-c", PRELUDE + textwrap.dedent(script)]
    done = subprocess.run(
        command, env=os.environ | variables, cwd=ROOT, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr
    return done.stderr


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


@pytest.mark.parametrize("error", ["ImportError", "AttributeError"])
def test_a_pyopencl_that_cannot_be_imported_is_named(error, tmp_path):
    (tmp_path / "pyopencl.py").write_text(f"raise {error}('built for another numpy')")
    script = f"""
        sys.path.insert(0, {str(tmp_path)!r})
        assert gk.devices() == []
        message = refusal(lambda: gk.Session(gk.Model(g), providers=["opencl"]))
        assert "pyopencl failed to import ({error}: built for another numpy)" in message
        assert placed(gk.Session(gk.Model(g))) == {{"numpy"}}
    """
    assert run_script(script).count("built for another numpy") == 2


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")
@pytest.mark.parametrize("start", ["work()", "ThreadPoolExecutor().submit(work).result()"])
def test_the_host_keeps_its_signal_handlers(start):
    run_script(f"""
        import faulthandler, signal, tempfile
        from concurrent.futures import ThreadPoolExecutor
        names = "HUP INT QUIT TERM USR1 XCPU XFSZ FPE ABRT".split()
        numbers, got = [signal.Signals["SIG" + name] for name in names], []
        for number in numbers:
            signal.signal(number, lambda number, frame: got.append(number))
        log = tempfile.TemporaryFile()
        faulthandler.register(signal.SIGUSR2, log)

        def work():
            assert placed(gk.Session(gk.Model(g))) == {{"opencl"}}

        {start}
        signal.raise_signal(signal.SIGUSR2)
        assert os.fstat(log.fileno()).st_size
        for number in numbers * 2:
            signal.raise_signal(number)
        assert got == numbers * 2, got
    """)


def test_a_users_kernel_may_divide_by_zero():
    run_script("""
        import faulthandler
        faulthandler.enable()
        source = "__kernel void f(__global int *x, __global int *y, int n) { *y = 1 + n / *x; }"
        registry = gk.Registry()
        declare = registry.op(
            "F", domain="test", inputs={"X": "T"}, outputs={"Y": "T"}, types={"T": ["int32"]},
            infer=lambda x: x, opencl=gk.OpenCLKernel(source, group_size=1),
        )
        declare(lambda x: x)
        h = gk.Graph(registry=registry)
        h.output(h.op("F", h.input("x", "int32[1]"), domain="test"), "y")
        session = gk.Session(gk.Model(h), providers=["opencl"])
        session.run([np.int32([0])])
        assert session.run([np.int32([1])])["y"] == 2
    """)


@pytest.mark.skipif(sys.platform != "linux", reason="needs XDG_CACHE_HOME")
def test_a_damaged_pyopencl_database_is_passed_over_and_left_alone(tmp_path):
    script = """
        before = dict(os.environ)
        assert any(device.works for device in gk.devices())
        assert dict(os.environ) == before
    """
    run_script(script, XDG_CACHE_HOME=str(tmp_path))
    (database,) = tmp_path.rglob("*pyopencl*.sqlite")
    database.write_bytes(b"damaged" * 999)
    run_script(script, XDG_CACHE_HOME=str(tmp_path))
    assert database.read_bytes() == b"damaged" * 999


def test_a_device_without_long_does_not_work(monkeypatch):
    build = driver.build_program
    monkeypatch.setattr(discovery, "_inventory", discovery._Inventory())
    monkeypatch.setattr(
        driver, "build_program", lambda c, text, more: build(c, f"#define long int\n{text}", more)
    )
    with pytest.raises(gk.DeviceError, match="gave a wrong result"):
        OpenCLProvider()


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
            # Mesa's own exit handler waits for threads that a child does not have.
            (os._exit if strict.device.platform == "rusticl" else sys.exit)(0)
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
        # Other drivers place their threads as they like.
        if all("Portable" in device.platform for device in gk.devices()):
            assert all(os.sched_getaffinity(int(thread)) == allowed for thread in started)
    """
    (tmp_path / "file").touch()
    run_script(script, XDG_CACHE_HOME=str(tmp_path / "file" / "cache"))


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
