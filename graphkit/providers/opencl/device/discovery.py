"""Finds, tries and chooses devices. OpenCL starts at the first call, never on import."""

from __future__ import annotations

import atexit
import functools
import logging
import os
import shutil
import sys
import tempfile
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, TypeAlias

import attrs
import platformdirs

from graphkit.errors import DeviceError
from graphkit.providers.opencl.device.signals import keeping_signal_handlers

if TYPE_CHECKING:
    from graphkit.providers.opencl.device.driver import Device

DEVICE_VARIABLE = "GRAPHKIT_OPENCL_DEVICE"
FORK_MESSAGE = (
    "OpenCL cannot be used in a process that was forked after OpenCL had started. "
    "Start processes with multiprocessing's 'spawn' method, or fork before the first session."
)
_INSTALL_ADVICE = (
    "Install your GPU vendor's OpenCL driver or, for the CPU, PoCL: "
    "`apt install pocl-opencl-icd` or `conda install -c conda-forge pocl`."
)
_START_SECONDS = 60
_PREFERENCE = ("gpu", "accelerator", "cpu")


@attrs.frozen
class DeviceInfo:
    """An OpenCL device. It `works` once it has built and run a kernel; else see `problem`."""

    index: int
    name: str
    platform: str
    type: str
    """One of "gpu", "cpu" and "accelerator"."""
    driver_version: str
    compute_units: int
    memory: int
    """In bytes."""
    works: bool
    problem: str | None = None

    def __str__(self) -> str:
        state = "" if self.works else f", not working: {self.problem}"
        return f"{self.name} ({self.type}, {self.platform}{state})"


DeviceChoice: TypeAlias = DeviceInfo | int | str | None


class _Inventory:
    """The process's devices. Each is started at most once."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._process: int | None = None
        self._devices: list[Device] | None = None
        self._problems: dict[int, str | None] = {}
        self.import_failure: str | None = None

    @property
    def is_forked(self) -> bool:
        return self._process not in (None, os.getpid())

    def listed(self) -> list[Device]:
        if self.is_forked:
            return self._devices or []
        self._process = os.getpid()
        with self._lock:
            if self._devices is None:
                with _driver_settings():
                    self._devices = self._list_devices()
            return self._devices

    def _list_devices(self) -> list[Device]:
        try:
            from graphkit.providers.opencl.device import driver
        except Exception as error:  # A package that does not fit its neighbours may raise anything.
            self.import_failure = (
                f"OpenCL cannot be used, because pyopencl failed to import "
                f"({type(error).__name__}: {error}). Try `pip install --upgrade pyopencl`; "
                "if a library is missing, install an OpenCL driver."
            )
            return []
        return driver.list_devices()

    def tried(self, index: int) -> DeviceInfo:
        device = self.listed()[index]
        problem = FORK_MESSAGE if self.is_forked else self._start(index, device)
        return DeviceInfo(
            index=index,
            name=device.name,
            platform=device.platform,
            type=device.type,
            driver_version=device.driver_version,
            compute_units=device.capabilities.compute_units,
            memory=device.memory,
            works=problem is None,
            problem=problem,
        )

    def _start(self, index: int, device: Device) -> str | None:
        with self._lock:
            if index not in self._problems:
                try:
                    with _driver_settings():
                        _start_in_time(device)
                    self._problems[index] = None
                except DeviceError as error:
                    self._problems[index] = str(error)
            return self._problems[index]


_inventory = _Inventory()


def devices() -> list[DeviceInfo]:
    """The OpenCL devices, each tried with a small kernel. Empty if no driver is installed."""
    listed = _inventory.listed()
    if _inventory.import_failure:
        logging.getLogger("graphkit").warning("%s", _inventory.import_failure)
    return [_inventory.tried(index) for index in range(len(listed))]


def open_device(choice: DeviceChoice) -> tuple[DeviceInfo, Device]:
    """The best working device among those that `choice` names."""
    listed = _inventory.listed()
    if _inventory.is_forked:
        raise DeviceError(FORK_MESSAGE)
    if not listed:
        raise DeviceError(
            _inventory.import_failure or f"No OpenCL device was found. {_INSTALL_ADVICE}"
        )
    if choice is None:
        named = os.environ.get(DEVICE_VARIABLE, "")
        choice = int(named) if named.isdecimal() else named
    candidates = [index for index, device in enumerate(listed) if _matches(choice, index, device)]
    if not candidates:
        names = "; ".join(f"{index}: {d.name} ({d.type})" for index, d in enumerate(listed))
        raise DeviceError(f"No OpenCL device matches {choice!r}. The devices are {names}.")
    problems = []
    for index in sorted(candidates, key=lambda index: _rank(listed[index])):
        info = _inventory.tried(index)
        if info.works:
            return info, listed[index]
        problems.append(str(info.problem))
    raise DeviceError(f"No OpenCL device works. {_INSTALL_ADVICE}\n" + "\n".join(problems))


def _start_in_time(device: Device) -> None:
    """Start a device in a thread that can be left behind if its driver hangs."""
    outcome: Future[None] = Future()

    def start() -> None:
        try:
            device.start()
            outcome.set_result(None)
        except Exception as error:
            outcome.set_exception(error)

    threading.Thread(target=start, name="graphkit-opencl-probe", daemon=True).start()
    try:
        outcome.result(_START_SECONDS)
    except TimeoutError:
        raise DeviceError(
            f"{device.name} did not run a test kernel in {_START_SECONDS} s."
        ) from None


def _matches(choice: DeviceInfo | int | str, index: int, device: Device) -> bool:
    if isinstance(choice, str):
        if choice.lower() in _PREFERENCE:
            return choice.lower() == device.type
        return choice.lower() in f"{device.name}\n{device.platform}".lower()
    return index == (choice.index if isinstance(choice, DeviceInfo) else choice)


def _rank(device: Device) -> tuple[int, bool, int]:
    return _PREFERENCE.index(device.type), device.is_integrated, -device.capabilities.compute_units


def _thread_settings() -> dict[str, str]:
    """Fit PoCL's threads to this process's CPUs, unless the user has said how."""
    settings: dict[str, str] = {}
    counts = ("POCL_MAX_PTHREAD_COUNT", "POCL_CPU_MAX_CU_COUNT")
    if hasattr(os, "sched_getaffinity") and not any(name in os.environ for name in counts):
        allowed = len(os.sched_getaffinity(0))
        if allowed < (os.cpu_count() or 0):
            # PoCL pins thread i to CPU i, whether or not the process may use it.
            settings = dict.fromkeys(counts, str(allowed))
        elif "POCL_AFFINITY" not in os.environ:
            settings = {"POCL_AFFINITY": "1"}
    return settings


@functools.cache
def _cache_settings() -> dict[str, str]:
    """Neither PoCL nor pyopencl starts without a writable cache, which containers often lack."""
    if sys.platform != "linux":
        return {}
    try:
        tempfile.TemporaryFile(dir=platformdirs.user_cache_dir(ensure_exists=True)).close()
    except (OSError, RuntimeError):
        with suppress(OSError):
            spare = tempfile.mkdtemp(prefix="graphkit-")
            atexit.register(shutil.rmtree, spare, ignore_errors=True)
            return {"XDG_CACHE_HOME": spare}
    return {}


@contextmanager
def _driver_settings() -> Iterator[None]:
    """Set the environment only while drivers start, and then leave the process as it was."""
    settings = _thread_settings() | _cache_settings()
    before = {name: os.environ[name] for name in settings if name in os.environ}
    os.environ.update(settings)
    try:
        with keeping_signal_handlers():
            yield
    finally:
        for name in settings:
            del os.environ[name]
        os.environ.update(before)
