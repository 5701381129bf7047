import numpy as np
import pytest

from tests.ops.oracle import check

POOL = [1, 2, 0, 1, 2, 2, 2, 0, 1, 3, 1, 2, 0, 2, 2, 2]
TOKENS = np.random.default_rng(0).integers(4, size=(6, 12))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
@pytest.mark.parametrize("lengths", [(1, 1), (1, 3), (2, 2), (3, 3)])
@pytest.mark.parametrize("skips", [0, 2])
@pytest.mark.parametrize("weights", [{}, {"weights": np.linspace(0.5, 2, 8).tolist()}])
def test_n_grams_are_counted(mode, lengths, skips, weights):
    attributes = {
        "mode": mode,
        "min_gram_length": lengths[0],
        "max_gram_length": lengths[1],
        "max_skip_count": skips,
        "ngram_counts": [0, 2, 10],
        "ngram_indexes": [7, 0, 3, 2, 1, 5, 4, 6],
        **weights,
    }
    (counts,) = check("TfIdfVectorizer", 9, TOKENS, pool_int64s=POOL, **attributes)
    assert counts.any()
    words = TOKENS.astype(str).astype(object)
    for x in (words, words[0], words[:, :1], words[:, :0]):
        check("TfIdfVectorizer", 9, x, pool_strings=list(map(str, POOL)), **attributes)
