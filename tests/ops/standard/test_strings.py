import numpy as np
import pytest

from tests.ops.oracle import assert_same, check, run_kernel


def words(texts):
    return np.array(texts, object)


def test_concat_broadcasts():
    check("StringConcat", 20, words([["a"], ["é"]]), words(["", "b"]))
    check("StringConcat", 20, words("a"), words("b"))


@pytest.mark.parametrize("attrs", [{}, {"delimiter": ","}, {"delimiter": ", ", "maxsplit": 1}])
@pytest.mark.parametrize("texts", [[["a, b,,c", ""], ["  d  e ", ","]], "a b,c", [""]])
def test_split(texts, attrs):
    check("StringSplit", 20, words(texts), outputs=2, **attrs)


@pytest.mark.parametrize("pattern", [r"\w+", r"(?i)CAFÉ|\d*", r"[^a]?.", ""])
def test_regex_follows_re2(pattern):
    check("RegexFullMatch", 20, words(["cafe", "café", "", "12", "a\n"]), pattern=pattern)


@pytest.mark.parametrize(("pattern", "message"), [("(", "cannot read"), ("[[:alpha:]]", "POSIX")])
def test_an_unusable_pattern_is_refused(pattern, message):
    with pytest.raises(ValueError, match=message):
        run_kernel("RegexFullMatch", 20, words(["a"]), pattern=pattern)


def test_normalizer():
    attrs = {"stopwords": ["ÉTÉ"], "case_change_action": "UPPER"}
    assert_same(
        run_kernel("StringNormalizer", 10, words([["été", "où"]]), **attrs), [words([["OÙ"]])]
    )
    assert_same(run_kernel("StringNormalizer", 10, words(["Été"]), **attrs), [words([""])])
    with pytest.raises(ValueError, match=r"shape \[C\] or \[1, C\]"):
        run_kernel("StringNormalizer", 10, words([["a"], ["b"]]))
