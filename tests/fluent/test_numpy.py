"""Each of numpy's functions that takes outlets gives what it gives for arrays.

The arguments are random. For a longer search, set NUMPY_ROUNDS to more than 1.
"""

import contextlib
import operator
import os
import warnings
import zlib

import numpy as np
import onnx
import pytest
from onnxruntime.capi.onnxruntime_pybind11_state import NotImplemented as NoKernel

import graphkit as gk
from graphkit.errors import OpsetTooOldError
from graphkit.ir.fluent.numpy_api.table import FUNCTIONS
from graphkit.ir.fluent.numpy_api.ufuncs import UFUNCS
from graphkit.types import dims
from tests.fluent.harness import check, every_opset, sample
from tests.support import run_onnxruntime

OPSETS = [9, 11, 13, 18, 23]
DTYPES = ["float32", "float32", "float64", "float16", "int64", "int32", "int8", "uint8", "bool"]


def draws(name):
    """A repeatable source of arguments for each opset, in each round."""
    for seed in range(int(os.environ.get("NUMPY_ROUNDS", 1))):
        yield from ((Draw([zlib.crc32(name.encode()), seed, opset]), opset) for opset in OPSETS)


class Draw:
    """Makes the arguments of one call. Each array that it makes becomes an input."""

    def __init__(self, seed):
        self.random, self.arrays = np.random.default_rng(seed), []
        self.shape = tuple(self.number(1, 4) for _ in range(self.number(1, 3)))
        self.rank = len(self.shape)

    def one(self, *options):
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return int(self.random.integers(low, high + 1))

    def input(self, array):
        self.arrays.append(array := np.asarray(array))
        return array

    def values(self, shape=None, dtype=None):
        dtype = np.dtype(dtype or self.one(*DTYPES))
        numbers = self.random.integers(-12, 13, self.shape if shape is None else shape) / 4
        numbers = {"b": numbers > 0, "u": abs(numbers)}.get(dtype.kind, numbers)
        return np.asarray(numbers).astype(dtype)

    def x(self, shape=None, dtype=None):
        return self.input(self.values(shape, dtype))

    def any_rank(self):
        return self.x(self.shape[self.number(0, self.rank) :])

    def matrices(self):
        self.shape += (3,)
        self.rank += 1
        return self.x()

    def other(self):
        """What broadcasts against `shape`: an input, an array or a number."""
        shape = [self.one(size, size, 1) for size in self.shape[self.number(0, self.rank) :]]
        kind = self.one("input", "input", "array", "number")
        if kind == "number":
            return self.one(2, 1.5, True, np.float32(3), np.int64(2))
        return self.x(shape) if kind == "input" else self.values(shape)

    def axis(self):
        return self.number(-self.rank, self.rank - 1)

    def axes(self):
        chosen = self.random.permutation(self.rank)[: self.number(0, self.rank)]
        several = tuple(int(axis) - self.one(0, self.rank) for axis in chosen)
        return self.one(None, self.axis(), several)

    def reducing(self, **more):
        return call(self.x(), axis=self.axes(), keepdims=self.one(False, True), **more)

    def alike(self):
        return [self.x(), self.one(self.x, self.values)(), self.x()][: self.number(1, 3)]

    def places(self, size, shape):
        return self.random.integers(-size, size, shape)


def call(*arguments, **options):
    return arguments, options


def along_axis(d):
    axis = d.axis()
    shape = [d.one(size, size, 1) for size in d.shape]
    shape[axis] = d.number(1, 3)
    return call(d.x(), d.input(d.places(d.shape[axis], shape)), axis)


def take(d):
    axis, mode = d.one(None, d.axis()), d.one("raise", "wrap", "clip")
    size = np.prod(d.shape) if axis is None else d.shape[axis]
    indices = d.places(size if mode == "raise" else 9, d.one((), (2,), (2, 3)))
    return call(d.x(), d.one(d.input, np.asarray)(indices), axis, mode=mode)


def repeat(d):
    axis = d.one(None, d.axis())
    counts = d.random.integers(
        0, 3, d.one((), 1, np.prod(d.shape) if axis is None else d.shape[axis])
    )
    return call(d.x(), d.one(d.input, np.ndarray.tolist)(np.asarray(counts)), axis)


def pad(d):
    pairs = d.random.integers(0, d.one(2, 7), (d.rank, 2)).tolist()
    mode = d.one("constant", "constant", "edge", "reflect", "symmetric", "wrap")
    more = {"constant_values": d.one(0, 1, (1, 2))} if mode == "constant" else {}
    return call(d.x(), d.one(pairs, pairs[0], pairs[0][0], [pairs[0]]), mode, **more)


def split(d):
    axis = d.axis()
    return call(d.x(), d.one(d.shape[axis], 1, [1], [1, 3, 2], [-1], np.array([0, 9])), axis)


def norm(d):
    x, keepdims = d.matrices(), d.one(False, True)
    if d.one(False, True):
        return call(x, d.one(None, "fro", 1, -1, np.inf, -np.inf), (-1, 0), keepdims)
    order = d.one(None, 0, 1, 2, 3, 0.5, np.inf, -np.inf)
    return call(x, order, d.one(d.axis(), None) if order is None else d.axis(), keepdims)


def einsum(d):
    equation, *shapes = d.one(
        ("ij,jk->ik", (2, 3), (3, 4)),
        ("...ij, ...kj", (2, 2, 3), (2, 4, 3)),
        ("ii->i", (3, 3)),
        ("ba", (2, 3)),
        ("i,i,i->", (3,), (3,), (3,)),
    )
    return call(equation, *map(d.x, shapes), optimize=d.one(False, True))


def filled(d):
    return {"dtype": d.one(None, np.float32, int, bool), "shape": d.one(None, None, (2, 0), 3)}


def accumulating(d):
    return d.reducing(dtype=d.one(None, None, np.float64))


CALLS = {
    "where": lambda d: call(d.x(), d.other(), d.other()),
    "select": lambda d: call([d.x(dtype=bool), d.x(dtype=bool)], [d.x(), d.other()], d.one(0, 1.5)),
    "clip": lambda d: call(d.x(dtype="float32"), d.one(None, -1, d.other()), d.one(1.5, d.other())),
    "round around": lambda d: call(d.x(dtype=d.one("float32", "int32")), d.number(-1, 1)),
    "nan_to_num": lambda d: call(d.input(d.random.choice([1, np.nan, np.inf, -np.inf], d.shape))),
    "isclose": lambda d: call(d.x(), d.other(), atol=0.3),
    "astype": lambda d: call(d.x(), d.one(float, np.float32, bool, np.int32)),
    "copy ravel squeeze atleast_1d atleast_2d atleast_3d": lambda d: call(d.any_rank()),
    "zeros_like ones_like": lambda d: call(d.any_rank(), **filled(d)),
    "full_like": lambda d: call(d.x(), d.one(2.5, 1, d.x((), "uint8")), **filled(d)),
    "reshape": lambda d: call(d.x(), d.one(-1, d.shape[::-1], (1, -1, d.input(d.shape[0])))),
    "transpose": lambda d: call(d.x(), d.one(None, d.random.permutation(d.rank) - d.rank)),
    "swapaxes moveaxis": lambda d: call(d.x(), d.axis(), d.axis()),
    "matrix_transpose linalg.matrix_transpose flipud fliplr": lambda d: call(d.matrices()),
    "expand_dims": lambda d: call(d.x(), d.one(d.axis(), (0, -1))),
    "broadcast_to": lambda d: call(d.any_rank(), (2, *d.shape)),
    "flip": lambda d: call(d.x(), d.axes()),
    "concatenate": lambda d: call(d.alike(), axis=d.one(None, d.axis(), d.axis())),
    "append": lambda d: call(d.x(), d.one(d.x, d.values)(), d.one(None, d.axis())),
    "stack": lambda d: call(d.alike(), d.number(-d.rank - 1, d.rank)),
    "vstack hstack dstack column_stack": lambda d: call(d.alike()),
    "split": split,
    "array_split": lambda d: call(d.x(), d.one(1, 2, 3, 5, [1, 2]), d.axis()),
    "vsplit hsplit": lambda d: call(d.matrices(), [1]),
    "unstack": lambda d: call(d.x(), axis=d.axis()),
    "tile": lambda d: call(d.any_rank(), d.one(2, (2, 1), (1, 2, 1, 2), ())),
    "diff": lambda d: call(d.x(), d.number(0, 2), d.axis()),
    "pad": pad,
    "take": take,
    "take_along_axis": along_axis,
    "repeat": repeat,
    "roll": lambda d: call(d.x(), d.one(-7, 1, d.input(2), (1, 2)), d.one(None, d.axis(), (0, -1))),
    "sort argsort": lambda d: call(d.x(), d.one(None, d.axis(), -1), kind="stable"),
    "nonzero": lambda d: call(d.x()),
    "triu tril": lambda d: call(d.x(), d.number(-2, 2)),
    "diagonal trace": lambda d: call(d.matrices(), d.number(-4, 4), *d.one((0, 1), (-1, 0))),
    "sum prod mean": accumulating,
    "cumsum": lambda d: call(d.x(), d.one(None, d.axis())),
    "average": lambda d: call(d.x(), a := d.axis(), d.one(None, np.arange(1, d.shape[a] + 1))),
    "var std": lambda d: d.reducing(ddof=d.one(0, 0, 0.5)),
    "max amax min amin ptp any all count_nonzero": lambda d: d.reducing(),
    "argmax argmin": lambda d: call(d.x(), d.one(None, d.axis()), keepdims=d.one(False, True)),
    "linalg.norm": norm,
    "linalg.vector_norm": lambda d: d.reducing(ord=d.one(1, 2, 3, np.inf)),
    "einsum": einsum,
    "dot": lambda d: call(d.x((*d.shape[1:], 3)), d.x(d.one((), (3,), (3, 2), (2, 3, 4)))),
    "inner": lambda d: call(d.x(), d.x(d.one((), d.shape[-1:], (2, d.shape[-1])))),
    "outer": lambda d: call(d.x(), d.other()),
    "tensordot": lambda d: call(
        d.x((2, 3, 4)), d.x((3, 4, 2)), d.one(0, 2, (0, -1), ((2, 0), (1, 2)))
    ),
}
CALLS = {name: make for names, make in CALLS.items() for name in names.split()}
TESTED_APART = "shape ndim size result_type iscomplexobj isrealobj empty_like"
WITH_LIKE = "asarray asanyarray array full zeros empty ones arange"


def hold_to_numpy(function, d, arguments, options, opset):
    """Build a call with some sizes named, run it, and compare the results and their types."""
    try:
        with np.errstate(all="ignore"), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            wanted = function(*arguments, **options)
    except TypeError:  # Such as subtracting bools.
        wanted = None
    g, outlets, feeds, sizes = gk.Graph("case", opset), {}, {}, {}
    for index, array in enumerate(d.arrays):
        is_fixed = array.ndim == 0 or function in NEED_SIZES or d.one(False, False, True)
        shape = [size if is_fixed else d.one(size, f"n{size}") for size in array.shape]
        sizes |= {f"n{size}": size for size in array.shape}
        outlets[id(array)], feeds[f"x{index}"] = g.input(f"x{index}", array.dtype, shape), array

    def swapped(given):
        if isinstance(given, list | tuple):
            return type(given)(map(swapped, given))
        return outlets.get(id(given), given)

    def build():
        return function(*swapped(arguments), **{k: swapped(v) for k, v in options.items()})

    if wanted is None:
        with pytest.raises(gk.GraphError):
            build()
        return
    try:
        built = build()
    except OpsetTooOldError:
        assert opset < NEWER.get(function, 0)
        return
    assert isinstance(built, list | tuple) == isinstance(wanted, list | tuple)
    if not isinstance(built, list | tuple):
        built, wanted = [built], [wanted]
    outputs = [g.output(value, f"y{index}") for index, value in enumerate(built)]
    model = gk.Model(g)
    onnx.checker.check_model(model.to_proto(), full_check=True)
    runs = [model.into_session(providers=["numpy"]).run(feeds)]
    with contextlib.suppress(NoKernel):
        runs.append(run_onnxruntime(model, feeds))
    for outlet, expected in zip(outputs, map(np.asarray, wanted), strict=True):
        assert (outlet.dtype, outlet.ndim) == (expected.dtype, expected.ndim)
        for dim, size in zip(outlet.shape, expected.shape, strict=True):
            assert dims.evaluate(dim, sizes) in (size, None)
        for results in runs:
            result = results[outlet.name]
            assert (result.dtype, result.shape) == (expected.dtype, expected.shape)
            if expected.dtype.kind != "f":
                np.testing.assert_array_equal(result, expected)
                continue
            # Some of ONNX Runtime's kernels for float64 are no better than those for float32.
            tolerance = 1e-2 if expected.dtype == np.float16 else 1e-5
            np.testing.assert_allclose(result, expected, tolerance, tolerance)


NEED_SIZES = [getattr(np, "unstack", None), np.squeeze]
NEWER = {np.einsum: 12, np.sort: 10, np.argsort: 10}


def test_every_function_has_a_test():
    names = [*CALLS, *TESTED_APART.split(), *WITH_LIKE.split()]
    known = [name for name in names if "." in name or hasattr(np, name)]
    assert {operator.attrgetter(name)(np) for name in known} == set(FUNCTIONS)


@pytest.mark.parametrize("name", [name for name in CALLS if "." in name or hasattr(np, name)])
def test_function(name):
    for d, opset in draws(name):
        hold_to_numpy(operator.attrgetter(name)(np), d, *CALLS[name](d), opset)


DIVIDING = (np.floor_divide, np.remainder, np.fmod, np.divmod)
COUNTING = (np.power, np.left_shift, np.right_shift)


@pytest.mark.parametrize("ufunc", UFUNCS, ids=lambda ufunc: ufunc.__name__)
def test_ufunc(ufunc):
    for d, opset in draws(ufunc.__name__):
        if ufunc.signature:
            arguments = d.x((2, 3, 3)), d.x(d.one((3,), (3, 3)))
        elif ufunc in DIVIDING:
            arguments = d.x(), d.one(2, 1.5, d.input(d.random.choice([-3, -1, 2], d.shape)))
        elif ufunc in COUNTING:
            arguments = d.x(), d.one(2, d.input(d.random.integers(0, 4, d.shape, np.uint8)))
        elif ufunc is np.reciprocal:
            arguments = [d.x(dtype="float32")]
        else:
            arguments = [d.x(), d.other()][: ufunc.nin]
        hold_to_numpy(ufunc, d, arguments, {}, opset)


@pytest.mark.parametrize("opset", [11, 22])
def test_special_values(opset):
    x = np.array([0.0, -0.0, 1, -2, np.inf, -np.inf, 1e30, 1e-30, np.nan], np.float32)
    pairs = [np.arctan2, np.hypot, np.logaddexp, np.fmax, np.fmin, np.heaviside, np.isclose]
    cases = [lambda x, y, f=f: f(x, y) for f in pairs]
    cases += [lambda x, y: np.copysign(x, y[:-1]), lambda x, y: np.cbrt(y)]
    check(opset, cases, x[:, None], x)


@every_opset
def test_sizes_are_read_at_run_time(opset):
    cases = [
        lambda x: np.roll(x, 5, 0),
        lambda x: np.repeat(x, 2, -1),
        lambda x: np.array_split(x, 2, 1)[1],
        lambda x: np.var(x, 0, ddof=1),
        lambda x: np.ones_like(x),
        lambda x: np.pad(x, 4, "symmetric"),
        lambda x: np.tensordot(x, x, (0, 0)),
    ]
    check(opset, cases, sample(2, 3), resized=[sample(4, 5)], shapes=[("N", "M")])


@every_opset
def test_methods_of_ufuncs_and_of_arrays(opset):
    cases = [
        lambda x: np.add.reduce(x),
        lambda x: np.maximum.reduce(x, -1, keepdims=True),
        lambda x: np.logical_or.reduce(x > 0, None),
        lambda x: np.add.accumulate(x, 1),
        lambda x: np.subtract.outer(x, x[0]),
        lambda x: np.add(x, 1, dtype=np.float64),
        lambda x: x.ravel().repeat(2).take([0, 3]),
        lambda x: x.copy().argsort(0),
        lambda x: x.dot(x.T) + x.ndim,
    ]
    check(opset, cases, sample(2, 3))


@every_opset
def test_constructors(opset):
    cases = [
        (lambda x: x.graph.zeros(x.shape), lambda x: np.zeros(x.shape, np.float32)),
        (lambda x: x.graph.ones(["N + 1", 2], "int64"), lambda x: np.ones((len(x) + 1, 2), int)),
        (lambda x: x.graph.ones(x.dim(0), "bool"), lambda x: np.ones(len(x), bool)),
        (lambda x: x.graph.full((), 7), lambda x: np.full((), 7)),
        (lambda x: x.graph.full(["N", 3], x[0]), lambda x: np.full(x.shape, x[0])),
        (lambda x: x.graph.arange("N"), lambda x: np.arange(len(x))),
        (lambda x: x.graph.arange(x.dim(0), -2, -2), lambda x: np.arange(len(x), -2, -2)),
        (lambda x: x.graph.arange(9, "N"), lambda x: np.arange(9, len(x))),
        (lambda x: x.graph.arange(0, "N", 0.3), lambda x: np.float32(np.arange(0, len(x), 0.3))),
        (lambda x: x.graph.arange(1, 2, 0.25), lambda x: np.arange(1, 2, 0.25, np.float32)),
        lambda x: np.ones(x.shape, like=x),
        lambda x: np.full((2, x.shape[0]), 3, like=x),
        lambda x: np.zeros(2, np.int32, like=x),
        lambda x: np.arange(x.shape[0], like=x),
        lambda x: np.asarray([1, 2], like=x),
        lambda x: np.broadcast_to(x[0], x.shape),
        lambda x: np.reshape(np.ravel(x), (3, x.shape[0])),
    ]
    check(opset, cases, sample(2, 3), resized=[sample(4, 3)], shapes=[("N", 3)])


def test_shapes_keep_their_names():
    g = gk.Graph()
    x, past = g.input("x", "float[B,S,8]"), g.input("past", "float[B,P,8]")
    assert np.concatenate([past, x], -2).shape == ("B", "P + S", 8)
    assert np.repeat(x, 2, 1).shape == np.tile(x, (2, 1)).shape == ("B", "2*S", 8)
    assert np.roll(x, 1, 1).shape == np.sort(x, 1).shape == np.empty_like(x).shape == x.shape
    assert np.pad(x, 1, "reflect").shape == ("B + 2", "S + 2", 10)
    assert g.arange("P", "P + S").shape == ("S",)
    assert g.zeros(["B", "P + S"]).shape == ("B", "P + S")
    assert (np.shape(x), np.ndim(x), x.ndim, np.size(x, -1)) == (x.shape, 3, 3, 8)
    assert np.size(x).fact.elements == ("8*B*S",)
    assert (np.result_type(x, 1.0), np.iscomplexobj(x), np.isrealobj(x)) == ("float32", False, True)
    assert g.input("any", "float[]").ndim is None


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda x: np.linalg.inv(x), "numpy.linalg.inv is not supported"),
        (lambda x: np.unique(x), "numpy.unique is not supported"),
        (lambda x: np.nextafter(x, 1), "numpy.nextafter is not supported"),
        (lambda x: np.multiply.accumulate(x), "numpy.multiply.accumulate is not supported"),
        (lambda x: np.sum(x, initial=1), "numpy.sum with initial=1"),
        (lambda x: np.add(x, 1, where=x > 0), "numpy.add with where="),
        (lambda x: np.sum(x, 0, None, np.zeros(3)), "cannot write to out="),
        (lambda x: operator.iadd(np.zeros((2, 3), np.float32), x), "not a += x"),
        (lambda x: np.reshape(x, 6, order="F"), "order='F'"),
        (lambda x: np.ravel(x, "K"), "order='K'"),
        (lambda x: np.pad(x, 1, "median"), "mode='median'"),
        (lambda x: np.pad(x, 1, "reflect", reflect_type="odd"), "reflect_type='odd'"),
        (lambda x: np.linalg.norm(x, 2), "ord=2"),
        (lambda x: np.roll(x, 1, 2), "numpy.roll: Bad axis"),
        (lambda x: np.repeat(x, [1, 2], 1), "numpy.repeat: "),
        (lambda x: np.broadcast_to(x, (1, 3)), "does not broadcast"),
        (lambda x: np.where(x == 0, x, 1), ".equal"),
        (lambda x: np.add(x, [x, x]), "np.stack"),
        (lambda x: np.left_shift(x, 1), "numpy.left_shift: "),
        (lambda x: x.graph.zeros(["N"]), "No input of the graph has the dimension 'N'"),
        (lambda x: x.graph.zeros([-1]), "cannot hold the size -1"),
        (lambda x: x.graph.arange(0, x.dim(0), 0), "step cannot be 0"),
    ],
)
def test_refusals_name_the_cause(build, words):
    x = gk.Graph().input("x", "float[2,3]")
    with pytest.raises(gk.GraphError) as caught:
        build(x)
    assert words in str(caught.value)
    assert [node.op_type for node in x.graph.nodes] in ([], ["Greater"], ["Shape", "Gather"])


def test_operators_keep_their_own_rules():
    g = gk.Graph()
    x = g.input("x", "float[3]")
    assert (np.sqrt(2.0) * x).dtype == (np.ones(3, np.float32) - x).dtype == np.float32
    assert (np.float64(0.1) < x).producer.inputs[0] is x
    with pytest.raises(gk.GraphError, match="Cannot mix dtypes"):
        np.ones(3) + x
    count = len(g.nodes)
    assert [np.ones(3), np.float32(1), x].index(x) == 2
    assert np.ones(3) != x
    assert len(g.nodes) == count


def test_in_functions_patterns_and_bodies():
    f = gk.Function("soft")
    v = f.input("v")
    f.output(np.where(v > 0, np.tanh(v), np.zeros_like(v)) + np.sum(np.maximum(v, 1), -1))
    g = gk.Graph("g")
    x = g.input("x", "float[N]")
    g.output(g.if_(True, lambda: f(np.exp(np.negative(x))) + g.ones("N"), lambda: x), "y")
    model, data = gk.Model(g), sample(4)
    assert len(g.match(lambda a: np.exp(np.negative(a)))) == 1
    inner = np.exp(-data)
    expected = np.tanh(inner) + np.maximum(inner, 1).sum() + 1
    np.testing.assert_allclose(run_onnxruntime(model, {"x": data})["y"], expected, 1e-5)


def test_trace():
    weights = sample(5, 3)

    def layer(x, ids):
        return np.where(ids > 0, np.tanh(x @ weights), 0), np.argmax(x, -1)

    feeds = {"x": sample(4, 5), "ids": np.array([0, 1, 2])}
    model = gk.trace(layer, ids=feeds["ids"], x="float[N,5]", opset=13)
    assert [str(value.type) for value in model.graph.inputs] == ["float[N,5]", "int64[3]"]
    assert (model.opset, model.graph.name) == (13, "layer")
    results = run_onnxruntime(model, feeds)
    assert list(results) == ["output_0", "output_1"]
    for result, expected in zip(results.values(), layer(**feeds), strict=True):
        np.testing.assert_allclose(result, expected, 1e-5)
    named = gk.trace(lambda x: {"same": x, "twice": x * 2, "one": np.ones(1)}, x="float[2]")
    assert [value.name for value in named.check().graph.outputs] == ["same", "twice", "one"]
    assert gk.trace(np.tanh, x="float[2]").graph.outputs["output"].shape == (2,)
    with pytest.raises(gk.GraphError, match="missing a required argument: 'ids'"):
        gk.trace(layer, x="float[N,5]")
    with pytest.raises(gk.GraphError, match="must return outlets"):
        gk.trace(lambda x: None, x="float[2]")


@pytest.mark.parametrize(
    "function",
    [
        lambda x: np.asarray(x).sum(),
        lambda x: np.array(x).T,
        lambda x: np.sum([x, x]),
        lambda x: np.arange(4)[x],
    ],
)
def test_trace_refuses_to_make_an_array_of_an_outlet(function):
    with pytest.raises(gk.GraphError, match="'x' has no elements yet"):
        gk.trace(function, x="int64[N,4]")


def test_scalars_and_arrays_may_stand_first_in_a_trace():
    def function(x):
        return np.float32(2) * x + (np.ones(2, np.float32) - x), np.float32(0) < x

    model, x = gk.trace(function, x="float[2]"), sample(2)
    for result, expected in zip(
        run_onnxruntime(model, {"x": x}).values(), function(x), strict=True
    ):
        np.testing.assert_allclose(result, expected, 1e-6)
    values = [*model.graph.inputs, *model.graph.outputs]
    assert np.random.default_rng(0).choice(values) in values
