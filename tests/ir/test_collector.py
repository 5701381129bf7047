"""The cycle collector is the host's: graphkit neither switches it off nor drives it."""

import gc

import numpy as np
import pytest

import graphkit as gk


def chain(size):
    g = gk.Graph()
    value = g.input("x", "float[N]")
    for _ in range(size):
        value = value.identity().relu()
    g.output(value)
    return gk.Model(g)


def test_no_work_touches_the_collector(monkeypatch):
    for name in ("collect", "disable", "enable", "freeze", "set_threshold"):
        monkeypatch.setattr(gc, name, lambda *_, name=name: pytest.fail(f"gc.{name} was called"))
    model = gk.load(chain(5000).to_proto()).optimize()
    assert model.rewrite(lambda x: x.relu(), lambda x: x.sigmoid())
    model.into_session().run([np.ones(2, np.float32)])
    with pytest.raises(gk.LoadError):
        gk.Session(b"not a model")
