"""How fast products of one row get through their weights, beside a plain read of as many bytes.

Such a product waits on memory, so the read is about the most that it can reach. Higher is better.
"""

import os
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import graphkit as gk
from benchmarks.report import Row
from benchmarks.timing import compare

SIDE = 2048
BLOCK = 32
BYTES = 1 << 28
"""Far more than the caches hold."""
FORMS = {"float32": 32, "float16": 16, "8-bit": 8, "4-bit": 4, "4-bit, accuracy level 4": 4}


def chain(form: str) -> tuple[gk.Model, int]:
    """Square products one after another, and the bytes of their weights and scales."""
    rng, bits, size = np.random.default_rng(0), FORMS[form], 0
    graph = gk.Graph(opset={"": 21, "com.microsoft": 1})
    x = graph.input("x", "float32", (1, SIDE))
    if bits >= 16:
        stored = [(rng.standard_normal((SIDE, SIDE)) / SIDE**0.5).astype(form)]
    else:
        levels = rng.integers(0, 256, (SIDE, SIDE // BLOCK, BLOCK * bits // 8), np.uint8)
        spread = 2**bits * (SIDE / 12) ** 0.5
        stored = [levels, (rng.choice([-1, 1], levels.shape[:2]) / spread).astype(np.float32)]
    while size < BYTES:
        weights = [graph.constant(each) for each in stored]
        if bits >= 16:
            x = x @ weights[0].cast("float32")
        else:
            x = graph.op(
                "MatMulNBits", x, *weights, K=SIDE, N=SIDE, bits=bits, block_size=BLOCK,
                accuracy_level=4 if "level" in form else 0, domain="com.microsoft",
            )  # fmt: skip
        size += sum(each.nbytes for each in stored)
    graph.output(x, "y")
    return gk.Model(graph), size


def measure() -> Iterator[Row]:
    cores = os.cpu_count() or 1
    shares = np.array_split(np.ones(BYTES // 4, np.int32), cores)
    feeds = [np.ones((1, SIDE), np.float32)]
    for form in FORMS:
        model, size = chain(form)
        session = gk.Session(model, providers=["opencl"])
        with ThreadPoolExecutor(cores) as threads:
            rivals = {
                "product": lambda session=session: session.run(feeds),
                "read": lambda threads=threads: list(threads.map(np.max, shares)),
            }
            seconds = compare(rivals, blocks=3, block_seconds=0.15)
        ours, theirs = size / seconds["product"] / 1e9, BYTES / seconds["read"] / 1e9
        yield Row(f"one row by {form} weights", ours, "a plain read", theirs, unit="GB/s")


JOBS = {"bandwidth": measure}
