"""Context sizes, batches and memory operations agree with upstream's."""

import itertools
import random

import numpy as np
import pytest
from random_models import Shape, random_tensors, write_model
from support.agreement import assert_agree
from support.exactness import TRUTH_CONTEXT, Type

SHAPE = Shape(width=64, feed_forward=64, heads=2, kv_heads=1, head_size=64, vocab_size=64, context=1000)
SEQUENCES = 3


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    tensors = {name: values.astype(np.float32) for name, values in random_tensors(SHAPE).items()}
    return "model", write_model(tmp_path_factory.mktemp("memory") / "model.gguf", SHAPE, tensors)


def test_sizes(both, model):
    fields = {
        "n_ctx": [0, 1, 700, 1025],
        "n_seq_max": [0, 3, 23],
        "kv_unified": [0, 1],
        "n_batch": [64, 2048],
        "n_ubatch": [0, 100],
        "attention_type": [-1, 1],
    }
    grid = [dict(zip(fields, values, strict=True)) for values in itertools.product(*fields.values())]
    # Upstream aborts when a batch cannot hold a token of each sequence.
    grid = [params for params in grid if params["n_ctx"] != 1 or params["n_seq_max"] == 0]
    grid += [{"pooling_type": 3}, {"rope_scaling_type": 2, "rope_freq_scale": 0.25, "yarn_orig_ctx": 300}, {"n_ctx": 0}]
    answers = assert_agree(both, [model, *(step for params in grid for step in [("context", params), "context_sizes"])])
    assert answers[-1][-1] == 1200


def test_batches_are_accepted_or_refused_alike(both, model):
    batches = [
        "1 2 3",
        "1@3 2@3 3@4!",
        "1@2",
        "1@4",
        "1@3 2@5",
        "1@4 2@3",
        "1@9/1 2@10/1!",
        "1@3/0,1",
        "1@0/1,2 2@1/1! 3@1/2!",
        "1/1 2/0 3/1! 4/2",
        "1@0/3",
        "1@0/-1",
        "64",
        "-1",
        "",
    ]
    commands = [model, ("context", {"n_seq_max": SEQUENCES, "kv_unified": 1} | TRUTH_CONTEXT)]
    for batch in batches:
        commands += ["memory_clear 0", "decode 5 6 7", f"decode {batch}".strip(), "seq_bounds"]
        commands += [f"logits {index}" for index in (-1, -2, 0, 1, 2, 3)]
    answers = assert_agree(both, commands)
    assert {answer for answer in answers if isinstance(answer, int)} == {-1, 0, 1}


def random_operations(generator, unified):
    def sequence():
        return generator.randrange(SEQUENCES)

    def positions():
        start = generator.choice([-1, 0, generator.randrange(20), generator.randrange(150)])
        return start, generator.choice([-1, start + generator.randrange(1, 40)])

    def decode():
        owners = generator.sample(range(SEQUENCES), generator.randint(1, SEQUENCES))
        length = generator.choice([1, 5, 30, 90])
        tokens = [f"{generator.randrange(SHAPE.vocab_size)}/{generator.choice(owners)}!" for _ in range(length)]
        return [("decode", tokens), "logits -1", "logits 0"]

    # Upstream's seq_div rotates keys the wrong way.
    operations = [
        (40, decode),
        (12, lambda: [("seq_rm", generator.randrange(-1, SEQUENCES), positions())]),
        # Upstream aborts on a copy of part of a separate cache.
        (12, lambda: [("seq_cp", sequence(), sequence(), positions() if unified else (-1, -1))]),
        (14, lambda: [("seq_add", sequence(), positions(), generator.randint(-30, 20))]),
        (3, lambda: [("seq_keep", sequence())]),
        (1, lambda: [("memory_clear", generator.randrange(2))]),
    ]
    weights, makers = zip(*operations, strict=True)
    return [step for make in generator.choices(makers, weights, k=250) for step in [*make(), "seq_bounds"]]


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("unified", [False, True])
def test_random_operations(both, model, unified, seed):
    # One ubatch, since upstream's results depend on the split when positions repeat.
    context = {"n_ctx": 256, "n_seq_max": SEQUENCES, "kv_unified": unified} | TRUTH_CONTEXT
    commands = [model, ("context", context), *random_operations(random.Random(seed), unified)]
    answers = assert_agree(both, commands)
    statuses = [answer for command, answer in zip(commands, answers, strict=True) if command[0] == "decode"]
    assert statuses.count(0) > 30
    assert set(statuses) <= {0, 1}


@pytest.mark.parametrize("cache, tolerance", [("F16", 0.01), ("Q8_0", 0.05)])
def test_context_shift(both, model, cache, tolerance):
    commands = [model, ("context", {"n_ctx": 256, "type_k": Type[cache].value, "type_v": Type[cache].value})]
    commands += [("decode", [index * 7 % 64 for index in range(256)])]
    for _ in range(3):
        commands += ["decode 1", "seq_rm 0 4 130", "seq_add 0 130 256 -126", "decode 2", "logits -1"]
        commands += [("decode", [index * 5 % 64 for index in range(125)]), "logits -1", "seq_bounds"]
    answers = assert_agree(both, commands, tolerance)
    assert (answers[3], answers[-1]) == (1, [0, 255])


def test_without_a_causal_mask(both, model):
    steps = ["decode 1 2 3", "set_causal 0", "decode 4! 5 6/1! 7 8/1", "logits 0", "logits 2", "set_causal 1"]
    assert_agree(both, [model, ("context", {"n_seq_max": 2} | TRUTH_CONTEXT), *steps, "decode 9", "logits -1"])


def test_memory_follows_use(ours, tmp_path):
    shape = Shape(width=32, feed_forward=32, layers=8, heads=8, kv_heads=8, head_size=128, context=1 << 16)
    cell = shape.layers * shape.kv_heads * shape.head_size * 2 * 2
    answers = ours.script(
        ("model", write_model(tmp_path / "wide.gguf", shape, random_tensors(shape))),
        "resident",
        ("context", {"n_ctx": 0, "n_seq_max": 4, "n_ubatch": 32}),
        "resident",
        ("decode", [f"1/{index % 4}" for index in range(1024)]),
        "resident",
        "memory_clear 1",
        "resident",
    )
    assert answers[0::2] == [1, 1, 0, []]
    loaded, created, filled, cleared = answers[1::2]
    assert created - loaded < 64 * cell
    assert 1024 * cell <= filled - created < 1300 * cell
    assert filled - cleared > 1000 * cell
