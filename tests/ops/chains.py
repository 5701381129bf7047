"""Random chains of nodes over named sizes, each inferred and also run at several sizes."""

import contextlib
import dataclasses
import itertools

import numpy as np

import graphkit as gk
from graphkit.errors import GraphError
from graphkit.ops import Fact, as_attributes, bind_kernel, infer_node, standard_schema
from graphkit.types import TensorType, dims, with_shape
from tests.ops.nodes import fact

SIZES = [
    {"A": a, "B": b}
    for a, b in [*itertools.product((0, 1, 2), repeat=2), (3, 3), (4, 6), (7, 1), (1, 8), (12, 5)]
]
END = 2**63 - 1


@dataclasses.dataclass
class Value:
    """What is stated of a value, and what it holds at each of SIZES where its run succeeds."""

    fact: Fact
    runs: dict
    outlet: object

    @property
    def rank(self):
        return len(self.fact.shape)


def as_value(given):
    if given is None or isinstance(given, Value):
        return given
    constant = fact(np.asarray(given))
    return Value(constant, dict.fromkeys(range(len(SIZES)), constant.array), constant.array)


def actual_fact(value, array):
    if isinstance(array, np.ndarray):
        return Fact(TensorType(array.dtype, array.shape))
    return value and Fact(with_shape(value.fact.type, None))


class Chain:
    """Grows a graph. `runs` maps the index of each of SIZES to what a value holds there."""

    def __init__(self, rng, reshapes_empty_tensors):
        self.rng, self.graph = rng, gk.Graph(opset=22)
        self.reshapes_empty_tensors = reshapes_empty_tensors
        self.inputs, self.values = [self.fed("x"), self.fed("y")], []
        tensors = list(self.inputs)
        for _ in range(4):
            with contextlib.suppress(GraphError):
                value = self.step(tensors[-1], rng.choice(tensors))
                if value.runs and value.fact.shape is not None:
                    tensors.append(value)
        self.last = tensors[-1]

    def fed(self, name):
        shape = self.rng.choices(["A", "A", "B", "B", "A + B", 1, 4], k=3)
        shapes = [[dims.evaluate(dim, sizes) for dim in shape] for sizes in SIZES]
        arrays = [np.arange(np.prod(each), dtype="f").reshape(each) for each in shapes]
        outlet = self.graph.input(name, "float", shape)
        return Value(outlet.fact, dict(enumerate(arrays)), outlet)

    def apply(self, op_type, *inputs, outputs=1, unless=None, **attrs):
        """One of a node's outputs, with all of them run."""
        inputs = [as_value(given) for given in inputs]
        operands = [value and value.outlet for value in inputs]
        outlets = getattr(self.graph.op, op_type)(*operands, outputs=outputs, **attrs)
        outlets = outlets if isinstance(outlets, list | tuple) else [outlets]
        results = [Value(outlet.fact, {}, outlet) for outlet in outlets]
        schema = standard_schema("", op_type, 22)
        attrs = as_attributes(schema, attrs)
        kernel = bind_kernel(schema, attrs, outputs)
        for index in range(len(SIZES)):
            if any(value and index not in value.runs for value in inputs):
                continue
            arrays = [value and value.runs[index] for value in inputs]
            if unless and unless(*arrays) and not self.reshapes_empty_tensors:
                continue
            try:
                # A session checks a node against the actual shapes before it runs it.
                infer_node(schema, list(map(actual_fact, inputs, arrays)), attrs, outputs)
                computed = kernel(*arrays)
            except (ValueError, IndexError, GraphError):
                continue
            for result, array in zip(results, computed, strict=True):
                if isinstance(array, list) or array.size < 20_000:
                    result.runs[index] = array
        self.values += results
        return self.rng.choice(results)

    def number(self, x, depth=2):
        """A vector of one integer, computed from the sizes of `x`."""
        rng, apply = self.rng, self.apply
        if depth == 0 or rng.random() < 0.3:
            if rng.random() < 0.3:
                return as_value([rng.randint(-3, 4)])
            return apply("Gather", apply("Shape", x), [rng.randrange(x.rank)])
        a, b = self.number(x, depth - 1), self.number(x, depth - 1)
        match rng.choice(["plain", "plain", "unary", "mod", "where", "float"]):
            case "plain":
                return apply(rng.choice(["Add", "Sub", "Mul", "Div", "Min", "Max"]), a, b)
            case "unary":
                return rng.choice([apply("Abs", a), apply("Neg", a), apply("Clip", a, 1, 3)])
            case "mod":
                return apply("Mod", a, b, fmod=rng.randrange(2))
            case "where":
                test = rng.choice(["Equal", "Less", "Greater", "LessOrEqual", "GreaterOrEqual"])
                other = apply("Not", apply("Cast", b, to=9))
                both = apply(rng.choice(["And", "Or", "Xor"]), apply(test, a, b), other)
                return apply("Where", both, a, [2])
        real = apply("Cast", a, to=1)
        for step in rng.choices(["Div", "Mul", "Add", "Sub", "Floor", "Ceil"], k=3):
            operands = [] if step in ("Floor", "Ceil") else [rng.choice([0.5, 0.7, 2.0, 3.0, 7.0])]
            real = apply(step, real, *operands)
        return apply("Cast", real, to=7)

    def window(self):
        rng = self.rng
        attrs = {"kernel_shape": [rng.randint(1, 4)], "strides": [rng.randint(1, 3)]}
        if rng.random() < 0.3:
            return attrs | {"auto_pad": rng.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])}
        return attrs | {"pads": rng.choices(range(3), k=2), "dilations": [rng.randint(1, 2)]}

    def step(self, x, y):
        """A float tensor of rank 3, from two others."""
        rng, apply, number = self.rng, self.apply, self.number
        axis = rng.randrange(3)

        def vector(*parts):
            return apply("Concat", *parts, axis=0)

        def lifted(flat):
            return apply("Unsqueeze", apply("Cast", flat, to=1), [0, 1])

        def bound():
            return rng.choice([number(y, 1), number(y, 1), [END], [-END], [rng.randint(-3, 3)]])

        def weights():
            attrs = self.window()
            return np.ones((1, 1, *attrs["kernel_shape"]), "f"), attrs

        match rng.randrange(15):
            case 0 | 1:
                return apply("Slice", x, bound(), bound(), [axis], [rng.choice([1, 1, 2, -1, -2])])
            case 2:
                return apply("Concat", x, rng.choice([x, y]), axis=axis)
            case 3:
                return apply(rng.choice(["Add", "MatMul"]), x, y)
            case 4:
                return apply("MaxPool", x, ceil_mode=rng.randrange(2), **self.window())
            case 5:
                w, attrs = weights()
                x = apply("ReduceSum", x, [1])
                return apply(rng.choice(["Conv", "ConvTranspose"]), x, w, **attrs)
            case 6:
                return apply("Pad", x, vector(number(y), number(y, 0)), None, [axis])
            case 7:
                counts = vector(*[number(y, 1) if each == axis else [1] for each in range(3)])
                return apply(rng.choice(["Tile", "Expand"]), x, counts)
            case 8:
                start, limit = (apply("Squeeze", number(y)) for _ in range(2))
                return lifted(apply("Range", start, limit, rng.choice([1, 2, -1, -3])))
            case 9:
                count = rng.randint(1, 3)
                return apply("Split", x, outputs=count, num_outputs=count, axis=axis)
            case 10:
                return apply("Resize", x, None, [1.0, 1.0, rng.choice([0.5, 0.7, 1.5, 2.0])])
            case 11:
                target = [number(x, 1), rng.choice([[0], [1], number(x, 0)]), [-1]]
                allowzero = rng.randrange(2)
                return apply(
                    "Reshape", x, vector(*rng.sample(target, 3)), allowzero=allowzero,
                    unless=lambda data, _: not data.size and not allowzero,  # see docs/shapes.md
                )  # fmt: skip
            case 12:
                split = rng.choice([None, 2, apply("Squeeze", number(y, 0))])
                parts = apply("SplitToSequence", x, split, axis=axis)
                if rng.random() < 0.5:
                    parts = apply("SequenceInsert", parts, y, rng.choice([None, 0, -1]))
                if rng.random() < 0.5:
                    return apply("SequenceAt", parts, rng.choice([0, -1]))
                return apply("ConcatFromSequence", parts, axis=axis)
            case 13:
                signal = apply("ReduceSum", x, [2])
                if rng.random() < 0.5:
                    return apply("DFT", signal, onesided=rng.randrange(2))
                frames = apply("STFT", signal, rng.randint(1, 3), None, rng.randint(1, 4))
                return apply("ReduceSum", frames, [3], keepdims=0)
        return apply("Transpose", x, perm=rng.sample(range(3), 3))
