"""Models and sessions with every kind of part that a pickle holds.

`python -m tests.released.pickled FILE PROTOCOL...` stores them for a release, with what that
release saw in each. `format-1` holds the first pickles of the versioned format. Stored pickles name
the functions and classes here, so keep their names.
"""

import lzma
import pickle
import sys
import tempfile
from pathlib import Path

import attrs
import numpy as np

import graphkit as gk
from graphkit import ort
from tests.formats import samples

X = np.array([[-1, 2, 3]], np.float32)
SOURCE = """
__kernel void scale(__global const T *x, __global const T *bias, __global T *y, int n, float by) {
    if (get_global_id(0) < n) y[get_global_id(0)] = by * x[get_global_id(0)];
}"""
CONTAINERS = """
<ir_version: 10, opset_import: ["" : 21, "ai.onnx.ml" : 3]>
g (seq(float[N]) s, optional(float[2]) o, map(string, float) m, string[1] word)
  => (seq(float[N]) doubled, bool has, float[1,2] row, string[1] joined, float[2] sums, none)
  <string[1] suffix = {"é"}, float[2] zero = {0, 0}, float[3,2] rows = {1, 2, 3, 4, 5, 6}>
{
  doubled = SequenceMap (s) <body = twice (float[N] a) => (float[N] b) { b = Add (a, a) }>
  has = OptionalHasElement (o)
  row = ai.onnx.ml.DictVectorizer <string_vocabulary = ["a", "b"]> (m)
  joined = StringConcat (word, suffix)
  sums = Scan (zero, rows) <num_scan_inputs = 1,
    body = add (float[2] t, float[2] r) => (float[2] u) { u = Add (t, r) }>
  empty = Optional <type = seq(int64[2])> ()
  none = OptionalHasElement (empty)
}"""


class OwnModel(gk.Model):
    pass


class OwnSession(gk.Session):
    pass


class OwnRegistry(gk.Registry):
    pass


class Negating(gk.Provider):
    name = "negating"

    def claim(self, graph):
        return [[node] for node in graph.nodes if node.op_type in ("Neg", "Undeclared")]

    def compile(self, region):
        return lambda x: [-x]


def scale(x, bias=None, *, by, mode, axes, table):
    return x * x.dtype.type(by)


def scale_arguments(x, bias=None, *, by, **others):
    return [by]


def first_type(x, *others, **attributes):
    return x


def extremes(*values):
    return np.minimum.reduce(values), np.maximum.reduce(values)


def registry(cls=gk.Registry):
    ops = cls()
    for since, until in ((1, 2), (4, None)):
        ops.op(
            "Scale",
            domain="my",
            since=since,
            until=until,
            inputs={"x": "T", "bias?": "T"},
            outputs={"y": "T"},
            types={"T": ["float", "double"]},
            attrs={"by": float, "mode": None, "axes": [0, 1], "table": np.ones(2, np.int8)},
            infer=first_type,
            opencl=gk.OpenCLKernel(SOURCE, arguments=scale_arguments, group_size=8),
        )(scale)
    ops.op(
        "Extremes", domain="my", inputs={"*xs": "float"}, outputs={"low": "float", "high?": "float"}
    )(extremes)
    return ops


def registered(cls=gk.Registry):
    g = gk.Graph(registry=registry(cls))
    x = g.input("x", "float[N,3]")
    g.output(g.op.Extremes(g.op.Scale(x, by=2.0), x, outputs=2)[0], "y", "float[N,3]")
    return gk.Model(g)


def built(cls=gk.Model):
    f = gk.Function("leak", attrs={"alpha": 0.5, "unused": None})
    f.output(f.op.LeakyRelu(f.input("v"), alpha=f.attr("alpha")))
    g = gk.Graph("built")
    x = g.input("x", "float[N,3]")
    sparse = g.initializer("sparse", gk.SparseTensor(np.float32([7]), [1], (3,)))
    gain = g.initializer("gain", np.float32(2), overridable=True)
    h = g.op.Neg(f(x, alpha=0.25) * gain, name="flip")
    h.producer.doc, h.metadata["unit"] = "Flips.", "m"
    h = g.if_(h.sum() > 0, lambda: h + sparse, lambda: g.op.Add(h, sparse))
    g.output(g.loop(lambda i, go, a: (go, a * 0.5), state=[h], trips=3), "y")
    return cls(g, producer_version="2", model_version=3, doc="Built.", metadata={"k": "v"})


def external():
    g = gk.Graph()
    g.output(g.input("x", "float[1,3]") @ g.initializer("w", np.ones((3, 90), np.float32)), "y")
    with tempfile.TemporaryDirectory() as folder:
        gk.Model(g).save(Path(folder, "m.onnx"), external_data=True)
        return gk.load(Path(folder, "m.onnx"))


def typed():
    arrays = {code: samples.array_of(code, 2) for code in (1, 8, 10, 14, 16, 22)}
    return gk.load(samples.holding(*(samples.typed_tensor(a, f"t{c}") for c, a in arrays.items())))


def unresolved():
    weights = '<float[2] w = ["location": "w.bin"]>'
    return gk.parse(samples.HEADER + f"g () => (float[2] y) {weights} {{ y = Neg (w) }}")


def undeclared():
    header = '<ir_version: 10, opset_import: ["" : 21, "their" : 1]>'
    return gk.parse(header + "g (float[N,3] x) => (float[N,3] y) { y = their.Undeclared (x) }")


def broken():
    g = gk.Graph()
    g.add_node(gk.Node("Neg", ["a"], ["y"])).add_node(gk.Node("Relu", ["nowhere"], ["a"]))
    return gk.Model(g.set_outputs(["y"]))


def with_options():
    own = Negating()
    options = gk.SessionOptions(optimize=False, log_id="a", device="cpu", pin={"flip": own})
    return OwnSession(built(), options, [own, "numpy"])


def with_a_device():
    # The providers leave OpenCL out, so no machine needs to have this device.
    device = gk.DeviceInfo(0, "Card", "Platform", "gpu", "1.0", 2, 1 << 30, True)
    return built().into_session(gk.SessionOptions(device=device, arena=False), ["numpy"])


def makers():
    """For each sample, a function that makes it and, if it can run, its feeds."""
    containers = [[X[0], X[0, :1]], None, {"b": 2.0}, np.array(["a"], object)]
    return {
        "built": (lambda: built(OwnModel), [X]),
        "registered": (registered, [X]),
        "registered in a subclass": (lambda: registered(OwnRegistry), [X]),
        "containers": (lambda: gk.parse(CONTAINERS), containers),
        "external": (external, [X]),
        "every field": (lambda: gk.load(samples.everything()), None),
        "every syntax": (lambda: gk.parse(samples.EVERY_SYNTAX), None),
        "typed": (typed, None),
        "unresolved": (unresolved, None),
        "broken": (broken, None),
        "session, with options": (with_options, [X]),
        "session, with a device": (with_a_device, [X]),
        "session, registered": (lambda: registered().into_session(), [X]),
        "session, containers": (lambda: gk.parse(CONTAINERS).into_session(), containers),
        "session, external": (lambda: external().into_session(), [X]),
        "session, undeclared": (lambda: undeclared().into_session(providers=[Negating()]), [X]),
        "session, ort": (lambda: ort.InferenceSession(external()), [X]),
    }


def observe(value, feeds):
    """What a user can see of a model or a session, as plain data."""
    value = getattr(value, "graphkit_session", value)
    seen = {"class": type(value).__name__}
    if isinstance(value, gk.Session):
        ends = (*value.inputs, *value.optional_inputs, *value.outputs)
        seen["interface"] = [(end.name, str(end.type)) for end in ends]
        seen["metadata"] = attrs.asdict(value.metadata)
        seen["order"], seen["providers"] = value.execution_order, value.providers
        seen["results"], seen["placement"] = value.run(feeds), value.placement
        return seen
    seen["labels"] = [node.label for graph in value.all_graphs() for node in graph.nodes]
    seen["registry"] = type(value.registry).__name__
    seen["file"] = value.to_proto().SerializeToString()
    if feeds is not None:
        seen["results"] = value.into_session().run(feeds)
    return seen


def store(path, protocols):
    made = {name: (make(), feeds) for name, (make, feeds) in makers().items()}
    pickles = {
        (name, protocol): pickle.dumps(value, protocol)
        for name, (value, _) in made.items()
        for protocol in protocols
    }
    seen = {name: observe(*pair) for name, pair in made.items()}
    Path(path).write_bytes(lzma.compress(pickle.dumps((pickles, seen))))


if __name__ == "__main__":
    from tests.released import pickled  # so that the pickles do not name __main__

    pickled.store(sys.argv[1], [int(protocol) for protocol in sys.argv[2:]])
