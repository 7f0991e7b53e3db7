"""The harness itself: the other comparisons are only as good as its reading and printing."""

import pytest
from support import UPSTREAM_SOURCE

VOCABULARY = UPSTREAM_SOURCE / "models/ggml-vocab-llama-spm.gguf"


def test_each_library_answers_for_itself(both):
    assert both("last_error") == ([""], [None])


def test_arguments_arrive_unchanged(upstream, tmp_path):
    awkward = tmp_path / "a b%20\né.gguf"
    awkward.symlink_to(VOCABULARY)
    assert upstream.script(("model", awkward, {"vocab_only": True}), ("model", "")) == [1, 0]


@pytest.mark.parametrize("line", ["nonsense", "library 1", "model x n_ctx=1", "model x vocab_only"])
def test_a_mistake_in_a_script_fails_the_test(upstream, line):
    with pytest.raises(AssertionError, match="harness: line 2"):
        upstream.script(line)
