"""After a KeyboardInterrupt at any line, a model is exactly the old one or the new one."""

import contextlib
import sys

import numpy as np
import pytest

import graphkit as gk
from tests.ir.interrupts import Interrupter, state

SMALL = """
<ir_version: 10, opset_import: ["" : 18]>
small (float[N,2] x, bool flag) => (float[N,2] y) <float[2] w = {1, 2}, float[N,2] a> {
  a = Mul(x, w)
  b = Identity(a)
  [spare] unused = Neg(x)
  y = Relu(b)
}
"""
NESTED = """
<ir_version: 10, opset_import: ["" : 18, "local" : 1]>
nested (float[N,2] x, bool flag) => (float[N,2] y) {
  y = If(flag) <then_branch = yes () => (t) { t = Relu(a) },
                else_branch = no () => (f) { f = Neg(x) }>
  a = local.F(x)
}
<domain: "local", opset_import: ["" : 18]>
F (p) => (q) { q = Abs(p) }
"""


def block(model):
    with model.edit():
        model.graph["a"].rename("first")
        model.graph.node("spare").remove()
        model.doc = "edited"


def abandoned_block(model):
    with model.edit():
        model.graph.node("spare").remove()
        raise gk.GraphError("abandoned")


def refused_edit(model):
    model.graph["y"].producer.inputs[0] = model.graph["flag"]


def call(model):
    function = gk.Function("G")
    function.output(function.input("v").abs())
    function(model.graph["x"])


WRITERS = ("mutations.py", "tables.py", "node_list.py", "blocks.py", "editing.py", "patch.py")
SHORT = {
    "node": (SMALL, lambda m: m.graph["x"].relu()),
    "operand": (SMALL, lambda m: m.graph["x"] + np.ones(2, np.float32)),
    "constant": (SMALL, lambda m: m.graph.constant(np.ones(2))),
    "input": (SMALL, lambda m: m.graph.input("extra", "float[2]")),
    "output": (SMALL, lambda m: m.graph.output(m.graph["a"], "z")),
    "rename": (SMALL, lambda m: m.graph["a"].rename("z")),
    "rename node": (SMALL, lambda m: setattr(m.graph.node("spare"), "name", "other")),
    "remove": (SMALL, lambda m: m.graph.node("spare").remove()),
    "infer_io": (SMALL, lambda m: m.graph.infer_io()),
    "add_opset": (SMALL, lambda m: m.add_opset(gk.Opset("my.ops", 1))),
}
LONG = {
    "method": (SMALL, lambda m: m.graph["x"].rsqrt()),
    "if_": (SMALL, lambda m: m.graph.if_(m.graph["flag"], m.graph["x"].relu, m.graph["x"].neg)),
    "call": (SMALL, call),
    "add_node": (SMALL, lambda m: m.graph.add_node(gk.Node("Neg", ["later"], ["z"]))),
    "insert_after": (SMALL, lambda m: m.graph["x"].insert_after(lambda v: v.unsqueeze(0))),
    "bypass": (SMALL, lambda m: m.graph["y"].producer.bypass()),
    "set value": (SMALL, lambda m: setattr(m.graph["w"], "value", [3, 4])),
    "edit a function": (NESTED, lambda m: setattr(m.functions[0].nodes[0], "op_type", "IsNaN")),
    "refused edit": (SMALL, refused_edit),
    "block": (SMALL, block),
    "abandoned block": (SMALL, abandoned_block),
    "prune": (SMALL, gk.Model.prune),
    "convert_opset": (SMALL, lambda m: m.convert_opset(17)),
}
LONGEST = {
    "rewrite": (SMALL, lambda m: m.rewrite(lambda v: v.relu(), lambda v: v.tanh())),
    "optimize": (SMALL, gk.Model.optimize),
    "inline_functions": (NESTED, gk.Model.inline_functions),
    "to_float16": (SMALL, gk.Model.to_float16),
}


@pytest.fixture(autouse=True)
def _quiet_finalizers(monkeypatch):
    """Python reports and drops an interrupt that arrives while a generator is being closed."""
    monkeypatch.setattr(sys, "unraisablehook", lambda unraisable: None)


class Trials:
    """Runs one edit again and again, on one model for as long as that stays the old one."""

    def __init__(self, text, edit):
        self.original, self.edit = gk.parse(text).check(), edit
        self.old = state(self.original)
        for _ in range(2):  # The first run fills caches, and so takes other lines.
            self.model = self.original.copy().check()
            assert state(self.model) == self.old
            counter = Interrupter()
            counter.run(lambda: edit(self.model))
        self.lines, self.new = counter.lines, state(self.model)
        self.model = None

    def interrupt(self, *numbers):
        """Returns how many lines ran."""
        if self.model is None:
            self.model = self.original.copy().check()
            assert state(self.model) == self.old
        interrupter = Interrupter(*numbers)
        error = interrupter.run(lambda: self.edit(self.model))
        after = state(self.model)
        assert after in (self.old, self.new), (numbers, interrupter.lines[-1], error)
        if after != self.old:
            self.model = None
        return len(interrupter.lines)


@pytest.mark.parametrize("name", SHORT)
def test_an_interrupt_at_every_step(name):
    trials = Trials(*SHORT[name])
    assert trials.new != trials.old
    for number in range(len(trials.lines)):
        trials.interrupt(number)


@pytest.mark.parametrize("name", LONG)
def test_an_interrupt_at_each_line_of_source(name):
    """Each is interrupted the last time that it runs, when there is most to undo."""
    trials = Trials(*LONG[name])
    for number in sorted({line: number for number, line in enumerate(trials.lines)}.values()):
        trials.interrupt(number)


@pytest.mark.parametrize("name", LONGEST)
def test_interrupts_throughout_a_pass(name):
    """Only some of the lines that write to a graph, since each trial runs the pass again."""
    trials = Trials(*LONGEST[name])
    last = {line: n for n, line in enumerate(trials.lines) if line[0].co_filename.endswith(WRITERS)}
    for number in sorted(last.values())[:: len(last) // 20]:
        trials.interrupt(number)


@pytest.mark.parametrize("name", ["operand", "refused edit", "block", "abandoned block", "prune"])
def test_a_second_interrupt_at_every_step_of_the_rollback(name):
    trials, pairs = Trials(*(SHORT | LONG)[name]), 0
    count = len(trials.lines)
    for first in (count // 2, *range(count - 16, count)):
        for second in range(first + 1, trials.interrupt(first, 10**9)):
            trials.interrupt(first, second)
            pairs += 1
    assert pairs > 10


def test_an_interrupt_that_a_block_catches_undoes_only_its_own_edit():
    trials = Trials(*SHORT["operand"])
    model = trials.original.copy().check()
    for number in range(len(trials.lines) // 2):
        with model.edit():
            assert Interrupter(number).run(lambda: trials.edit(model))
        assert state(model) == trials.old


def test_an_interrupt_while_an_edit_is_verified():
    model = gk.parse(SMALL).check()
    old = state(model)
    for _ in range(2):
        counter, twin = Interrupter(), model.copy()
        counter.run(lambda twin=twin: twin.optimize(verify=True))
    ends = [n for n, (code, _) in enumerate(counter.lines) if code.co_name == "__exit__"]
    for number in ends[-12:]:
        twin_now = model.copy()
        error = Interrupter(number).run(lambda twin=twin_now: twin.optimize(verify=True))
        assert state(twin_now) in (old, state(twin)), error


def test_interrupted_inference_is_taken_up_again():
    """Sorting and inferring happen on a mere look at a type, outside any edit."""
    original = gk.parse(NESTED)
    expected, counter, first = state(original.copy().check()), Interrupter(), original.copy()
    counter.run(first.check)
    for number in {line: number for number, line in enumerate(counter.lines)}.values():
        model = original.copy()
        Interrupter(number).run(model.check)
        assert state(model.check()) == expected


def test_a_block_works_without_a_with_statement():
    model = gk.parse(SMALL)
    old = state(model)

    def abandon():
        model.graph["a"].rename("first")
        raise gk.GraphError("abandoned")

    with contextlib.suppress(gk.GraphError), contextlib.ExitStack() as stack:
        stack.enter_context(model.edit())
        abandon()
    with pytest.raises(gk.GraphError):
        model.edit()(abandon)()
    assert state(model) == old
    with (opened := model.edit()):
        model.graph["a"].rename("first")
        assert hasattr(opened, "__exit__")
    assert "first" in model.graph
