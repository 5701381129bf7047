"""Patterns and small models for the tests of editing."""

import numpy as np

import graphkit as gk
from tests.support import run_onnxruntime


def layer_norm(x, gain, shift, eps):
    centred = x - x.reduce_mean([-1])
    return centred / ((centred**2).reduce_mean([-1]) + eps).sqrt() * gain + shift


def gelu(x):
    return x * ((x / 1.4142135).erf() + 1) * 0.5


def parse(body, outputs="float[] y", opset=13):
    """A model over the 2 by 2 inputs x and w."""
    header = f'<ir_version: 8, opset_import: ["" : {opset}, "my" : 1]>'
    return gk.parse(f"{header} g (float[2,2] x, float[2,2] w) => ({outputs}) {{ {body} }}")


def graph_of(body):
    return parse(body).graph


def operators(graph):
    return [node.op_type for node in graph.all_nodes()]


def names(values):
    return [value.name for value in values]


def run(model, **given):
    """ONNX Runtime's outputs, on seeded feeds for the required inputs that are not given."""
    feeds = {}
    for value in model.graph.inputs:
        if value.initializer is None:
            shape = [size if isinstance(size, int) else 3 for size in value.shape]
            random = np.random.default_rng(list(value.name.encode()))
            feeds[value.name] = np.asarray(random.normal(size=shape), value.dtype)
    return run_onnxruntime(model, feeds | given)
