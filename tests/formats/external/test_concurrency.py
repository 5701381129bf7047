"""A load gives one version whole, whenever saves happen."""

import contextlib
import itertools
import os
import sys
import threading

import numpy as np
import pytest

import graphkit as gk
from tests.formats.samples import layers, names_in


def version(number, width=20):
    """The number is both in the model's own file and in its data."""
    model = layers(number, width)
    model.model_version = number
    return model


def version_of(model):
    assert set(np.unique(model.graph["w0"].value)) == {model.model_version}
    return model.model_version


@pytest.fixture
def path(tmp_path):
    version(1).save(tmp_path / "m.onnx", external_data=True)
    return tmp_path / "m.onnx"


@pytest.mark.parametrize("width", [20, 600], ids=["read", "mapped"])
def test_a_save_at_any_step_of_a_load_mixes_nothing(width, path):
    old, new, seen = version(1, width), version(2, width), []
    for step in itertools.count():
        old.save(path, external_data=True)
        steps = itertools.count()

        def save_at_step(frame, event, function, steps=steps, step=step):
            is_io = event == "c_call" and function.__name__ in ("open", "stat", "fstat", "read")
            if is_io and next(steps) == step:
                new.save(path, external_data=True)

        sys.setprofile(save_at_step)
        try:
            model = gk.load(path)
        finally:
            sys.setprofile(None)
        version(3, width).save(path, external_data=True)
        seen.append(version_of(model))
        if next(steps) <= step:
            break
    assert [number for number, _ in itertools.groupby(seen)] == [2, 1]


def test_a_save_that_ends_during_a_load_may_remove_its_spare_data(path, monkeypatch):
    replace, is_halfway, may_end = os.replace, threading.Event(), threading.Event()

    def pausing(source, target):
        replace(source, target)
        is_halfway.set()
        may_end.wait()

    def end_save_once_open(frame, event, function):
        if event == "c_call" and function.__name__ == "read":
            may_end.set()
            saver.join()

    monkeypatch.setattr(os, "replace", pausing)
    saver = threading.Thread(target=version(2).save, args=(path, True), daemon=True)
    saver.start()
    assert is_halfway.wait(60)
    sys.setprofile(end_save_once_open)
    try:
        assert version_of(gk.load(path)) == 2
    finally:
        sys.setprofile(None)


def test_a_load_at_any_step_of_a_save_mixes_nothing(path, monkeypatch):
    replace, loaded = os.replace, []

    def loading(source, target):
        loaded.append(gk.load(path))
        replace(source, target)

    monkeypatch.setattr(os, "replace", loading)
    version(2, 600).save(path, external_data=True)
    assert list(map(version_of, loaded)) == [1, 2, 2]


def test_a_file_that_was_opened_before_a_save_is_refused(path):
    with path.open("rb") as file:
        version(2).save(path, external_data=True)
        with pytest.raises(gk.LoadError, match="replaced after it was opened"):
            gk.load(file)


@pytest.mark.parametrize("step", range(3))
def test_two_saves_take_turns(step, path, monkeypatch):
    fcntl = pytest.importorskip("fcntl")
    replace, flock, calls = os.replace, fcntl.flock, itertools.count()
    is_waiting_or_done = threading.Event()

    def second_save():
        version(3).save(path, external_data=True)
        is_waiting_or_done.set()

    def announced(file, operation):
        with contextlib.suppress(BlockingIOError):
            return flock(file, operation | fcntl.LOCK_NB)
        is_waiting_or_done.set()
        return flock(file, operation)

    def overtaken(source, target):
        if threading.current_thread() is not second and next(calls) == step:
            second.start()
            assert is_waiting_or_done.wait(60)
        replace(source, target)

    second = threading.Thread(target=second_save, daemon=True)
    monkeypatch.setattr(fcntl, "flock", announced)
    monkeypatch.setattr(os, "replace", overtaken)
    version(2).save(path, external_data=True)
    second.join()
    assert (version_of(gk.load(path)), names_in(path.parent)) == (3, ["m.onnx", "m.onnx.data"])
