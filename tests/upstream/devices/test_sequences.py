"""Sequences, edits and saved state on GPUs give what they give on the CPU."""

import random

import numpy as np
import pytest
from support.agreement import assert_agree, assert_close
from support.cases import FAMILIES, MEMORY_KINDS
from support.exactness import TRUTH_CONTEXT, Type

KINDS = MEMORY_KINDS | {"plain": FAMILIES["llama"].but(vocab_size=64)}
TEXT = [index * 7 % 64 for index in range(50)]
# A GPU may multiply floats as halves.
TOLERANCE = 0.02


def context(**params):
    return "context", {"n_ctx": 3072, "n_ubatch": 16, "n_seq_max": 3, "swa_full": 0} | params


def decode(tokens, sequence=0):
    return "decode", [f"{token}/{sequence}" for token in tokens]


@pytest.fixture
def both(offloaded, ours):
    return lambda *commands: (offloaded.script(*commands), ours.script(*commands))


@pytest.mark.parametrize(
    ("load", "params"),
    [({}, {"kv_unified": 0}), ({}, {"kv_unified": 1}), ({"n_gpu_layers": 3}, TRUTH_CONTEXT)],
    ids=["separate", "unified", "partly"],
)
@pytest.mark.parametrize("kind", KINDS)
def test_seeded_edits(both, model, kind, load, params):
    generator = random.Random(kind)
    commands = [("model", model(KINDS[kind], "F32"), load | {"use_extra_bufts": 1}), context(**params)]
    lengths = [0, 0, 0]
    for _ in range(16):
        one, other = generator.sample(range(3), 2)
        kept = generator.randrange(lengths[one] + 1)
        match generator.choice(["copy", "cut", "shift", None]):
            case "copy":
                commands += [("seq_rm", other, -1, -1), ("seq_cp", one, other, -1, -1)]
                lengths[other] = lengths[one]
            case "cut":
                commands += [("seq_rm", one, kept, -1)]
                lengths[one] = kept
            case "shift" if kind in ("plain", "mla") and not params.get("kv_unified"):
                commands += [("seq_rm", one, kept // 2, kept), ("seq_add", one, kept, -1, kept // 2 - kept)]
                lengths[one] -= kept - kept // 2
        counts = [generator.choice([1, 1, 1, 3, 40]) for _ in range(3)]
        tokens = [f"{generator.randrange(64)}/{sequence}!" for sequence in range(3) for _ in range(counts[sequence])]
        commands += [("decode", tokens), "logits 0", f"logits {counts[0]}", "logits -1", "seq_bounds"]
        lengths = [length + count for length, count in zip(lengths, counts, strict=True)]
    found, expected = both(*commands)
    for command, ours, theirs in zip(commands, found, expected, strict=True):
        if isinstance(theirs, np.ndarray):
            assert_close(ours, theirs, TOLERANCE)
        elif command == "seq_bounds":
            # How far back a sequence can go without a replay depends on the memory that it may keep.
            assert [last for _, last in ours] == [last for _, last in theirs]
        else:
            assert ours == theirs, command


@pytest.mark.parametrize("unified", [0, 1])
def test_many_long_sequences_generate_together(both, model, unified):
    """Each then has a slice of its own: a window of its stream, or a list of its cells."""
    prompts = [decode(TEXT * 6, sequence) for sequence in range(8)]
    steps = [
        ("decode", [f"{step + sequence}/{sequence}!" for sequence in range(8) if sequence != 5]) for step in range(3)
    ]
    start = [
        ("model", model(KINDS["plain"], "F32")),
        context(n_ctx=4096, n_ubatch=128, n_seq_max=8, kv_unified=unified),
    ]
    assert_agree(both, [*start, *prompts, *steps, *(f"logits {row}" for row in range(7))], TOLERANCE)


@pytest.mark.parametrize("kind", KINDS)
def test_state_passes_between_the_cpu_and_gpus(ours, offloaded, model, tmp_path, kind):
    start, path = [("model", model(KINDS[kind], "F32")), context()], tmp_path / "state"
    interleaved = ("decode", [f"{token}/{index % 2}" for index, token in enumerate(TEXT * 4)])
    onward = ["decode 7/0! 8/1!", "logits 0 1", "seq_rm 0 30 -1", "decode 9/0", "logits -1"]
    for saver, loader in [(ours, offloaded), (offloaded, ours)]:
        *_, state, _, first, _, _, second = saver.script(*start, interleaved, "get_state", *onward)
        answers = loader.script(*start, decode(TEXT, 2), ("set_state", state.encode("latin-1")), *onward)
        assert answers[3:5] == [len(state), 0]
        assert_close(answers[5], first, TOLERANCE)
        assert_close(answers[-1], second, TOLERANCE)

        *_, expected = saver.script(*start, decode(TEXT), ("save_seq_file", path, 0, TEXT), "decode 7", "logits -1")
        *_, found = loader.script(*start, ("load_seq_file", path, 2), "decode 7/2", "logits -1")
        assert_close(found, expected, TOLERANCE)


@pytest.mark.parametrize("load", [{"split_mode": 1}, {"split_mode": 3}], ids=["layers", "tensors"])
def test_a_quantized_cache_is_shifted_and_saved(both, offloaded, model, load):
    start = [("model", model(KINDS["plain"], "F32"), load), context(type_k=Type.Q8_0.value, type_v=Type.Q8_0.value)]
    edits = [decode(TEXT), "seq_cp 0 1 -1 -1", "seq_rm 0 4 24", "seq_add 0 24 -1 -20"]
    assert_agree(both, [*start, *edits, "decode 2/0! 3/1!", "logits 0", "logits 1"], 0.05)
    state = offloaded.script(*start, *edits, "get_state")[-1]
    assert offloaded.script(*start, ("set_state", state.encode("latin-1")), "get_state")[-1] == state


def test_a_window_cache_grows_when_copies_keep_more_windows_than_there_are_sequences(both, model):
    commands = [("model", model(KINDS["swa"], "F32")), context(n_ctx=8192, n_seq_max=1, kv_unified=1, n_ubatch=64)]
    for copy in range(1, 25):
        commands += [decode(TEXT * 3), ("seq_cp", 0, copy, -1, -1)]
    assert_agree(both, [*commands, "seq_rm 0 -1 -1", "seq_cp 1 0 -1 -1", "decode 5", "logits -1"], TOLERANCE)


@pytest.mark.parametrize("load", [{"n_gpu_layers": -1}, {"override": "CPU:ffn"}], ids=["pipelined", "with the host"])
@pytest.mark.parametrize("kind", ["plain", "delta net"])
def test_an_aborted_batch_keeps_the_ubatches_that_were_under_way(ours, offloaded, model, kind, load):
    start = [("model", model(KINDS[kind], "F32"), load), context()]
    *_, status, bounds, _, found = offloaded.script(
        *start, "abort_after 2", decode(TEXT), "seq_bounds", decode(TEXT[32:]), "logits -1"
    )
    assert (status, bounds[0][1]) == (2, 31)
    assert_close(found, ours.script(*start, decode(TEXT), "logits -1")[-1], TOLERANCE)
