"""Every kind of model and session that a release could pickle loads whole."""

import lzma
import pickle
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import graphkit as gk
from graphkit import testing
from tests.released import pickled
from tests.support import placed_on

HERE = Path(__file__).parent
STORED = {
    path.parent.name: pickle.loads(lzma.decompress(path.read_bytes()))
    for path in sorted(HERE.glob("*/pickles.xz"))
}


@pytest.fixture(params=STORED)
def release(request):
    return request.param


def restored(release, name):
    return pickle.loads(STORED[release][0][name, 5])


def on_host(seen):
    """A session places its nodes anew, and an operator may since have gained a numpy kernel."""
    placed = seen.get("placement", {}).items()
    return seen | {"placement": {k: "numpy" if v == "reference" else v for k, v in placed}}


@pytest.mark.parametrize("name", pickled.makers())
def test_a_pickle_shows_what_it_did_and_pickles_again(release, name):
    pickles, seen = STORED[release]
    _, feeds = pickled.makers()[name]
    values = [pickle.loads(data) for (sample, _), data in pickles.items() if sample == name]
    for value in [*values, pickle.loads(pickle.dumps(values[0]))]:
        np.testing.assert_equal(on_host(pickled.observe(value, feeds)), on_host(seen[name]))


@pytest.mark.parametrize("name", ["registered", "registered in a subclass"])
def test_a_registry_keeps_its_versions_and_signatures(release, name):
    def described(registry, op_type, version):
        schema = registry.find("my", op_type, version)
        return schema and (
            schema.since_version, schema.inputs, schema.outputs, schema.required_attributes,
            list(schema.attributes), schema.with_defaults({}), schema.kernel, schema.infer,
            schema.opencl, schema.traits,
        )  # fmt: skip

    old, new = restored(release, name).registry, pickled.registry()
    for key in [("Extremes", 1), *(("Scale", version) for version in range(1, 6))]:
        np.testing.assert_equal(described(old, *key), described(new, *key))


def test_a_registered_operator_keeps_its_opencl_kernel(release, provider):
    session = restored(release, "registered").into_session(providers=[provider, "numpy"])
    session.run([pickled.X])
    assert provider in placed_on(session)


def test_options_are_kept(release):
    _, options, (own, _) = restored(release, "session, with options").__getstate__()
    assert options == gk.SessionOptions(optimize=False, log_id="a", device="cpu", pin={"flip": own})
    _, options, _ = restored(release, "session, with a device").__getstate__()
    assert options.device == gk.DeviceInfo(0, "Card", "Platform", "gpu", "1.0", 2, 1 << 30, True)


def test_a_broken_model_is_still_broken(release):
    with pytest.raises(gk.GraphError, match="'nowhere', which nothing defines"):
        restored(release, "broken").check()


def test_a_process_need_not_import_graphkit_first(release):
    script = "import pickle, sys; print(pickle.load(sys.stdin.buffer).providers)"
    data = STORED[release][0]["session, with a device", 5]
    done = subprocess.run([sys.executable, "-c", script], input=data, capture_output=True)
    assert done.stdout.strip() == b"['numpy']", done.stderr


def test_source_that_imports_attribute_classes_builds():
    built = runpy.run_path(str(HERE / "9ddd041/every_syntax.py"))["build"]()
    testing.assert_same_structure(built, gk.load(HERE / "9ddd041/every_syntax.onnx"))
