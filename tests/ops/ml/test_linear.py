import numpy as np
import pytest

import graphkit as gk
from tests.ops.ml.estimators import TRANSFORMS, check, labels, reals, rows, run


def affine(columns, scale=1.0):
    weights = scale * reals(columns).ravel()
    return {"coefficients": weights.tolist(), "intercepts": np.linspace(0.4, 0.6, columns).tolist()}


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("columns", "classes"), [(2, 2), (4, 4)])
@pytest.mark.parametrize("as_strings", [False, True])
def test_classifier(transform, columns, classes, as_strings):
    attributes = affine(columns, 0.03 if transform == "PROBIT" else 1) | labels(classes, as_strings)
    check("LinearClassifier", reals(), post_transform=transform, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS[:4])
def test_one_score_for_two_classes(transform):
    check("LinearClassifier", reals(), post_transform=transform, **affine(1), **labels(2))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("targets", [1, 3])
def test_regressor(transform, targets):
    attributes = affine(targets, 0.03 if transform == "PROBIT" else 1)
    check("LinearRegressor", reals(), targets=targets, post_transform=transform, **attributes)


@pytest.mark.parametrize("dtype", [np.float64, np.int64, np.int32])
def test_other_input_types_and_one_row(dtype):
    check("LinearClassifier", rows(dtype=dtype), **affine(3), **labels(3))
    check("LinearClassifier", rows(dtype=dtype)[0], **affine(3), **labels(3))


def test_intercepts_are_optional():
    check("LinearRegressor", reals(), coefficients=affine(1)["coefficients"])


def test_the_features_must_match_the_coefficients():
    with pytest.raises(gk.GraphError, match=r"needs \[N,5\]"):
        run("LinearRegressor", reals()[:, :4], **affine(1))
