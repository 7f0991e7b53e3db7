"""LongRoPE in a GGUF file goes by the length of the sequence, as in transformers, whatever the context's size."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from random_models import write_model
from support.exactness import random_tokens
from support.publisher import CONTEXT, GGUF_SHAPE, SIZES, gguf_tensors, randomize, relative_error

LIMIT = 1e-3
ORIGINAL, TRAINED = 32, 512
TOKENS = random_tokens(45)
SHORT, LONG = np.linspace(1, 2, 8, dtype=np.float32), np.linspace(1.5, 30, 8, dtype=np.float32)


@pytest.fixture(scope="module")
def phi3(tmp_path_factory):
    rope = {"rope_type": "longrope", "rope_theta": 1e4, "short_factor": SHORT.tolist(), "long_factor": LONG.tolist()}
    lengths = {"max_position_embeddings": TRAINED, "original_max_position_embeddings": ORIGINAL}
    settings = SIZES | lengths | {"num_key_value_heads": 2, "head_dim": 16, "rms_norm_eps": 1e-6, "eos_token_id": 1}
    config = transformers.AutoConfig.for_model("phi3", **settings, rope_parameters=rope)
    model = transformers.AutoModelForCausalLM.from_config(config, attn_implementation="eager").eval()
    randomize(model)
    keys = {
        "context_length": TRAINED,
        "rope.scaling.original_context_length": ORIGINAL,
        "rope.scaling.attn_factor": float(model.model.rotary_emb.attention_scaling),
    }
    tensors = gguf_tensors(model, "phi3") | {"rope_factors_short.weight": SHORT, "rope_factors_long.weight": LONG}
    path = write_model(tmp_path_factory.mktemp("phi3") / "m.gguf", GGUF_SHAPE.but(keys, architecture="phi3"), tensors)
    # The logits of the last token, with the whole text computed anew.
    return SimpleNamespace(path=path, truth=lambda tokens: model(torch.tensor([tokens])).logits[0, -1:])


def run(library, phi3, *commands, **context):
    return library.script(("model", phi3.path), ("context", CONTEXT | context), *commands)[2:]


def assert_continues(phi3, logits, tokens):
    assert relative_error(logits, phi3.truth(tokens)) < LIMIT


@pytest.mark.parametrize("batch", [1, 7, 45])
def test_every_length_has_its_own_factors(ours, phi3, batch):
    ends = [*range(batch, len(TOKENS), batch), len(TOKENS)]
    steps = [(("decode", TOKENS[start:end]), "logits -1") for start, end in zip([0, *ends], ends, strict=False)]
    for end, logits in zip(ends, run(ours, phi3, *sum(steps, ()))[1::2], strict=True):
        assert_continues(phi3, logits, TOKENS[:end])


def test_upstream_differs_within_the_original_context(upstream, phi3):
    assert relative_error(run(upstream, phi3, ("decode", TOKENS[:20]), "logits -1")[-1], phi3.truth(TOKENS[:20])) > 0.01


@pytest.mark.parametrize("unified", [0, 1])
def test_sequences_that_share_a_start_may_differ_in_their_factors(ours, phi3, unified):
    rest = [f"{token}/1" for token in TOKENS[20:-1]] + [f"{TOKENS[-1]}/1!", "7/0!"]
    commands = ("decode", TOKENS[:20]), "seq_cp 0 1 -1 -1", ("decode", rest), "logits -2", "logits -1"
    back = "seq_rm 1 25 -1", "decode 9/1", "logits -1"
    *_, long, short, _, _, again = run(ours, phi3, *commands, *back, n_seq_max=2, kv_unified=unified)
    assert_continues(phi3, long, TOKENS)
    assert_continues(phi3, short, [*TOKENS[:20], 7])
    assert_continues(phi3, again, [*TOKENS[:25], 9])


@pytest.mark.parametrize("saved", [20, 40])
@pytest.mark.parametrize("saver", ["ours", "upstream"])
def test_a_saved_sequence_goes_on_with_the_right_factors(request, ours, phi3, tmp_path, saver, saved):
    path, tokens = tmp_path / "state", TOKENS[:saved]
    run(request.getfixturevalue(saver), phi3, ("decode", tokens), ("save_file", path, tokens))
    commands = ("decode", TOKENS[saved]), "logits -1", ("decode", TOKENS[saved + 1 :]), "logits -1"
    _, _, first, _, last = run(ours, phi3, ("load_file", path), *commands)
    assert_continues(phi3, first, TOKENS[: saved + 1])
    assert_continues(phi3, last, TOKENS)


def test_a_buffer_keeps_the_factors(ours, phi3):
    *_, state = run(ours, phi3, ("decode", TOKENS[:20]), "get_state 0 0")
    commands = (
        ("set_state", state.encode("latin-1"), 0),
        ("decode", TOKENS[20]),
        "logits -1",
        ("decode", TOKENS[21:]),
        "logits -1",
    )
    size, _, first, _, last = run(ours, phi3, *commands)
    assert size == len(state)
    assert_continues(phi3, first, TOKENS[:21])
    assert_continues(phi3, last, TOKENS)


@pytest.mark.parametrize("flash", [0, 1])
def test_upstream_reads_a_long_sequence_and_refuses_a_short_one(ours, upstream, phi3, tmp_path, flash):
    for saved in 20, 40:
        path, tokens = tmp_path / str(saved), TOKENS[:saved]
        run(ours, phi3, ("decode", tokens), ("save_seq_file", path, 0, tokens), flash_attn_type=flash)
        commands = ("load_seq_file", path, 0), ("decode", TOKENS[40]), "logits -1"
        (size, _), _, logits = run(upstream, phi3, *commands, flash_attn_type=flash)
        assert (size > 0) == (saved > ORIGINAL)
    assert_continues(phi3, logits, TOKENS[:41])
