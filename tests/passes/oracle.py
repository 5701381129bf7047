"""Optimises a model and holds the result to unoptimised ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime
from hypothesis import HealthCheck, settings

import graphkit as gk
from graphkit.passes import optimize


def seeded(examples):
    return settings(
        max_examples=examples,
        derandomize=True,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )


def parse(text, opset=22):
    """A model from the text of a graph, and of any functions after it."""
    return gk.parse(f'<ir_version: 10, opset_import: ["": {opset}, "my": 1]>\n{text}')


def run(model, feeds):
    """The outputs with ONNX Runtime's own optimiser off, so that it is a plain oracle."""
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    session = onnxruntime.InferenceSession(model.to_proto().SerializeToString(), options)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def sample_feeds(model, **sizes):
    """Seeded inputs. Open dimensions that `sizes` does not name are 3."""
    generator = np.random.default_rng(0)
    return {
        value.name: np.asarray(
            generator.standard_normal(
                [sizes.get(d, d if type(d) is int else 3) for d in value.shape]
            )
            * 3
        ).astype(value.dtype)
        for value in model.graph.inputs
        if value.initializer is None
    }


def interface(model):
    values = [*model.graph.inputs, *model.graph.outputs]
    return model.opset, [(value.name, value.declared_type) for value in values]


def op_types(graph):
    """The operators of a model or graph, with those of its subgraphs, in one string."""
    graph = graph.graph if isinstance(graph, gk.Model) else graph
    return " ".join(node.op_type for node in graph.all_nodes())


def assert_same(actual, expected):
    assert list(actual) == list(expected)
    for name, wanted in expected.items():
        assert (actual[name].dtype, actual[name].shape) == (wanted.dtype, wanted.shape), name
        if wanted.dtype.kind == "f":
            tolerance = 1e-4 * np.abs(wanted[np.isfinite(wanted)]).max(initial=1)
            np.testing.assert_allclose(actual[name], wanted, 0, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], wanted, err_msg=name)


def optimized(model, *runs, **options):
    """An optimised copy that is valid and keeps the interface, and the outputs for some feeds."""
    after = model.copy()
    optimize(after, **options)
    assert interface(after) == interface(model)
    onnx.checker.check_model(after.to_proto(), full_check=True)
    for feeds in runs or [sample_feeds(model)]:
        assert_same(run(after, feeds), run(model, feeds))
    return after
