"""inline_functions and prune."""

import pytest

import graphkit as gk
from graphkit.passes import inline_functions, prune
from graphkit.passes.inline_functions import check_expansion
from tests.passes.oracle import op_types, optimized, parse

HEADER = '<domain: "my", opset_import: ["": 22, "my": 1]>'


def inlined(text):
    after = optimized(parse(text.replace("def ", HEADER)), passes=inline_functions)
    assert (after.functions, after.opsets) == ([], [gk.Opset("", 22)])
    return after


def doubling(depth):
    """A model of a few nodes that expands to 2**depth."""
    function = gk.Function("f0")
    function.output(function.input("x").relu())
    for level in range(depth):
        inner, function = function, gk.Function(f"f{level + 1}")
        function.output(inner(inner(function.input("x"))))
    g = gk.Graph()
    g.output(function(g.input("x", "float[2]")), "y")
    return gk.Model(g)


def test_attributes_pass_through_nested_calls_with_their_defaults():
    after = inlined("""g (float[4] x) => (float[4] y) {
            a = my.outer<k = 0.5>(x)  b = my.outer(a)  y = my.inner(b)
        }
        def outer <k> (x) => (y) { y = my.inner<alpha: float = @k>(x) }
        def inner <alpha: float = 0.25> (x) => (y) { y = LeakyRelu<alpha: float = @alpha>(x) }""")
    assert [node.attrs["alpha"] for node in after.graph.nodes] == [0.5, 0.25, 0.25]
    assert [node.outputs[0].name for node in after.graph.nodes] == ["a", "b", "y"]


def test_calls_in_subgraphs_and_subgraphs_in_functions():
    after = inlined("""g (float[4] x, bool c) => (float[4] y) {
            y = If(c) <then_branch = a () => (float[4] t) { t = my.pick(c, x) },
                       else_branch = b () => (float[4] t) { t = my.flip(x) }>
        }
        def pick (c, t) => (x) {
            x = If(c) <then_branch = a () => (float[4] y) { y = my.flip(t) },
                       else_branch = b () => (float[4] y) { y = Abs(t) }>
        }
        def flip (y) => (x) { t = Neg(y)  x = Sin(t) }""")
    assert op_types(after) == "If If Neg Sin Abs Neg Sin"


def test_a_loop_in_a_function_serves_calls_of_different_sizes():
    after = inlined("""g (float[2] x, float[3] z) => (float[2] u, float[3] v) <int64 n = {2}> {
            u = my.f(x, n)  v = my.f(z, n)
        }
        def f (x, n) => (y) {
            y = Loop(n, , x) <body = b (int64 i, bool c, float[K] s) => (bool d, float[K] t) {
                d = Identity(c)  t = Mul(s, x)
            }>
        }""")
    assert [node.attrs["body"].inputs[2].shape for node in after.graph.nodes] == [(2,), (3,)]


def test_a_graph_passed_as_an_attribute_is_copied_for_each_use():
    model = parse(f"""g (float[2] x, bool c) => (float[2] y) {{
            y = my.both<branch = b () => (float[2] t) {{ t = my.flip(x) }}>(c)
        }}
        {HEADER} both <branch> (c) => (y) {{
            y = If<then_branch: graph = @branch, else_branch: graph = @branch>(c)
        }}
        {HEADER} flip (x) => (y) {{ y = Neg(x) }}""")
    assert check_expansion(model) == 4
    inline_functions(model)
    assert op_types(model.check()) == "If Neg Neg"


def test_an_omitted_input_stays_omitted():
    after = inlined("""g (float[4] x) => (float[4] y) <float k = {1}> { y = my.f(x, , k) }
        def f (x, low, high) => (y) { y = Clip(x, low, high) }""")
    assert after.graph["y"].producer.inputs[1] is None


def test_the_size_is_known_beforehand():
    model = doubling(5)
    assert check_expansion(model) == 2**5 + (2**6 - 2)
    inline_functions(model)
    assert len(model.graph.nodes) == 2**5


def test_an_expansion_over_the_limit_is_refused():
    model = doubling(40)
    with pytest.raises(gk.GraphError, match=r"limit is 1,000,000\. The largest is 'f40'"):
        inline_functions(model)
    assert len(model.functions) == 41


def test_recursion_is_refused():
    model = parse(f"""g (float x) => (float y) {{ y = my.a(x) }}
        {HEADER} a (x) => (y) {{ y = my.b(x) }}
        {HEADER} b (x) => (y) {{ y = my.a(x) }}""")
    with pytest.raises(gk.GraphError, match="recursive: a -> b -> a"):
        inline_functions(model)


def test_a_body_that_would_change_its_meaning_is_refused():
    model = parse("""g (float[2,2,2] x) => (float[2,2,2] y) { y = my.f(x) }
        <domain: "my", opset_import: ["": 11]> f (x) => (y) { y = Softmax(x) }""")
    with pytest.raises(gk.GraphError, match="Softmax from opset 11"):
        inline_functions(model)


def test_prune_reaches_into_subgraphs_and_functions_and_keeps_the_inputs():
    model = parse(f"""g (float[2] x, bool c, float spare, float default = {{1}}) => (float[2] y)
            <float unused = {{1}}, float captured = {{2}}> {{
            dead = my.uncalled(x)
            only_for_dead = Cos(x)
            y = If(c) <
                then_branch = a () => (float[2] t) <float k = {{3}}>
                    {{ d = Mul(only_for_dead, k)  t = my.called(x) }},
                else_branch = b () => (float[2] t) {{ t = Mul(x, captured) }}>
        }}
        {HEADER} called (x) => (y) {{ d = my.uncalled(x)  y = Sin(x) }}
        {HEADER} uncalled (x) => (y) {{ y = Neg(x) }}""")
    after = optimized(model, passes=prune)
    assert [op_types(graph) for graph in (after, *after.functions)] == ["If called Mul", "Sin"]
    names = [value.name for graph in after.all_graphs() for value in graph.initializers]
    assert sorted(names) == ["captured", "default"]
