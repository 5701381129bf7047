import pytest

import graphkit as gk
from tests.ops.ml.estimators import check, run, strings

TEXT = strings(
    "A red fish, two  hens.", "", "né à Zürich; 12 ab-cd", " x ", "abcabc aab", "日本 語"
)
NODE = {"domain": "com.microsoft", "version": 1, "pad_value": "#"}


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("shortest", [1, 2])
@pytest.mark.parametrize(
    "rule",
    [
        {"separators": [" "]},
        {"separators": [" ", r"\.", "[,;]", "b|bc"]},
        {"tokenexp": "[a-zA-Z0-9_]+"},
        {"tokenexp": r"\b\w\w+\b"},
        {"tokenexp": "a|ab|abc"},
        {"tokenexp": r"[^ ]+?"},
        {"tokenexp": r"^\S+"},
        {"tokenexp": r"\b[a-z]"},
    ],
    ids=str,
)
def test_tokens(rule, shortest, mark):
    check("Tokenizer", TEXT, mark=mark, mincharnum=shortest, **rule, **NODE)


@pytest.mark.parametrize("mark", [0, 1])
@pytest.mark.parametrize("rule", [{"separators": [""]}, {"tokenexp": "."}, {"separators": [" "]}])
@pytest.mark.parametrize("x", [TEXT.reshape(3, 2), strings("", "")])
def test_characters_matrices_and_empty_text(rule, mark, x):
    check("Tokenizer", x, mark=mark, mincharnum=1, **rule, **NODE)


def test_a_pattern_that_python_reads_otherwise_is_refused():
    with pytest.raises(gk.RunError, match="POSIX class"):
        run("Tokenizer", TEXT, mark=0, mincharnum=1, tokenexp="[[:alpha:]]+", **NODE)
