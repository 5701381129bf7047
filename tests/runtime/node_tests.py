"""Runs onnx's node tests through graphkit.backend, judged as onnx's own runner judges them.

python -m tests.runtime.node_tests [provider ...]    # every failure with its reason
"""

import fnmatch
import sys
import warnings

import onnx
from onnx.backend.test.runner import Runner

from graphkit import backend
from tests.support import node_cases

KNOWN_FAILURES = {
    "test_bernoulli*": "the expected values are one particular random draw",
    "test_logsoftmax_small_log_probability_*_expanded*": "the graph computes Log(1 + tiny), or 0",
    "test_attention_4d_causal_fp16_expanded": "float16 rounding is 1.2e-3 where 1e-3 is allowed",
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": (
        "the expected values count ceil_mode's overhang; ONNX Runtime fails it by the same amount"
    ),
    "test_loop16_seq_none": "onnx's runner cannot compare a sequence that holds a scalar",
}


def unexplained(failures):
    return {
        name: error
        for name, error in failures.items()
        if not any(fnmatch.fnmatch(name, pattern) for pattern in KNOWN_FAILURES)
    }


def run_all(cases, providers):
    return {case.name: error for case in cases if (error := failure(case, providers))}


def failure(case, providers=None):
    """Why a case fails, or None."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            prepared = backend.prepare(case.model, providers=providers)
            for inputs, expected in case.data_sets:
                actual = prepared.run(_arrays(inputs))
                Runner.assert_similar_outputs(_arrays(expected), actual, case.rtol, case.atol)
    except Exception as error:
        return error
    return None


def _arrays(values):
    return [onnx.numpy_helper.to_array(v) if isinstance(v, onnx.TensorProto) else v for v in values]


if __name__ == "__main__":
    passed = 0
    for each in node_cases():
        if error := failure(each, sys.argv[1:] or None):
            print(each.name, type(error).__name__, " ".join(str(error).split())[:240], flush=True)
        else:
            passed += 1
    print(f"{passed} of {len(node_cases())} pass ({passed / len(node_cases()):.1%})")
