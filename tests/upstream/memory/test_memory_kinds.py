"""SWA, recurrent states, MLA and M-RoPE: their memory and saved state, beside upstream's."""

import random

import numpy as np
import pytest
from random_models import random_tensors, write_model
from random_models.published import PUBLISHED
from support.agreement import assert_agree, assert_close
from support.cases import MEMORY_KINDS
from support.exactness import TRUTH_CONTEXT, Type

TEXT = [index * 7 % 64 for index in range(50)]
CONTINUE = ["decode 7/0! 8/1!", "logits 0 1"]
PARTIAL = 1


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("kinds")

    def command(kind):
        path, shape = folder / f"{kind}.gguf", MEMORY_KINDS[kind]
        if not path.exists():
            write_model(
                path, shape, {name: values.astype(np.float32) for name, values in random_tensors(shape).items()}
            )
        return "model", path

    return command


@pytest.fixture(params=["to upstream", "from upstream"])
def ends(request, ours, upstream):
    """The library that saves and the one that loads."""
    return (ours, upstream) if request.param == "to upstream" else (upstream, ours)


def context(**params):
    return "context", {
        "n_ctx": 2048,
        "n_ubatch": 16,
        "n_seq_max": 2,
        "swa_full": 0,
        "n_threads": 1,
        "n_threads_batch": 1,
    } | params


def readable_by_upstream(kind, state):
    """A model without a KV cache has its tokens' positions in the appendix of every buffer."""
    return state.partition("llama-rs")[0] if kind == "mamba2" else state


def decode(tokens, sequence=0):
    return "decode", [f"{token}/{sequence}" for token in tokens]


@pytest.mark.parametrize("unified, flash", [(0, 0), (1, 1)])
@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_files(ends, models, tmp_path, kind, unified, flash):
    saver, loader = ends
    start, whole, single = (
        [models(kind), context(kv_unified=unified, flash_attn_type=flash)],
        tmp_path / "a",
        tmp_path / "b",
    )
    # Upstream refuses a whole file with an appendix, which these need unless the file names their tokens.
    others = [] if kind in ("convolution", "mamba2 hybrid") else [decode(TEXT[:3], 1)]
    *_, saved, size, _, logits = saver.script(
        *start, decode(TEXT), *others, ("save_file", whole, TEXT), ("save_seq_file", single, 0, TEXT), *CONTINUE
    )
    assert (saved, size) == (1, single.stat().st_size)
    *_, tokens, status, found, loaded, _, found_alone = loader.script(
        *start, "decode 1 2", ("load_file", whole), *CONTINUE, ("load_seq_file", single, 1), "decode 7/1", "logits -1"
    )
    assert (tokens, status, loaded) == (TEXT, 0, [size, TEXT])
    assert_close(found, logits)
    assert_close(found_alone, logits[0])


@pytest.mark.parametrize("kind", ["swa", "delta net", "mamba2 hybrid", "mla"])
def test_quantized_caches(ends, models, tmp_path, kind):
    saver, loader = ends
    start, path = [models(kind), context(type_k=Type.Q8_0.value, type_v=Type.Q8_0.value)], tmp_path / "whole"
    *_, logits = saver.script(*start, decode(TEXT), ("save_file", path, TEXT), *CONTINUE)
    *_, tokens, _, found = loader.script(*start, ("load_file", path), *CONTINUE)
    assert tokens == TEXT
    assert_close(found, logits, 0.05)


@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_buffers_come_back_byte_for_byte(ours, upstream, models, kind):
    start, states = [models(kind), context()], ["get_state", "get_state 1 0", f"get_state 1 {PARTIAL}", "get_state 0 0"]
    expected = upstream.script(*start, decode(TEXT[:24], 1), *states)[3:]
    size, *found = ours.script(*start, ("set_state", expected[0].encode("latin-1")), *states)[2:]
    assert [size, *(readable_by_upstream(kind, state) for state in found)] == [len(expected[0]), *expected]


def test_upstream_stops_before_an_appendix(ours, upstream, models, tmp_path):
    start, whole, single = [models("convolution"), context()], tmp_path / "whole", tmp_path / "single"
    files = [("save_file", whole), ("save_seq_file", single, 0)]
    *_, size, buffer, _, expected = ours.script(*start, decode(TEXT), *files, "get_state 0 0", *CONTINUE)
    loads = [("load_file", whole), ("load_seq_file", single, 0), ("set_state", buffer.encode("latin-1"), 0)]
    *_, tokens, (from_file, _), from_buffer, _, found = upstream.script(*start, *loads, *CONTINUE)
    assert tokens is None
    assert 0 < from_file < size
    assert 0 < from_buffer < len(buffer)
    assert_close(found, expected)


def test_a_picture_keeps_its_rows_and_columns(ends, models, tmp_path):
    saver, loader = ends
    start, path = [models("m-rope"), context()], tmp_path / "whole"
    rows = np.random.default_rng(0).standard_normal((2, 6 * MEMORY_KINDS["m-rope"].width)).round(2)
    # The second picture lies over the first, and each of its rows sees a part of that.
    more = [("decode_picture", 2, 2, rows[1]), "logits 0 3"]
    *_, logits = saver.script(*start, "decode 1 2", ("decode_picture", 2, 3, rows[0]), ("save_file", path), *more)
    assert_close(loader.script(*start, ("load_file", path), *more)[-1], logits)


@pytest.mark.parametrize("kind", ["swa", "delta net", "convolution", "mamba2", "mamba2 hybrid"])
def test_a_sequence_from_upstream_can_go_back(ours, upstream, models, tmp_path, kind):
    start, path = [models(kind), context()], tmp_path / "single"
    *_, expected = upstream.script(
        *start, decode(TEXT), ("save_seq_file", path, 0, TEXT), decode([*TEXT[:20], 9], 1), "logits -1"
    )
    *_, removed, status, found = ours.script(
        *start, ("load_seq_file", path, 1), "seq_rm 1 20 -1", "decode 9/1", "logits -1"
    )
    assert (removed, status) == (1, 0)
    assert_close(found, expected)


@pytest.mark.parametrize("kind", ["swa", "delta net", "convolution", "mamba2", "mamba2 hybrid"])
def test_checkpoints(ends, models, kind):
    saver, loader = ends
    start = [models(kind), context()]
    *_, checkpoint, _, expected = saver.script(*start, decode(TEXT), f"get_state 0 {PARTIAL}", "decode 7", "logits -1")
    restore = [("set_state", checkpoint.encode("latin-1"), 0, PARTIAL), "seq_bounds", "seq_rm 0 50 -1"]
    *_, size, bounds, removed, status, found = loader.script(
        *start, decode(TEXT * 8), *restore, "decode 7", "logits -1"
    )
    assert (size, bounds[0][1], removed, status) == (len(readable_by_upstream(kind, checkpoint)), 49, 1, 0)
    assert_close(found, expected)


@pytest.mark.parametrize("unified", [0, 1])
@pytest.mark.parametrize("kind", MEMORY_KINDS)
def test_interleaved_and_copied_sequences(both, models, kind, unified):
    generator = random.Random(0)
    commands = [models(kind), context(n_seq_max=3, kv_unified=unified, **TRUTH_CONTEXT)]
    for source, target in [(0, 1), (2, 0), (1, 2)]:
        tokens = [f"{generator.randrange(64)}/{generator.randrange(3)}!" for _ in range(40)]
        commands += [("decode", tokens), "logits 0", "logits 17", "logits -1"]
        commands += [("seq_rm", target, -1, -1), ("seq_cp", source, target, -1, -1)]
    assert assert_agree(both, commands)[2::6] == [0, 0, 0]


@pytest.mark.parametrize("kind", ["swa", "shared swa", "convolution", "mla"])
def test_context_shift(both, models, kind):
    shift = ["seq_rm 0 4 44", "seq_add 0 44 -1 -40", "decode 2", "logits -1", decode(TEXT[:39]), "logits -1"]
    # One ubatch: after a second shift of a window, upstream's results depend on the split.
    assert_agree(both, [models(kind), context(swa_full=1, n_ubatch=512, **TRUTH_CONTEXT), decode(TEXT), *shift, *shift])


def test_which_windows_can_shift(both, models):
    sizes = [(n_ctx, full, unified) for n_ctx in (256, 512, 1024) for full in (0, 1) for unified in (0, 1)]
    contexts = [context(n_ctx=n_ctx, swa_full=full, kv_unified=unified, n_ubatch=230) for n_ctx, full, unified in sizes]
    answers = assert_agree(both, [models("swa"), *(step for made in contexts for step in (made, "context_sizes"))])
    assert {answer[7] for answer in answers[2::2]} == {0, 1}


def test_a_window_takes_memory_for_its_own_tokens_only(ours, tmp_path):
    shape = PUBLISHED["gemma3-1b"].but(layers=5, heads=4, kv_heads=4, width=32, feed_forward=32, vocab_size=64)
    cell = shape.layers * shape.kv_heads * shape.head_size * 2 * 2
    model = ("model", write_model(tmp_path / "wide.gguf", shape, random_tensors(shape)))
    for swa_full, least, most in [(0, 0, 300), (1, 900, 1300)]:
        *_, before, status, after = ours.script(
            model, context(n_ctx=4096, swa_full=swa_full), decode(TEXT), "resident", decode(TEXT * 20), "resident"
        )
        assert status == 0
        assert least * cell <= after - before < most * cell


def test_recurrent_states_follow_use_and_are_bounded(ours, tmp_path):
    wide = {"ssm.time_step_rank": 16, "ssm.inner_size": 16 * 128}
    shape = MEMORY_KINDS["delta net"].but(wide)
    state = 4 * 16 * 128 * 128 * 4
    answers = ours.script(
        ("model", write_model(tmp_path / "wide.gguf", shape, random_tensors(shape))),
        "resident",
        context(n_seq_max=64, kv_unified=1),
        "resident",
        decode(TEXT[:16]),
        "resident",
        *(f"seq_cp 0 {copy} -1 -1" for copy in range(1, 64)),
        "resident",
        decode(TEXT * 20),
        "resident",
        "memory_clear 0",
        "resident",
    )
    loaded, created, begun, copied, filled, cleared = answers[1:6:2] + answers[-5::2]
    assert created - loaded < state / 2
    assert state <= begun - created < 3.5 * state
    assert copied - begun < state / 2
    assert filled - copied < (96 << 20) + 3 * state
    assert cleared - created < 1.5 * state
