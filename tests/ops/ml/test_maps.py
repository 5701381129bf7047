import numpy as np
import pytest

import graphkit as gk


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
