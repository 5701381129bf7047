"""Estimators that between them take every path of kernels_cl/ml. As a script, it checks a few."""

import numpy as np

import graphkit as gk
from graphkit.providers.opencl.ops.ml import svm, trees
from tests.opencl.ops.agreement import Agreement
from tests.ops.ml.estimators import (
    labels,
    machine,
    named_trees,
    positioned_trees,
    reals,
    regression_machine,
    rows,
)


class Estimators(Agreement):
    def __init__(self, version=3):
        super().__init__([gk.Opset("", 22), gk.Opset("ai.onnx.ml", version)])

    def estimate(self, op_type, x, is_alone=False, version=None, **attributes):
        given = {name: value for name, value in attributes.items() if value is not None}
        x = self.feed(x) if isinstance(x, np.ndarray) else x
        results = self.op(op_type, x, domain="ai.onnx.ml", **given)
        for result in [results] if isinstance(results, gk.Outlet) else results:
            (self.add_alone if is_alone else self.add)(result)

    def regress(self, x, targets, votes, aggregate="SUM", is_alone=False, **options):
        attributes = named_trees("target", range(targets), votes, **options)
        attributes |= {"n_targets": targets, "aggregate_function": aggregate}
        self.estimate("TreeEnsembleRegressor", x, is_alone, **attributes)

    def classify(self, x, classes, attributes, **options):
        is_trees = "nodes_modes" in attributes
        names = labels(classes, integers="classlabels_int64s" if is_trees else "classlabels_ints")
        op_type = "TreeEnsembleClassifier" if is_trees else "SVMClassifier"
        self.estimate(op_type, x, **attributes, **names, **options)


def add_trees(cases, count):
    x = rows(count, gaps=True)
    cases.regress(x, 11, 2, "MIN", trees=19, depth=2)
    cases.classify(x, 19, named_trees("class", range(19), 19), post_transform="SOFTMAX")


def add_machines(cases, count):
    cases.classify(reals(count), 3, machine((3, 0, 35), probabilities=True))


def add_more_trees(cases):
    x = rows(70, gaps=True)
    boosted = named_trees("class", [0], modes=["BRANCH_LEQ"], missing=False)
    cases.classify(x, 2, boosted, post_transform="LOGISTIC", base_values=[0.1])
    for mode in ("BRANCH_LEQ", "BRANCH_LT", "BRANCH_NEQ"):
        cases.regress(x, 3, 3, "MAX", modes=[mode], missing=mode == "BRANCH_LEQ")
    cases.regress(x[0], 2, 2, "AVERAGE", is_alone=True, trees=300, depth=1)
    cases.regress(x, 1, 1, depth=0)
    turned = cases.op.Transpose(cases.feed(rows(33, np.int64).T.copy()))
    cases.classify(
        turned, 9, named_trees("class", range(9), low=0.01), post_transform="SOFTMAX_ZERO"
    )
    cases.classify(x, 2, named_trees("class", [0], low=0.01))
    cases.classify(x, 2, named_trees("class", [1]))
    odd = named_trees("target", [0])
    odd["nodes_values"][::2] = [np.nan] * len(odd["nodes_values"][::2])
    cases.estimate("TreeEnsembleRegressor", x, n_targets=1, **odd)
    chances = named_trees("target", [0], trees=1, low=0)
    chances["target_weights"][:2] = 1e-6, 0.5001
    cases.estimate(
        "TreeEnsembleRegressor", x, True, n_targets=1, post_transform="PROBIT", **chances
    )


def add_more_machines(cases):
    x = reals(70)
    cases.estimate("SVMRegressor", x, **regression_machine(9, "POLY"))
    cases.classify(x, 10, machine((2,) * 10, "SIGMOID", probabilities=True))
    cases.classify(x, 4, machine((300, 5, 1, 40), "LINEAR"))
    cases.classify(x[0], 2, machine((4, 3)), is_alone=True)
    cases.classify(x, 2, machine((4, 3)), post_transform="LOGISTIC")
    cases.estimate("SVMRegressor", x, one_class=1, **regression_machine(9))
    far = regression_machine(9)
    far["support_vectors"] = [value + 1000 for value in far["support_vectors"]]
    cases.estimate("SVMRegressor", x + 1000, **far)
    rooted = regression_machine(9, "POLY") | {"kernel_params": [0.1, 9.0, 1.5]}
    cases.estimate("SVMRegressor", x, **rooted)


def add_version_five(cases):
    cases.estimate("TreeEnsemble", rows(gaps=True), **positioned_trees(6))
    halves = positioned_trees(3, np.float16)
    cases.estimate("TreeEnsemble", rows(dtype=np.float16), True, aggregate_function=0, **halves)


def main():
    svm._LEAST_PANELS_IN_SPAN, trees._GPU_TREES_PER_LAUNCH = 2, 17
    cases = Estimators()
    add_trees(cases, 35)
    add_machines(cases, 19)
    cases.classify(rows(3), 2, named_trees("class", [0], trees=2), post_transform="LOGISTIC")
    cases.check()
    print(gk.devices()[0].platform)


if __name__ == "__main__":
    main()
