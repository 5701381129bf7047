import ctypes
import os
import signal

import pytest

from graphkit.providers.opencl.device.signals import keeping_signal_handlers

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX signals")


@pytest.fixture
def got():
    """The calls of a handler for SIGUSR1."""
    calls = []
    before = signal.signal(signal.SIGUSR1, lambda *_: calls.append("first"))
    yield calls
    signal.signal(signal.SIGUSR1, before)


def test_a_handler_that_c_code_replaces_comes_back_even_after_an_error(got):
    def failing_driver():
        with keeping_signal_handlers():
            ctypes.CDLL(None).signal(signal.SIGUSR1, ctypes.c_void_p(signal.SIG_IGN))
            raise OSError("no licence")

    with pytest.raises(OSError, match="no licence"):
        failing_driver()
    signal.raise_signal(signal.SIGUSR1)
    assert got == ["first"]


def test_a_handler_that_the_host_sets_meanwhile_stays(got):
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    with keeping_signal_handlers():
        signal.signal(signal.SIGUSR1, lambda *_: got.append("second"))
    signal.raise_signal(signal.SIGUSR1)
    assert got == ["second"]
