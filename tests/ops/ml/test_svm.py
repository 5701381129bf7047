import numpy as np
import pytest

import graphkit as gk
from tests.ops.ml.estimators import (
    FEATURES,
    TRANSFORMS,
    check,
    labels,
    machine,
    reals,
    regression_machine,
    rows,
    run,
)

KERNELS = ["LINEAR", "POLY", "RBF", "SIGMOID"]


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("counts", [(4, 3), (3, 1, 5), (2,) * 10], ids=len)
@pytest.mark.parametrize("probabilities", [False, True])
def test_duels(kernel, counts, probabilities):
    attributes = machine(counts, kernel, probabilities) | labels(len(counts), kernel == "RBF")
    scores = check("SVMClassifier", reals(), **attributes)
    if probabilities:
        assert scores.min() >= 0
        np.testing.assert_allclose(scores.sum(axis=1), 1, 1e-5)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
@pytest.mark.parametrize("counts", [(4, 3), (3, 1, 5)], ids=len)
@pytest.mark.parametrize("probabilities", [False, True])
def test_transforms(transform, counts, probabilities):
    attributes = machine(counts, "RBF", probabilities) | labels(len(counts))
    check("SVMClassifier", reals(), post_transform=transform, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
def test_a_classifier_without_vectors(transform):
    attributes = {"coefficients": reals(3).ravel().tolist(), "rho": [0.3]} | labels(3)
    check("SVMClassifier", reals(), post_transform=transform, kernel_params=[0.0] * 3, **attributes)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_other_input_types(dtype):
    check("SVMClassifier", rows(dtype=dtype), **machine((3, 1, 5)), **labels(3))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize("one_class", [0, 1])
@pytest.mark.parametrize("transform", ["NONE", "LOGISTIC"])
def test_regression(kernel, one_class, transform):
    attributes = regression_machine(9, kernel)
    check("SVMRegressor", reals(), one_class=one_class, post_transform=transform, **attributes)


def test_a_regressor_without_vectors():
    weights = [0.5] * FEATURES
    check("SVMRegressor", reals(), coefficients=weights, rho=[2.0], kernel_params=[0.0] * 3)


def test_a_vector_is_one_row_and_a_batch_may_be_empty():
    attributes = machine((3, 1, 5), probabilities=True) | labels(3)
    assert check("SVMClassifier", reals()[0], **attributes).shape == (1, 3)
    assert run("SVMClassifier", reals(0), **attributes)["y"].shape == (0, 3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rho": [1.0]}, "rho has 1 items, but needs 3"),
        ({"prob_a": [1.0] * 3}, "prob_b has 0 items"),
        ({"support_vectors": [1.0] * 18}, r"needs \[N,2\]"),
        ({"kernel_type": "CUBIC"}, "CUBIC"),
        ({"classlabels_ints": None}, "class labels"),
    ],
)
def test_attributes_that_do_not_fit_are_refused(change, message):
    with pytest.raises(gk.GraphError, match=message):
        run("SVMClassifier", reals(), **machine((3, 1, 5)) | labels(3) | change)
