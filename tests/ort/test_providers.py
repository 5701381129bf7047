"""What ONNX Runtime's provider and device names mean here."""

import pickle

import numpy as np
import pytest

import graphkit as gk
import graphkit.ort as ort
from graphkit.ort import providers
from graphkit.testing import single_op
from tests.support import placed_on, require_opencl

X = np.array([-1, 2], np.float32)


@pytest.fixture
def relu():
    return single_op("Relu", "float[2]")


@pytest.fixture
def pretend_gpu(monkeypatch):
    """Lets whatever OpenCL device there is stand in for a GPU."""
    require_opencl()
    device = next(device for device in gk.devices() if device.works)
    monkeypatch.setattr(providers, "working_gpus", lambda: [device])


@pytest.mark.parametrize("name", ["CPUExecutionProvider", "CUDAExecutionProvider"])
def test_heavy_work_runs_on_opencl_and_light_work_on_numpy(name, relu):
    require_opencl()
    light = ort.InferenceSession(relu, providers=[name])
    light.run(None, {"x0": X})
    assert placed_on(light.graphkit_session) == {"numpy"}
    square = np.ones((1024, 1024), np.float32)
    heavy = ort.InferenceSession(single_op("MatMul", "float[1024,1024]", square), providers=[name])
    np.testing.assert_array_equal(heavy.run(None, {"x0": square})[0], square * 1024)
    assert placed_on(heavy.graphkit_session) == {"opencl"}


def test_only_a_gpu_provider_picks_a_gpu(pretend_gpu, relu):
    assert providers.choose(["CPUExecutionProvider"], None).device == "cpu"
    assert providers.choose(["DmlExecutionProvider"], None).device is None
    assert (ort.get_device(), ort.get_available_providers()[0]) == ("GPU", "CUDAExecutionProvider")
    session = ort.InferenceSession(relu, None, ["CUDAExecutionProvider"], [{"device_id": 0}])
    assert session.get_providers() == ["CUDAExecutionProvider", "CPUExecutionProvider"]
    with pytest.raises(gk.GraphError, match="no GPU with device_id 3"):
        session.set_providers([("CUDAExecutionProvider", {"device_id": 3})])


def test_graphkits_own_providers_are_obeyed(provider, relu):
    session = ort.InferenceSession(relu, providers=[provider, "CPUExecutionProvider"])
    assert session.run(None, {"x0": X})[0].tolist() == [0, 2]
    assert placed_on(session.graphkit_session) == {provider}


def test_an_unknown_provider_warns(relu):
    with pytest.warns(UserWarning, match="Did you mean 'CPUExecutionProvider'"):
        session = ort.InferenceSession(relu, providers=["CPUExecutionProvder"])
    assert session.get_providers() == ["CPUExecutionProvider"]


@pytest.mark.parametrize("has_gpu", [False, True])
def test_a_cuda_binding_script_works(has_gpu, relu, request, monkeypatch):
    monkeypatch.setattr(providers, "working_gpus", list)
    if has_gpu:
        request.getfixturevalue("pretend_gpu")
    session = ort.InferenceSession(relu, providers=["CUDAExecutionProvider"])
    x = ort.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    y = ort.OrtValue.ortvalue_from_shape_and_type([2], np.float32, "cuda", 0)
    assert isinstance(x.graphkit_value, gk.DeviceArray) == has_gpu
    binding = session.io_binding()
    binding.bind_input("x0", x.device_name(), 0, np.float32, x.shape(), x.data_ptr())
    binding.bind_ortvalue_output("y0", y)
    x.update_inplace(-X)
    session.run_with_iobinding(binding)
    assert (y.numpy().tolist(), X.tolist()) == ([1, 0], [-1, 2])
    binding.bind_output("y0", "cuda")
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].device_name() == "cuda"
    assert binding.copy_outputs_to_cpu()[0].tolist() == [1, 0]


def test_foreign_device_memory_is_refused(relu):
    binding = ort.InferenceSession(relu).io_binding()
    with pytest.raises(gk.FeedError, match="cannot reach cuda memory"):
        binding.bind_input("x0", "cuda", 0, np.float32, [2], 4096)


def test_a_low_severity_logs_runs(relu, caplog):
    options = ort.RunOptions(logid="request-1", log_severity_level=1)
    ort.InferenceSession(relu).run(None, {"x0": X}, options)
    assert "[request-1] Run took" in caplog.text


def test_sessions_pickle(relu):
    session = pickle.loads(pickle.dumps(ort.InferenceSession(relu)))
    assert session.run(None, {"x0": X})[0].tolist() == [0, 2]
