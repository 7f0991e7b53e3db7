"""Saved state passes both ways between upstream and us."""

import itertools

import pytest
from random_models import Shape, random_tensors, write_model
from support.agreement import assert_close
from support.exactness import Type

SHAPE = Shape(width=64, feed_forward=64, heads=4, kv_heads=2, head_size=128, vocab_size=64)
TOKENS = [3, 1, 4, 1, 5]
# Sequences 0 and 2 begin alike, and the cells of all lie mixed.
FILL = [
    ("decode", range(20)),
    "seq_cp 0 2 -1 -1",
    "seq_rm 2 11 -1",
    ("decode", [f"{index}/{index % 3}" for index in range(40)]),
]
CONTINUE = ["decode 7/0! 8/1! 9/2!", "logits 0 1 2", "seq_bounds"]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return "model", write_model(tmp_path_factory.mktemp("state") / "model.gguf", SHAPE, random_tensors(SHAPE))


@pytest.fixture(params=["to upstream", "from upstream"])
def ends(request, ours, upstream):
    """The library that saves and the one that loads."""
    return (ours, upstream) if request.param == "to upstream" else (upstream, ours)


def context(unified=1, flash=1, cache="F16"):
    types = {"type_k": Type[cache].value, "type_v": Type[cache].value}
    return "context", {"n_seq_max": 3, "kv_unified": unified, "flash_attn_type": flash} | types


@pytest.mark.parametrize("unified, flash", list(itertools.product([0, 1], [-1, 0, 1])))
def test_files(ends, model, tmp_path, unified, flash):
    saver, loader = ends
    start, whole, single = [model, context(unified, flash)], tmp_path / "whole", tmp_path / "single"
    *_, saved, size, _, logits, bounds = saver.script(
        *start, *FILL, ("save_file", whole, TOKENS), ("save_seq_file", single, 2, TOKENS), *CONTINUE
    )
    assert (saved, size) == (1, single.stat().st_size)

    *_, tokens, status, found, found_bounds = loader.script(*start, "decode 1 2", ("load_file", whole), *CONTINUE)
    assert (tokens, status, found_bounds) == (TOKENS, 0, bounds)
    assert_close(found, logits)

    *_, loaded, status, found = loader.script(*start, ("load_seq_file", single, 1), "decode 9/1", "logits -1")
    assert (loaded, status) == ([size, TOKENS], 0)
    assert_close(found, logits[2])


@pytest.mark.parametrize("unified, flash", list(itertools.product([0, 1], [0, 1])))
def test_buffers_come_back_byte_for_byte(both, upstream, model, unified, flash):
    start = [model, context(unified, flash)]
    *_, whole, single = upstream.script(
        *start, ("decode", [f"{token}/1" for token in TOKENS]), "get_state", "get_state 1 0"
    )
    restore = [("set_state", whole.encode("latin-1")), "get_state", ("set_state", single.encode("latin-1"), 2)]
    ours, theirs = both(*start, *restore, "get_state 2 0", "get_state 0 0", "get_state 2 1", "get_state -1 0")
    assert ours == theirs
    assert ours[2:5] == [len(whole), whole, len(single)]


@pytest.mark.parametrize("cache", ["F32", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"])
def test_other_cache_types(ends, model, tmp_path, cache):
    saver, loader = ends
    start, path = [model, context(cache=cache)], tmp_path / "whole"
    *_, logits, _ = saver.script(*start, *FILL, ("save_file", path, TOKENS), *CONTINUE)
    *_, tokens, _, found, _ = loader.script(*start, ("load_file", path), *CONTINUE)
    assert tokens == TOKENS
    assert_close(found, logits, 0.05)
    assert loader.script(model, context(), ("load_file", path), "seq_bounds")[2:] == [None, [[-1, -1]] * 3]


def test_a_cache_that_upstream_did_not_rotate_is_refused(ours, upstream, model, tmp_path):
    start, path = [model, context(cache="Q8_0")], tmp_path / "whole"
    assert upstream.script(*start, *FILL, ("save_file", path, TOKENS), env={"LLAMA_ATTN_ROT_DISABLE": 1})[-1] == 1
    *_, tokens, cause = ours.script(*start, ("load_file", path), "last_error")
    assert tokens is None
    assert "key rotation is 0 there and 128 here" in cause


def test_what_upstream_saves_over_our_files_is_not_taken_for_damage(ours, upstream, model, tmp_path):
    start, whole, single = [model, context()], tmp_path / "whole", tmp_path / "single"
    for library in (ours, upstream):
        library.script(*start, *FILL, ("save_file", whole, TOKENS), ("save_seq_file", single, 2, TOKENS))
    *_, tokens, loaded = ours.script(*start, ("load_file", whole), ("load_seq_file", single, 1))
    assert (tokens, loaded) == (TOKENS, [single.stat().st_size, TOKENS])
