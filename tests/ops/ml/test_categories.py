import numpy as np
import pytest

import graphkit as gk
from tests.ops.ml.estimators import check, rows, run, strings

WORDS = strings(["b", "é"], ["", "z"], ["a", "b"])
COLUMNS = {
    "strings": (["a", "b", "é", ""], WORDS),
    "int64s": ([2, -1, 0, 7], rows(dtype=np.int64)),
    "floats": ([2.0, np.nan, 0.0, -1.0], rows(gaps=True)),
}
DEFAULTS = {"default_string": "?", "default_int64": 99, "default_float": 0.25}


@pytest.mark.parametrize("keys", COLUMNS)
@pytest.mark.parametrize("values", COLUMNS)
@pytest.mark.parametrize("version", [2, 4])
def test_label_encoder(keys, values, version):
    attributes = {f"keys_{keys}": COLUMNS[keys][0], f"values_{values}": COLUMNS[values][0]}
    if (keys, version) == ("floats", 2):  # ONNX Runtime finds NaN only from version 4.
        attributes["keys_floats"] = [2.0, 1.0, 0.0, -1.0]
    name = f"default_{values[:-1]}"
    for default in ({}, {name: DEFAULTS[name]}):
        check("LabelEncoder", COLUMNS[keys][1], version=version, **attributes, **default)


def test_label_encoder_with_tensors():
    tensors = {"keys_tensor": np.array([1.0, np.nan]), "values_tensor": np.array([5, 6])}
    x = rows(dtype=np.float64, gaps=True)
    check("LabelEncoder", x, version=4, default_tensor=np.array([-4]), **tensors)


@pytest.mark.parametrize("x", [WORDS, rows(dtype=np.int64)])
@pytest.mark.parametrize("defaults", [{}, {"default_string": "?", "default_int64": 99}])
def test_both_directions(x, defaults):
    check("LabelEncoder", x, version=1, classes_strings=["a", "b", "é"], **defaults)
    check("CategoryMapper", x, cats_strings=["a", "b", "é"], cats_int64s=[3, -2, 0], **defaults)


@pytest.mark.parametrize("dtype", [np.int64, np.float32, np.float64])
def test_one_hot_numbers(dtype):
    check("OneHotEncoder", (rows() * 0.7).astype(dtype), cats_int64s=[2, -1, 0])


def test_one_hot_strings():
    assert check("OneHotEncoder", WORDS, cats_strings=["b", "", "a"]).shape == (3, 2, 3)
    with pytest.raises(gk.RunError, match="'é' is not a category"):
        run("OneHotEncoder", WORDS, cats_strings=["b", "", "a"], zeros=0)


def test_keys_must_suit_the_input():
    with pytest.raises(gk.GraphError, match="its keys are"):
        run("LabelEncoder", WORDS, keys_int64s=[1], values_int64s=[2])
