"""Arithmetic on dimensions, against plain integers."""

import operator
import random
from fractions import Fraction

import pytest

from graphkit.types import dims

NAMES = ("A", "B", "S")
OPERATIONS = [
    (dims.add, operator.add),
    (dims.add, operator.add),
    (dims.subtract, operator.sub),
    (dims.multiply, operator.mul),
    (dims.floor_divide, operator.floordiv),
    (dims.ceil_divide, lambda a, b: -(-a // b)),
    (dims.truncated_divide, lambda a, b: int(Fraction(a, b))),
    (dims.remainder, operator.mod),
    (dims.minimum, min),
    (dims.maximum, max),
]


def random_dim(rng, depth):
    """A dimension, and a function that computes it from sizes with Python's own integers."""
    if depth == 0 or rng.random() < 0.15:
        leaf = rng.choice([*NAMES, *NAMES, -3, -1, 0, 1, 2, 2, 3, 4, 7])
        return leaf, lambda sizes: sizes.get(leaf, leaf)
    symbolic, plain = rng.choice(OPERATIONS)
    (a, first), (b, second) = random_dim(rng, depth - 1), random_dim(rng, rng.randrange(depth))
    return symbolic(a, b), lambda sizes: plain(first(sizes), second(sizes))


def samples(rng, *functions):
    """Sizes at which nothing divides by 0, each followed by the functions' values."""
    for _ in range(16):
        sizes = {name: rng.choice([0, 0, 1, 1, 2, 3, 4, 5, 8, 13, 100]) for name in NAMES}
        try:
            yield sizes, *[function(sizes) for function in functions]
        except ZeroDivisionError:
            continue


@pytest.mark.parametrize("seed", range(2))
def test_expressions_agree_with_integers(seed):
    rng, stated = random.Random(seed), 0
    for _ in range(250):
        dim, function = random_dim(rng, 4)
        if dim is None:
            continue
        stated += 1
        low, high = dims.bounds(dim)
        for sizes, value in samples(rng, function):
            assert dims.evaluate(dim, sizes) == eval(str(dim), dict(sizes)) == value, (dim, sizes)
            assert low <= value <= high, (dim, sizes)
            assert dims.substitute(dim, sizes) == value, (dim, sizes)
            assert dims.evaluate(dims.substitute(dim, {"A": sizes["A"]}), sizes) == value
    assert stated > 200


@pytest.mark.parametrize("seed", range(2))
def test_proofs_hold_for_integers(seed):
    rng, proved = random.Random(seed), 0
    for _ in range(250):
        (a, first), (b, second), (c, third) = (random_dim(rng, 2) for _ in range(3))
        for sizes, x, y, z in samples(rng, first, second, third):
            proved += dims.at_most(a, b)
            assert x <= y or not dims.at_most(a, b), (a, b, sizes)
            assert x <= y or z < 0 or not dims.at_most(a, b, given=[c]), (a, b, c, sizes)
            assert x == y or not dims.equal(a, b), (a, b, sizes)
            assert x != y or not dims.unequal(a, b), (a, b, sizes)
            if (quotient := dims.exact_divide(a, b)) is not None:
                assert dims.evaluate(quotient, sizes) * y == x, (a, b, sizes)
            if min(x, y) >= 0 and (x == y or 1 in (x, y)) and dims.broadcast(a, b) is not None:
                wanted = y if x == 1 else x
                assert dims.evaluate(dims.broadcast(a, b), sizes) == wanted, (a, b, sizes)
    assert proved > 200


@pytest.mark.parametrize(
    ("text", "spelled"),
    [
        ("seq+past", "past + seq"),
        ("s0*2", "2*s0"),
        ("N-1", "N - 1"),
        ("(A + B)*(A - B)", "A*A - B*B"),
        ("s0**2", "s0*s0"),
        ("Min(s41, 512)", "min(512, s41)"),
        ("floor(H/2 - 1/2) + 1", "(H + 1) // 2"),
        ("ceiling(H/2)", "(H + 1) // 2"),
        ("(((H - 1)//2 + 1) - 1)//2 + 1", "(H + 3) // 4"),
        ("(6*N*S) // (4*N)", "S + S // 2"),
        ("Mod(H, 7)", "H % 7"),
        ("H + (7 - H % 7) % 7", "7*((H + 6) // 7)"),
        ("S - max(0, S - 1)", "min(1, S)"),
        ("S - min(S, 1)", "max(0, S - 1)"),
        ("max(1, S) - 1", "max(0, S - 1)"),
        ("max(0, max(0, H - 2) // 2 - 2)", "max(0, H // 2 - 3)"),
        ("min(1, S) + max(0, S - 1) + P", "P + S"),
        ("min(P + S, P, min(P + 1, Q))", "min(P, Q)"),
        ("max(S // 2, S) + 1", "S + 1"),
    ],
)
def test_one_spelling(text, spelled):
    assert dims.canonical(text) == dims.canonical(spelled) == spelled


@pytest.mark.parametrize(
    "text",
    [
        *["batch size", "batch-size", "dim-0", "input/dim", "x:0", "it's", "a\\", "3", "(N)", "+"],
        "past.0.length",
        "x²",
        *["unk__12", "unknown size", "'a b'", "N // 0", "N - N", "f(N)", "min", "__import__('os')"],
        "9**9**9**9",
        "(" * 5000 + "N" + ")" * 5000,
        "-" * 900 + "N",
        "(a+b+c+d+e+f+g+h)**16",
        "*".join(f"(a{i}+b{i})" for i in range(30)),
        "N + " + "9" * 900,
    ],
    ids=lambda text: text[:20],
)
def test_other_text_is_one_name(text):
    assert dims.canonical(text) == text
    assert dims.is_name(text)
    if len(text) < 500 and text.count("(") < 10:
        doubled = dims.add(text, text)
        assert dims.names(doubled) == (text,)
        assert dims.evaluate(doubled, {text: 4}) == 8
        assert dims.floor_divide(doubled, 2) == text


@pytest.mark.parametrize("text", ["None", "unk", "-1", "?", "", "Dynamic", "2*None"])
def test_placeholders_are_not_names(text):
    assert dims.canonical(text) is None
    assert dims.names(text) == ()
    assert dims.subtract(text, text) is None
    assert not dims.equal(text, text)


def test_a_result_that_is_too_large_is_unknown():
    dim = "N"
    for index in range(100):
        dim = dims.floor_divide(dims.multiply(dim, 2), f"M{index}")
    assert dim is None


def test_substitution_is_simultaneous():
    assert dims.substitute("A + 2*B", {"A": "B", "B": "A"}) == "2*A + B"
    assert dims.substitute("P + S", {"S": "T - P"}) == "T"
    assert dims.substitute("P + S", {"S": None}) is None
    assert dims.evaluate("P + S", {"P": 1}) is None


def test_solving():
    assert dims.solve("P + 2*S", 11, {"P": 3}) == {"S": 4}
    assert dims.solve("P + 2*S", 12, {"P": 3}) == {}
    assert dims.solve("P + S", 12, {}) == {}
    assert dims.solve("S // 2", 3, {}) == {}


def test_sizes_that_exist_bound_their_names():
    area = dims.multiply("H - 2", "W - 2")
    assert not dims.at_most(0, area)
    assert dims.at_most(0, area, given=["H - 2", "W - 2"])


def test_broadcasting():
    assert dims.broadcast("min(512, S)", "S") == "S"
    both = dims.broadcast("A", "B")
    assert both == dims.broadcast("B", "A") == dims.broadcast(both, "A")
    assert dims.broadcast(both, "C") == dims.broadcast("A", dims.broadcast("C", "B"))
    masked = dims.broadcast("P + S", "T")
    assert dims.broadcast(masked, "T") == dims.broadcast("P + S", masked) == masked
