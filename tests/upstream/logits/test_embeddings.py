"""Pooled embeddings and rank scores of real models agree with upstream's."""

import numpy as np
import pytest

POOLING = {"model's own": -1, "mean": 1, "cls": 2, "last": 3}
NONE, RANK = 0, 4

# In BERT's vocabulary.
CLS, SEP = 101, 102
CAT = [1996, 4937, 2938, 2006, 1996, 13523, 1012]  # the cat sat on the mat.
KITTEN = [1037, 18401, 3658, 2006, 1037, 20452, 1012]  # a kitten lies on a rug.
MARKETS = [4518, 6089, 3062, 9249, 2651]  # stock markets fell sharply today


def batch(texts):
    return "decode", [f"{token}/{sequence}" for sequence, text in enumerate(texts) for token in [CLS, *text, SEP]]


def context(pooling):
    # With mean pooling, upstream aborts unless n_seq_max divides n_ubatch.
    return "context", {"embeddings": 1, "pooling_type": pooling, "n_seq_max": 4}


def assert_close(found, expected, tolerance=0.01):
    errors = np.linalg.norm(np.subtract(found, expected), axis=1) / np.linalg.norm(expected, axis=1)
    assert errors.max() <= tolerance, errors


def test_each_token(both, real_model):
    model = "model", real_model("minilm-f16.gguf")
    ours, theirs = both(model, context(NONE), batch([CAT, MARKETS]), "pooled 0", ("embeddings", range(16)))
    assert ours[:-1] == theirs[:-1] == [1, 1, 0, None]
    assert_close(ours[-1], theirs[-1])


@pytest.mark.parametrize("pooling", POOLING)
@pytest.mark.parametrize("name", ["minilm-f16.gguf", "smollm2-f16.gguf"])
def test_pooling(both, real_model, name, pooling):
    is_decoder = name.startswith("smollm2")
    ours, theirs = both(
        ("model", real_model(name)), context(POOLING[pooling]), batch([CAT, KITTEN, MARKETS]), "pooled 0 1 2"
    )
    assert ours[:-1] == theirs[:-1] == [1, 1, 0]
    if is_decoder and pooling == "model's own":
        assert ours[-1] == theirs[-1] == [None] * 3
    else:
        assert_close(ours[-1], theirs[-1])


def test_like_sentences_lie_close(ours, real_model):
    *_, rows = ours.script(
        ("model", real_model("minilm-f16.gguf")), context(-1), batch([CAT, KITTEN, MARKETS]), "pooled 0 1 2"
    )
    cat, kitten, markets = (row / np.linalg.norm(row) for row in rows)
    assert cat @ kitten > cat @ markets + 0.3


def test_classifying(both, real_model):
    """Single texts, since upstream has no token types. test_sentence_transformers.py has pairs."""
    ours, theirs = both(
        ("model", real_model("reranker-f16.gguf")), context(RANK), batch([CAT, KITTEN, MARKETS]), "pooled 0 1 2"
    )
    assert ours[:-1] == theirs[:-1] == [1, 1, 0]
    assert np.abs(np.subtract(ours[-1], theirs[-1])).max() < 0.02 * np.ptp(theirs[-1])
