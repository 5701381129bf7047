import os
import subprocess
import sys

import numpy as np
import pytest

import graphkit as gk
from tests.support import ROOT, placed_on, require_opencl


def two_adds(middle=lambda value: value):
    g = gk.Graph()
    x, y, z = (g.input(name, "float[2]") for name in "xyz")
    g.output(g.op.Add(middle(g.op.Add(x, y, name="first")), z, name="second"), "sum")
    return gk.Model(g)


FEEDS = [[1, 2], [10, 20], [100, 200]]


class Fuse(gk.Provider):
    name = "fuse"

    def __init__(self, function=lambda x, y, z: [x + y + z]):
        self.function, self.compiled = function, 0

    def claim(self, graph):
        return [graph.find(op="Add")]

    def compile(self, region):
        self.compiled += 1
        return self.function


def test_a_users_provider_runs_its_group_as_one_and_compiles_once():
    model, fuse = two_adds(), Fuse()
    model.graph["sum"].insert_after(lambda t: model.graph.op.Neg(t, name="rest"))
    session = model.into_session(providers=[fuse, "numpy"])
    for _ in range(2):
        assert session.run(FEEDS)["sum"].tolist() == [-111, -222]
    assert session.placement == {"first": "fuse", "second": "fuse", "rest": "numpy"}
    assert fuse.compiled == 1


def test_a_group_that_cannot_run_as_one_is_refused():
    with pytest.raises(gk.GraphError, match="'fuse'.*between them"):
        two_adds(lambda value: -value).into_session(providers=[Fuse(), "numpy"]).run(FEEDS)


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x, y, z: [x[:1]], r"should be float\[2\]"),
        (lambda x, y, z: [x, y], "2 results"),
        (lambda x, y, z: 1 / 0, "ZeroDivisionError"),
    ],
)
def test_a_faulty_provider_is_named(function, message):
    with pytest.raises(gk.RunError, match=f"'fuse'.*{message}"):
        two_adds().into_session(providers=[Fuse(function)]).run(FEEDS)


def test_a_list_of_providers_is_obeyed():
    model = two_adds()
    model.graph["sum"].insert_after(lambda t: -t)
    with pytest.raises(gk.GraphError, match="'Neg#.*none of the providers"):
        model.into_session(providers=[Fuse()]).run(FEEDS)
    model.graph["sum"].insert_after(lambda t: model.graph.op("Foo", t, domain="my.ops"))
    with pytest.raises(gk.GraphError, match="my.ops.Foo.*Registry"):
        model.into_session()


def test_a_node_can_be_pinned():
    require_opencl()
    session = two_adds().into_session(
        gk.SessionOptions(pin={"second": "opencl"}), ["numpy", "opencl"]
    )
    assert session.run(FEEDS)["sum"].tolist() == [111, 222]
    assert session.placement == {"first": "numpy", "second": "opencl"}


@pytest.mark.parametrize(
    ("options", "providers", "message"),
    [
        (gk.SessionOptions(pin={"secnod": "numpy"}), None, "Did you mean 'second'"),
        (gk.SessionOptions(pin={"first": "reference"}), ["numpy"], "not among"),
        (None, ["nunpy"], "Did you mean 'numpy'"),
        (None, [], "empty"),
        (["numpy"], None, "providers="),
    ],
)
def test_bad_settings_are_refused(options, providers, message):
    with pytest.raises(gk.GraphError, match=message):
        two_adds().into_session(options, providers)


def test_what_opencl_cannot_take_falls_back_and_placement_shows_it():
    require_opencl()
    model = two_adds(lambda value: value.cast("string").cast(np.float32))
    session = model.into_session(providers=["opencl", "numpy"])
    assert session.run(FEEDS)["sum"].tolist() == [111, 222]
    assert list(session.placement.values()) == ["opencl", "numpy", "numpy", "opencl"]
    with pytest.raises(gk.GraphError, match=r"'Cast#.*none of the providers \['opencl'\]"):
        model.into_session(providers=["opencl"]).run(FEEDS)


def test_by_default_only_work_that_repays_compiling_goes_to_opencl():
    require_opencl()
    g = gk.Graph()
    g.output(g.input("x", "float[N,256]") @ np.ones((256, 256), np.float32))
    session = gk.Model(g).into_session()
    for rows, expected in ((1, "numpy"), (1024, "opencl")):
        session.run([np.ones((rows, 256), np.float32)])
        assert placed_on(session) == {expected}


WITHOUT_A_DRIVER = """
import sys, numpy as np, graphkit as gk
g = gk.Graph()
x = g.input("x", "float[N,N]")
g.output(x @ x, "y")
gk.Model(g).into_session().run([[[1.0]]])
assert "pyopencl" not in sys.modules
for _ in range(2):
    session = gk.Model(g).into_session()
    assert session.run([np.ones((512, 512), np.float32)])["y"][0, 0] == 512
    assert set(session.placement.values()) == {"numpy"}
try:
    gk.Model(g).into_session(providers=["opencl"])
except gk.DeviceError:
    print("refused")
"""


def test_without_a_driver_the_default_falls_back_and_says_so_once(tmp_path):
    environment = os.environ | {"OCL_ICD_VENDORS": str(tmp_path)}
    done = subprocess.run(
        [sys.executable, "-c", WITHOUT_A_DRIVER],
        env=environment,
        cwd=ROOT,
        capture_output=True,
        text=True,
    )
    assert done.stdout == "refused\n", done.stderr
    assert done.stderr.count("pocl-opencl-icd") == 1
