import numpy as np
import pytest

import graphkit as gk
from tests.ops.ml.estimators import FEATURES, labels, one_node, reals
from tests.support import assert_close, run_onnxruntime


@pytest.mark.parametrize("provider", ["numpy", "reference"])
@pytest.mark.parametrize("dtype", ["float", "double"])
def test_a_map_becomes_a_row_of_its_own_element_type(provider, dtype):
    g = gk.Graph()
    entries = g.input("entries", f"map(string, {dtype})")
    row = g.op.DictVectorizer(entries, string_vocabulary=["a", "b", "c"])
    g.output(row, "row")
    session = gk.Session(gk.Model(g), providers=[provider])
    result = session.run({"entries": {"c": 1.5, "a": 2.0}})["row"]
    assert result.dtype == row.dtype
    np.testing.assert_array_equal(result, [[2, 0, 1.5]])


@pytest.mark.parametrize("as_strings", [False, True])
@pytest.mark.parametrize("x", [reals(3), reals(3)[0]])
def test_zip_map(as_strings, x):
    model, feeds = one_node("ZipMap", x, **labels(FEATURES, as_strings, "classlabels_int64s"))
    assert gk.Session(model, providers=["numpy"]).run(feeds) == run_onnxruntime(model, feeds)


@pytest.mark.parametrize("form", ["DENSE", "SPARSE"])
@pytest.mark.parametrize("to", ["TO_FLOAT", "TO_INT64", "TO_STRING"])
def test_cast_map(form, to):
    g = gk.Graph()
    entries = g.input("entries", "map(int64, float)")
    g.output(g.op.CastMap(entries, cast_to=to, map_form=form, max_map=5), "row")
    model, feeds = gk.Model(g), {"entries": {3: 1.5, 1: -2.0}}
    assert_close(gk.Session(model, providers=["numpy"]).run(feeds), run_onnxruntime(model, feeds))
