"""Random graphs of operators that changed between opsets, each written as its opset has it."""

import contextlib
import random

import numpy as np

import graphkit as gk
from graphkit.ir.doors import editing

DTYPES = ["float"] * 6 + ["double", "float16", "int64", "int64", "int32", "int8", "uint8", "bool"]
UNARY = [
    "Abs", "BitwiseNot", "Celu", "Erf", "Gelu", "HardSwish", "Identity", "IsInf", "IsNaN", "Mish",
    "Relu", "Round", "Shrink", "Sign", "Swish", "ThresholdedRelu",
]  # fmt: skip
BINARY = [
    "Add", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "Equal", "Greater", "GreaterOrEqual", "Less",
    "LessOrEqual", "Max", "Mean", "Min", "Mul", "Sub", "Sum",
]  # fmt: skip
REDUCTIONS = ["L1", "L2", "LogSumExp", "Max", "Mean", "Min", "Prod", "Sum", "SumSquare"]


class Steps:
    """Each public method applies one operator to `x`, with random arguments."""

    def __init__(self, x, generator):
        self.x, self.random, self.rank = x, generator, len(x.shape)

    def _op(self, op_type, *inputs, outputs=None, **options):
        graph = self.x.graph
        if schema := editing.find_schema(graph, op_type):
            inputs, options = editing.place_options(schema, inputs, options)
        return graph.op(op_type, *inputs, outputs=outputs, **options)

    def _pick(self, *choices):
        return self.random.choice(choices)

    def _axis(self):
        return self.random.randrange(-self.rank if self.x.graph.opset >= 11 else 0, self.rank)

    def _numbers(self, *shape, low=-4):
        numbers = np.random.default_rng(self.random.randrange(1000)).integers(low, 5, shape)
        return np.asarray(numbers).astype(self.x.dtype)

    def _fixed(self, axis):
        return self.x.shape[axis] if isinstance(self.x.shape[axis], int) else 1

    def _hidden(self, numbers):
        """Integers, which half of the time are not constants."""
        numbers = np.array(numbers)
        return self._pick(numbers, (self.x.dim(0) < 0).cast("int64") + numbers)

    def unary(self):
        return self._op(self._pick(*UNARY), self.x)

    def binary(self):
        other = self._numbers(*self._pick((), (self._fixed(-1),)))
        return self._op(self._pick(*BINARY), *self.random.sample([self.x, other], 2))

    def clip(self):
        limits = {"min": self._pick(None, 1), "max": self._pick(None, 3)}
        return self._op("Clip", self.x, **limits)

    def remainder(self):
        divisor = self._numbers(low=1) * self._pick(1, -1 if self.x.dtype.kind in "if" else 1)
        return self._op("Mod", self.x, np.asarray(divisor), fmod=self._pick(0, 1))

    def power(self):
        exponent = self._pick(np.array(3), np.array(2, np.float32), self._hidden(3))
        return self._op("Pow", self.x, exponent)

    def where(self):
        return self._op("Where", self.x > 0, self.x, self._numbers())

    def cast(self):
        return (self.x > 0).cast(self._pick(*DTYPES))

    def reduce(self):
        axes = self._pick(None, [self._axis()])
        options = {"keepdims": self._pick(0, 1), "noop_with_empty_axes": self._pick(0, 0, 1)}
        return self._op("Reduce" + self._pick(*REDUCTIONS), self.x, axes=axes, **options)

    def locate(self):
        options = {"keepdims": self._pick(0, 1), "select_last_index": self._pick(0, 1)}
        return self._op(self._pick("ArgMax", "ArgMin"), self.x, axis=self._axis(), **options)

    def running_sum(self):
        flags = {"exclusive": self._pick(0, 1), "reverse": self._pick(0, 1)}
        return self._op("CumSum", self.x, np.array(self._axis()), **flags)

    def top_k(self):
        k = [1] if self.x.graph.opset >= 10 else 1
        return self._op("TopK", self.x, k=k, axis=self._axis(), largest=self._pick(0, 1))[0]

    def softmax(self):
        return self._op(self._pick("Softmax", "LogSoftmax", "Hardmax"), self.x, axis=self._axis())

    def normalize(self):
        op_type = self._pick("LayerNormalization", "RMSNormalization")
        return self._op(op_type, self.x, self._numbers(self._fixed(-1)), axis=self._axis())

    def group_norm(self):
        channels = self._fixed(min(1, self.rank - 1))
        scale, bias = self._numbers(channels), self._numbers(channels)
        return self._op("GroupNormalization", self.x, scale, bias, num_groups=self._pick(1, 2))

    def reshape(self):
        order = self.random.sample(range(self.rank), self.rank)
        sizes = self.x.shape_of().gather(self._pick(order, self._hidden(order)))
        return self._op("Reshape", self.x, sizes, allowzero=self._pick(0, 1, 1))

    def flatten(self):
        return self._op("Flatten", self.x, axis=self._axis())

    def unsqueeze(self):
        return self._op("Unsqueeze", self.x, axes=[self._axis()])

    def expand(self):
        return self._op("Expand", self.x, np.array([2, *[1] * self.rank]))

    def shape(self):
        return self._op("Shape", self.x, start=self._axis(), end=self._pick(None, -1, 9))

    def fill(self):
        return self._op("ConstantOfShape", self.x.shape_of(), value=self._numbers(1))

    def count(self):
        start, step = self._pick((0, 1), (-3, 2), (5, -2))
        dtype = self._pick(np.int64, np.int32, np.float32)
        limit = self.x.dim(0).cast(dtype)
        return self._op("Range", np.array(start, dtype), limit, np.array(step, dtype))

    def triangle(self):
        k = self._pick(None, self._hidden(self._pick(-1, 0, 2)))
        return self._op("Trilu", self.x, k=k, upper=self._pick(0, 1))

    def slice(self):
        start, end = (self._hidden([self._pick(-9, -2, -1, 0, 1, 2, 9)]) for _ in range(2))
        steps = self._pick(None, [2], [-1], [-2])
        return self._op("Slice", self.x, starts=start, ends=end, axes=[self._axis()], steps=steps)

    def split(self):
        sizes = self._pick({"num_outputs": 2}, {"split": self._hidden([1, 1])}, {})
        return self._op("Split", self.x, outputs=2, axis=self._axis(), **sizes)[1]

    def pad(self):
        axes = self._pick(None, None, [self._axis()])
        pads = [self._pick(0, 1, 1) for _ in range(2 if axes else 2 * self.rank)]
        mode = self._pick("constant", "edge", "reflect", "wrap")
        return self._op("Pad", self.x, pads=pads, axes=axes, mode=mode)

    def gather_elements(self):
        return self._op("GatherElements", self.x, -(self.x > 0).cast("int64"), axis=self._axis())

    def gather_nd(self):
        batches = self.random.randrange(self.rank)
        indices = self.x.graph.constant([-1]).expand(self.x.shape_of(0, batches), 2, 1)
        return self._op("GatherND", self.x.pad(1, axes=[batches]), indices, batch_dims=batches)

    def einsum(self):
        first = "abcdefg"[: self.rank]
        second = "".join(self._pick(label, label.upper()) for label in first)
        labels = sorted({*first, *second})
        kept = "".join(self.random.sample(labels, self.random.randint(1, min(len(labels), 4))))
        filled = self.x.pad(1)  # ONNX Runtime's own Einsum can crash on an empty input.
        return self._op("Einsum", filled, filled, equation=f"{first},{second}->{kept}")

    def one_hot(self):
        indices = (self.x > 0).cast("int64") * self._pick(1, -1, -4)
        return self._op("OneHot", indices, np.array(3), np.float32([0, 1]), axis=self._axis())

    def pool(self):
        spatial, pad = self.rank - 2, self._pick(0, 1)
        return self._op(
            self._pick("MaxPool", "AveragePool", "LpPool"), self.x, outputs=1,
            kernel_shape=[2] * spatial, strides=[self._pick(1, 2, 3)] * spatial,
            pads=[pad] * 2 * spatial, ceil_mode=self._pick(0, 1),
        )  # fmt: skip

    def resize(self):
        scales = np.float32([1] * (self.rank - 1) + [self._pick(0.5, 1.5, 2, 3)])
        roi = {"roi": np.float32([])} if self.x.graph.opset in (11, 12) else {}
        mode = self._pick("nearest", "linear")
        return self._op("Resize", self.x, scales=scales, mode=mode, **roi)

    def quantize(self):
        axis = self._axis()
        scale = np.arange(1, self._fixed(axis) + 1, dtype=np.float32) / 4
        zero = np.arange(scale.size, dtype=self._pick(np.int8, np.uint8))
        steps = self._op("QuantizeLinear", self.x, scale, zero, axis=axis)
        return self._op("DequantizeLinear", steps, scale, zero, axis=axis)

    def branch(self):
        return self.x.graph.if_(self.x.dim(0) > 1, self.unary, self._pick(self.unary, self.pad))

    def sequence(self):
        both = self._op("Identity", self._op("SequenceConstruct", self.x, self.x))
        return self._op("ConcatFromSequence", both, axis=self._axis())


STEPS = [step for name, step in vars(Steps).items() if not name.startswith("_")]
STEPS += [Steps.unary, Steps.binary] * 2


def random_model(seed, opset):
    """A model, and feeds of which some are empty."""
    generator = random.Random(seed)
    dtype = generator.choice(DTYPES)
    shape = [generator.choice([name, name, 2, 3, 4]) for name in "ABCD"[: generator.randint(1, 4)]]
    graph = gk.Graph(opset=opset)
    value = graph.input("x", dtype, shape)
    wanted = generator.randint(1, 3)
    for _ in range(20):
        with contextlib.suppress(gk.GraphError), graph.edit():
            result = generator.choice(STEPS)(Steps(value, generator))
            if isinstance(result, gk.Outlet) and result.shape:
                value = graph.output(result)
        if len(graph.outputs) == wanted:
            break
    feeds = []
    for sizes in ([2, 3, 4], [1, 2], [0, 2], [0, 1, 3]):
        fixed = [generator.choice(sizes) if isinstance(size, str) else size for size in shape]
        halves = np.random.default_rng(seed).integers(-9, 10, fixed)
        x = halves / 2 if graph.inputs[0].dtype.kind == "f" else halves
        feeds.append({"x": x.astype(graph.inputs[0].dtype)})
    return gk.Model(graph), feeds
