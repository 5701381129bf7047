"""Small models to quantise, and ONNX Runtime's view of the results."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime

import graphkit as gk

MODES = ("dynamic", "static", "int4")
LEAST_SNR = {"dynamic": 28, "static": 26, "int4": 14}


def normal(*shape, seed=0, gain=1.0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32) * np.float32(
        gain
    )


def perceptron(opset=17):
    """Two named layers, and eight sets of feeds."""
    g = gk.Graph(opset=opset)
    x = g.input("x", "float[N,64]")
    with g.scope("first"):
        x = (g.op.MatMul(x, g.initializer("w1", normal(64, 96, gain=0.1))) + normal(96)).relu()
    with g.scope("second"):
        x = g.op.Gemm(x, g.initializer("w2", normal(24, 96, gain=0.1)), normal(24), transB=1)
    g.output(x, "y")
    return gk.Model(g), [{"x": normal(16, 64, seed=seed)} for seed in range(8)]


def network(opset=17):
    """Convolutions of each kind, a norm, a residual, pools and a classifier."""
    g = gk.Graph(opset=opset)

    def conv(x, name, count, depth, size, **settings):
        weights = normal(count, depth, size, size, seed=len(name), gain=1 / size / depth**0.5)
        pads = [size // 2] * 4
        return g.op.Conv(x, weights, normal(count, gain=0.1), pads=pads, name=name, **settings)

    x = conv(g.input("x", "float[N,3,12,12]"), "stem", 16, 3, 3)
    ones = np.ones(16, np.float32)
    x = g.op.BatchNormalization(x, ones, ones / 4, ones / 8, ones * 2, name="norm").relu()
    x = g.op.MaxPool(x, kernel_shape=[2, 2], strides=[2, 2])
    inner = conv(x, "widen", 32, 16, 1).clip(0, 6)
    inner = conv(inner, "depthwise", 32, 1, 3, group=32).clip(0, 6)
    x = conv(x + conv(inner, "narrow", 16, 32, 1), "last", 16, 16, 3).relu()
    x = g.op.Flatten(g.op.GlobalAveragePool(x))
    g.output(g.op.Gemm(x, normal(16, 10), normal(10), name="head"), "y")
    return gk.Model(g), [{"x": normal(2, 3, 12, 12, seed=seed)} for seed in range(8)]


def snr(actual, expected):
    noise = np.sum((actual.astype(float) - expected) ** 2)
    return 10 * np.log10(np.sum(expected.astype(float) ** 2) / noise) if noise else np.inf


def on_numpy(model, feeds):
    return model.into_session(providers=["numpy", "reference"]).run(feeds)["y"]


def on_onnxruntime(model, feeds, folder=None):
    """The result with ONNX Runtime's fusions on; with a folder, also its count of each kernel."""
    proto = model.to_proto()
    onnx.checker.check_model(proto, full_check=True)
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 3, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_EXTENDED
    if folder:
        options.optimized_model_filepath = str(folder / "fused.onnx")
    (result,) = onnxruntime.InferenceSession(proto.SerializeToString(), options).run(["y"], feeds)
    if not folder:
        return result
    return result, Counter(node.op_type for node in onnx.load(folder / "fused.onnx").graph.node)


def operators(model):
    return Counter(node.op_type for node in model.graph.all_nodes())
