"""Each script runs against ONNX Runtime and against graphkit.ort, and must see the same things."""

import json
import queue

import numpy as np
import onnx
import onnxruntime
import pytest

import graphkit as gk
import graphkit.ort
from benchmarks.workloads import workload

CPU = ["CPUExecutionProvider"]
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2
AFFINE = """
<ir_version: 9, opset_import: ["" : 18], producer_name: "maker", domain: "my.models",
 model_version: 7, doc_string: "Scales and shifts.", metadata_props: ["labels": "cat,dog"]>
affine (float[batch,3] x, float[3] bias) => (float[batch,3] y, int64[?] best)
<float[3] bias = {1, 2, 3}, float[3] scale = {2, 2, 2}> {
    scaled = Mul(x, scale)
    y = Add(scaled, bias)
    best = ArgMax<axis = 1, keepdims = 0>(y)
}"""
CONTAINERS = """
<ir_version: 9, opset_import: ["" : 18, "ai.onnx.ml" : 3]>
kinds (float[N,2] scores, string[2] words, seq(float[2]) parts, float scalar, float[] anything)
    => (seq(map(int64, float)) labelled, string[2] same, seq(float[2]) more, float[] sum) {
    labelled = ai.onnx.ml.ZipMap<classlabels_int64s = [4, 9]>(scores)
    same = Identity(words)
    more = Identity(parts)
    sum = Add(scalar, anything)
}"""

SCRIPTS = []


def script(function):
    SCRIPTS.append(function)
    return function


def serialized(text=AFFINE):
    return onnx.parser.parse_model(text).SerializeToString()


def affine(ort, options=None):
    return ort.InferenceSession(serialized(), options, providers=CPU)


def test_an_optional_tensor_has_its_elements_shape():
    model = serialized("""<ir_version: 9, opset_import: ["" : 18]>
        g (optional(float[N,2]) x) => (bool y) { y = OptionalHasElement(x) }""")
    for ort in (onnxruntime, graphkit.ort):
        assert ort.InferenceSession(model, providers=CPU).get_inputs()[0].shape == ["N", 2]


def described(arguments):
    return [(argument.name, argument.type, argument.shape) for argument in arguments]


def fails(call):
    try:
        call()
    except Exception:
        return True
    return False


@script
def runs(ort, folder):
    session = affine(ort)
    return [
        session.run(None, {"x": X}),
        session.run([], {"x": X}),
        session.run(["best", "y"], {"x": X.T.copy().T}),
        session.run(output_names=["y"], input_feed={"x": X, "bias": X[0]}),
        session.run(["y"], {"x": X.tolist()}),
        session.run(["y"], {"x": X[:0]}),
    ]


@script
def loads_paths(ort, folder):
    (folder / "m.onnx").write_bytes(serialized())
    sources = [folder / "m.onnx", str(folder / "m.onnx")]
    return [ort.InferenceSession(source).run(None, {"x": X}) for source in sources]


@script
def describes_the_model(ort, folder):
    session = affine(ort)
    meta = session.get_modelmeta()
    return [
        described(session.get_inputs()),
        described(session.get_outputs()),
        described(session.get_overridable_initializers()),
        [meta.producer_name, meta.graph_name, meta.domain, meta.description],
        [meta.graph_description, meta.version, meta.custom_metadata_map],
        session.get_providers(),
        session.get_provider_options(),
        session.end_profiling(),
    ]


@script
def describes_an_exported_model(ort, folder):
    session = ort.InferenceSession(workload("minilm")[0], providers=CPU)
    return described(session.get_inputs()), described(session.get_outputs())


@script
def handles_containers_and_strings(ort, folder):
    session = ort.InferenceSession(serialized(CONTAINERS), providers=CPU)
    feeds = {
        "scores": X[:, :2].copy(),
        "words": np.array(["a", "é"]),
        "parts": [X[0, :2], X[1, :2]],
        "scalar": np.array(2, np.float32),
        "anything": X,
    }
    types = [(argument.name, argument.type) for argument in session.get_outputs()]
    return described(session.get_inputs()), types, session.run(None, feeds)


@script
def refuses_bad_calls(ort, folder):
    session = affine(ort)
    calls = [
        lambda: session.run(None, {}),
        lambda: session.run(None, {"x": X.astype(np.float64)}),
        lambda: session.run(None, {"x": X.T}),
        lambda: session.run(None, {"x": X, "z": X}),
        lambda: session.run(["z"], {"x": X}),
        lambda: session.run("y", {"x": X}),
        lambda: ort.InferenceSession(folder / "missing.onnx"),
        lambda: ort.InferenceSession(b"not a model"),
        lambda: setattr(ort.SessionOptions(), "no_such_option", 1),
        lambda: ort.SessionOptions().get_session_config_entry("missing"),
    ]
    assert all(map(fails, calls))
    return session.run(None, {"x": X})


@script
def has_the_same_default_options(ort, folder):
    def settings(options, like):
        names = [n for n in dir(like) if n[0] != "_" and not callable(getattr(like, n))]
        values = {name: getattr(options, name) for name in names}
        return {n: (v.name, int(v)) if hasattr(v, "name") else v for n, v in values.items()}

    return [
        settings(ort.SessionOptions(), onnxruntime.SessionOptions()),
        settings(ort.RunOptions(), onnxruntime.RunOptions()),
    ]


@script
def takes_session_options(ort, folder):
    options = ort.SessionOptions()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_ENABLE_BASIC
    options.execution_mode = ort.ExecutionMode.ORT_SEQUENTIAL
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    options.optimized_model_filepath = str(folder / "optimized.onnx")
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("batch", 2)
    session = affine(ort, options)
    return [
        session.get_session_options().get_session_config_entry("session.intra_op.allow_spinning"),
        described(session.get_inputs()),
        described(session.get_outputs()),
        fails(lambda: session.run(None, {"x": X[:1]})),
        onnxruntime.InferenceSession(folder / "optimized.onnx").run(None, {"x": X}),
    ]


@script
def replaces_an_initializer(ort, folder):
    options = ort.SessionOptions()
    scale = ort.OrtValue.ortvalue_from_numpy(X[1])
    options.add_initializer("scale", scale)
    return affine(ort, options).run(None, {"x": X})


@script
def terminates(ort, folder):
    session, options = affine(ort), ort.RunOptions()
    options.logid, options.log_severity_level, options.terminate = "request-1", 4, True
    assert fails(lambda: session.run(None, {"x": X}, options))
    options.terminate = False
    return session.run(None, {"x": X}, run_options=options)


@script
def profiles(ort, folder):
    options = ort.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(folder / "trace")
    session = affine(ort, options)
    session.run(None, {"x": X})
    path = session.end_profiling()
    with open(path) as file:
        events = json.load(file)
    return [
        path.startswith(str(folder / "trace")) and path.endswith(".json"),
        sum(event["name"] == "model_run" for event in events),
        all({"cat", "name", "ph", "ts", "dur", "args"} <= set(event) for event in events),
        session.get_profiling_start_time_ns() > 0,
        sorted({event["cat"] for event in events}),
        any(
            event["name"].endswith("_kernel_time") and "ArgMax" in event["args"]["op_name"]
            for event in events
        ),
    ]


@script
def catches_a_missing_input(ort, folder):
    with pytest.raises(ValueError, match="'x'") as caught:
        affine(ort).run(None, {})
    return "missing" in str(caught.value).lower()


@script
def uses_ort_values(ort, folder):
    array = X.copy()
    value = ort.OrtValue.ortvalue_from_numpy(array)
    value.update_inplace(X + 1)
    session = affine(ort)
    return [
        [value.shape(), value.data_type(), value.element_type(), value.device_name()],
        [value.is_tensor(), value.has_value(), value.is_sparse_tensor()],
        [value.tensor_size_in_bytes(), value.data_ptr() == array.ctypes.data],
        [array, value.numpy()],
        session.run(None, {"x": value}),
        [result.numpy() for result in session.run_with_ort_values(["y"], {"x": value})],
        ort.OrtValue.ortvalue_from_shape_and_type([2], onnx.TensorProto.INT32).data_type(),
        ort.OrtValue.ortvalue_from_numpy_with_onnx_type(np.zeros(2, np.uint16), 16).data_type(),
    ]


@script
def binds_arrays(ort, folder):
    session = affine(ort)
    binding = session.io_binding()
    binding.bind_cpu_input("x", X)
    binding.bind_output("best")
    binding.bind_output("y", "cpu")
    binding.synchronize_inputs()
    session.run_with_iobinding(binding)
    binding.synchronize_outputs()
    seen = [binding.copy_outputs_to_cpu(), [v.device_name() for v in binding.get_outputs()]]
    state = binding.get_outputs()[1]
    binding.clear_binding_inputs()
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("x", state)
    binding.bind_output("y")
    session.run_with_iobinding(binding)
    return seen, binding.get_outputs()[0].numpy()


@script
def binds_memory(ort, folder):
    session, x, y = affine(ort), X.copy(), np.zeros_like(X)
    best = ort.OrtValue.ortvalue_from_shape_and_type([2], np.int64, "cpu", 0)
    binding = ort.IOBinding(session)
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_output("y", "cpu", 0, onnx.TensorProto.FLOAT, y.shape, y.ctypes.data)
    binding.bind_ortvalue_output("best", best)
    session.run_with_iobinding(binding)
    first = y.copy()
    x *= -3
    session.run_with_iobinding(binding)
    return first, y, best.numpy().copy()


@script
def runs_in_the_background(ort, folder):
    options, results = ort.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = affine(ort, options)
    session.run_async(["y"], {"x": X}, lambda *reported: results.put(reported), "mine")
    return results.get(timeout=60)


@script
def carries_on_without_the_hardware(ort, folder):
    providers = [("CUDAExecutionProvider", {"device_id": 0}), "CPUExecutionProvider"]
    session = ort.InferenceSession(serialized(), providers=providers)
    first = session.run(None, {"x": X})
    session.set_providers(CPU)
    assert CPU[0] in ort.get_available_providers()
    return first, session.get_providers(), session.run(None, {"x": X})


def assert_same(ours, theirs):
    assert type(ours) is type(theirs)
    if isinstance(theirs, np.ndarray):
        np.testing.assert_array_equal(ours, theirs, strict=True)
    elif isinstance(theirs, list | tuple):
        for pair in zip(ours, theirs, strict=True):
            assert_same(*pair)
    else:
        assert ours == theirs


@pytest.mark.filterwarnings("ignore:Specified provider")
@pytest.mark.parametrize("run", SCRIPTS, ids=lambda run: run.__name__)
def test_script_sees_the_same(run, tmp_path_factory):
    theirs = run(onnxruntime, tmp_path_factory.mktemp("theirs"))
    assert_same(run(graphkit.ort, tmp_path_factory.mktemp("ours")), theirs)


def test_a_model_in_memory_is_left_alone():
    model, options = gk.parse(AFFINE), graphkit.ort.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 2)
    assert graphkit.ort.InferenceSession(model, options).get_inputs()[0].shape == [2, 3]
    assert model.graph["x"].shape == ("batch", 3)
