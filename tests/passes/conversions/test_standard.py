import numpy as np
import pytest

import graphkit as gk

TEXT = """<ir_version: 8, opset_import: ["": 13, "com.microsoft": 1, "my": 1]>
g (float[N,4] x, bool c) => (float[N,4] y) {
  a = my.F(x)
  y = If(c) <then_branch = p () => (float[N,4] t) { t = com.microsoft.Gelu(a) },
    else_branch = q () => (float[N,4] e) { e = Neg(a) }>
}
<domain: "my", opset_import: ["": 13, "com.microsoft": 1]>
F (v) => (r) { r = com.microsoft.Gelu(v) }"""


def test_subgraphs_and_functions_become_standard_at_the_same_opset():
    model = gk.parse(TEXT)
    feeds = {"x": np.ones((2, 4), np.float32), "c": np.array(True)}
    model.to_standard(verify=feeds)
    assert all(node.schema.is_standard for node in model.graph.all_nodes())
    assert model.opset == 13
    assert "com.microsoft" not in [opset.domain for opset in model.opsets]


def test_what_has_no_standard_form_is_named():
    model = gk.parse(TEXT.replace("e = Neg(a)", "e = com.microsoft.Odd(a)"))
    with pytest.warns(UserWarning, match="no standard form.*Odd"):
        model.to_standard()
    assert "com.microsoft" in [opset.domain for opset in model.opsets]


def test_a_standard_name_never_means_its_namesake():
    g = gk.Graph(opset=17)
    with pytest.raises(gk.GraphError, match="needs opset 20"):
        g.op.Gelu(g.input("x", "float[2]"))
