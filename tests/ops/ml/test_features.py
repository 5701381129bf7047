import numpy as np
import pytest

import graphkit as gk
from tests.ops.ml.estimators import FEATURES, check, reals, rows, run, strings

NUMBERS = [np.float32, np.float64, np.int64, np.int32]


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("count", [1, FEATURES])
def test_scaler(dtype, count):
    offset, scale = reals(2)[:, :count].tolist()
    check("Scaler", rows(dtype=dtype), offset=offset, scale=scale)
    check("Scaler", rows(dtype=dtype)[0], offset=offset, scale=scale)


@pytest.mark.parametrize("count", [1, FEATURES])
def test_imputer(count):
    fills = list(range(10, 10 + count))
    for gap in (np.nan, 2.0):
        options = {"imputed_value_floats": list(map(float, fills)), "replaced_value_float": gap}
        check("Imputer", rows(gaps=True), **options)
    check("Imputer", rows(dtype=np.int64), imputed_value_int64s=fills, replaced_value_int64=-1)


def test_binarizer():
    assert set(check("Binarizer", rows(), threshold=1.0).ravel()) == {0, 1}


@pytest.mark.parametrize("dtype", NUMBERS)
@pytest.mark.parametrize("norm", ["MAX", "L1", "L2"])
def test_normalizer(dtype, norm):
    x = rows(dtype=dtype)
    x[0], x[1] = 0, -1 - np.abs(x[1])
    check("Normalizer", x, norm=norm)
    check("Normalizer", x[2], norm=norm)


@pytest.mark.parametrize("x", [reals(), reals()[0], reals().reshape(4, 10, 5), strings(*"abcde")])
@pytest.mark.parametrize("indices", [[3], [4, 0, 0]])
def test_array_feature_extractor(x, indices):
    check("ArrayFeatureExtractor", x, np.array(indices))


def test_a_feature_that_is_not_there_is_refused():
    with pytest.raises(gk.RunError, match="index -1 is not one of 5 features"):
        run("ArrayFeatureExtractor", reals(), np.array([-1]))


@pytest.mark.parametrize("dtype", NUMBERS)
def test_feature_vectorizer(dtype):
    x = rows(dtype=dtype)
    check("FeatureVectorizer", x, x[:, :2], x[::-1], inputdimensions=[5, 4, 3])
    check("FeatureVectorizer", x[0], x[1], inputdimensions=[5, 5])


def test_a_number_for_each_feature_is_needed():
    with pytest.raises(gk.GraphError, match="offset has 2 items"):
        run("Scaler", reals(), offset=[1.0, 2.0], scale=[1.0])
