"""What programs written for ONNX Runtime count on beyond its everyday calls."""

import pickle
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from onnxruntime.capi import onnxruntime_pybind11_state as their_errors

import graphkit as gk
from graphkit import ort
from graphkit.ops.standard import random
from graphkit.ort import providers
from graphkit.ort.capi import onnxruntime_pybind11_state as our_errors


def encoded(text):
    return (
        gk.parse(f'<ir_version: 8, opset_import: ["": 17]> {text}').to_proto().SerializeToString()
    )


def options_with(runtime, **entries):
    options = runtime.SessionOptions()
    options.log_severity_level = 4
    for key, value in entries.items():
        options.add_session_config_entry(key, value)
    return options


MODEL = encoded("""g (float[N] x, float[N] z, int64 i) => (float[?] y, int64[1] n, float v)
    { y = Add(x, z)\n n = Shape(z)\n v = Gather(x, i) }""")
FEEDS = {"x": np.float32([1, 2]), "z": np.float32([3, 4]), "i": np.array(1)}


def run(runtime, outputs=None, is_stopped=False, **changes):
    options = runtime.RunOptions()
    options.terminate, options.log_severity_level = is_stopped, 4
    return runtime.InferenceSession(MODEL).run(outputs, FEEDS | changes, options)


@pytest.mark.parametrize(
    "script",
    [
        lambda rt: rt.InferenceSession("no such file.onnx"),
        lambda rt: rt.InferenceSession(b"junkjunk"),
        lambda rt: rt.InferenceSession(b""),
        lambda rt: rt.InferenceSession(encoded("g (float[2] x) => (float[2] y) { y = Odd(x) }")),
        lambda rt: rt.InferenceSession(
            encoded("g (float[2] x, int64[2] i) => (float[2] y) { y = Add(x, i) }")
        ),
        lambda rt: rt.InferenceSession(
            MODEL, options_with(rt, **{"session.disable_cpu_ep_fallback": "1"})
        ),
        lambda rt: run(rt, x=np.ones(2)),
        lambda rt: run(rt, q=np.ones(2)),
        lambda rt: run(rt, ["missing"]),
        lambda rt: run(rt, i=np.array(5)),
        lambda rt: run(rt, z=np.ones(3, np.float32)),
        lambda rt: run(rt, is_stopped=True),
    ],
)
def test_errors_are_of_onnx_runtimes_classes(script):
    with pytest.raises(Exception, match="ONNXRuntimeError") as theirs:
        script(onnxruntime)
    assert theirs.type is getattr(their_errors, theirs.type.__name__)
    with pytest.raises(getattr(our_errors, theirs.type.__name__)) as ours:
        script(ort)
    assert isinstance(ours.value, gk.LoadError | gk.GraphError | gk.FeedError | gk.RunError)
    assert type(pickle.loads(pickle.dumps(ours.value))) is ours.type


@pytest.mark.parametrize("changes", [{"z": np.float32([5])}, {"i": np.array([1])}])
def test_the_feeds_that_onnx_runtime_takes(changes):
    for ours, theirs in zip(run(ort, **changes), run(onnxruntime, **changes), strict=True):
        assert ours.ravel().tolist() == theirs.ravel().tolist()


def test_names_are_still_reported_and_hashable():
    inputs = ort.InferenceSession(MODEL).get_inputs()
    assert [value.shape for value in inputs] == [["N"], ["N"], []]
    assert len(set(inputs)) == 3


@pytest.fixture
def external(tmp_path):
    g = gk.Graph(opset=17)
    g.output(g.input("x", "float[512]") * g.initializer("w", np.full(512, 2, np.float32)), "y")
    gk.Model(g).save(tmp_path / "m.onnx", external_data=True)
    return tmp_path / "m.onnx"


def first_result(source, options):
    return ort.InferenceSession(source, options).run(None, {"x": np.ones(512, np.float32)})[0][0]


def test_the_folder_of_external_data(external):
    key = "session.model_external_initializers_file_folder_path"
    assert (
        first_result(external.read_bytes(), options_with(ort, **{key: str(external.parent)})) == 2
    )
    with pytest.raises(gk.LoadError, match="elsewhere"):
        first_result(external.read_bytes(), options_with(ort, **{key: "elsewhere"}))


def test_external_initializers_need_no_file(external):
    options, weights = ort.SessionOptions(), np.full(512, 7, np.float32)
    options.add_external_initializers(["w"], [ort.OrtValue.ortvalue_from_numpy(weights)])
    assert first_result(external, options) == first_result(external.read_bytes(), options) == 7
    options.add_external_initializers(["v"], [ort.OrtValue.ortvalue_from_numpy(weights)])
    with pytest.raises(our_errors.InvalidArgument, match="'v'"):
        first_result(external, options)


def test_the_optimised_model_is_written_as_asked_or_not_at_all(external):
    key = "session.optimized_model_external_initializers_file_name"
    options = options_with(ort, **{key: "weights.bin"})
    options.optimized_model_filepath = str(external.with_name("out.onnx"))
    ort.InferenceSession(external, options)
    assert external.with_name("weights.bin").stat().st_size == 2048
    options.optimized_model_filepath = str(external.with_name("out.ort"))
    with pytest.raises(gk.GraphError, match="ORT format"):
        ort.InferenceSession(external, options)
    assert not external.with_name("out.ort").exists()


def test_an_entry_that_would_change_results_is_refused():
    with pytest.raises(gk.GraphError, match="set_denormal_as_zero"):
        ort.InferenceSession(MODEL, options_with(ort, **{"session.set_denormal_as_zero": "1"}))


def test_no_fallback_leaves_only_the_gpu():
    choice = providers.Choice({providers.CUDA: {}, providers.CPU: {}}).without_cpu()
    assert (list(choice.settings), choice.listed) == ([providers.CUDA], ["opencl"])


def test_a_seed_repeats_a_series_of_draws(provider, monkeypatch):
    monkeypatch.setattr(random, "_series", [])
    model = encoded("g (float[4] x) => (float[4] y) { y = RandomNormalLike(x) }")

    def draws():
        ort.set_seed(3)
        session = ort.InferenceSession(model, providers=[provider])
        return [session.run(None, {"x": np.ones(4, np.float32)})[0].tolist() for _ in range(2)]

    first, second = draws()
    assert first != second
    assert draws() == [first, second]


def test_install_stands_in_for_every_import():
    script = """if True:
        import graphkit.ort
        graphkit.ort.install()
        import onnxruntime
        import onnxruntime.capi.onnxruntime_pybind11_state as state
        from onnxruntime.capi.onnxruntime_pybind11_state import NoSuchFile
        onnxruntime.disable_telemetry_events(), onnxruntime.preload_dlls(cuda=True)
        try:
            onnxruntime.InferenceSession("no such file")
        except NoSuchFile:
            print(onnxruntime.__name__, len(list(map(int, onnxruntime.__version__.split(".")))))
    """
    done = subprocess.run(
        [sys.executable, "-W", "error", "-c", script], capture_output=True, text=True
    )
    assert done.stdout.split() == ["graphkit.ort", "3"], done.stderr


def test_every_exception_can_be_imported():
    members = vars(their_errors).items()
    names = {n for n, each in members if isinstance(each, type) and issubclass(each, Exception)}
    assert names <= set(our_errors.__all__)
