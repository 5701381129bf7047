"""The committed stubs for `g.op` match the installed onnx package."""

import ast

from graphkit.ir import Graph
from graphkit.ops import standard_names
from scripts.generate_op_stubs import STUB_PATH, stub_source


def test_the_committed_file_is_current():
    assert STUB_PATH.read_text() == stub_source(), "Run python scripts/generate_op_stubs.py"


def test_every_operator_has_the_attributes_of_every_opset():
    operators = ast.parse(STUB_PATH.read_text()).body[-1]
    methods = {item.name: item for item in operators.body if isinstance(item, ast.FunctionDef)}
    assert set(dir(Graph().op)) <= {*methods, *standard_names("com.microsoft")}
    assert {"axes", "noop_with_empty_axes"} <= {a.arg for a in methods["ReduceSum"].args.kwonlyargs}
