"""The calls and rules of January 2025, against the library of that month. One program runs on both."""

from pathlib import Path

import numpy as np
import pytest
from known import JANUARY_2025
from random_models import Shape, random_tensors, write_gguf, write_model
from support import Library
from support.bridging import compile_harness

SHAPE = Shape()
CONTEXT = "old_context n_ctx=256 type_k=0 type_v=0"


@pytest.fixture(scope="module")
def libraries(for_january_2025, tmp_path_factory):
    stock, commands = JANUARY_2025 / "bin/libllama.so", Path(__file__).with_name("retired.c")
    harness = compile_harness(tmp_path_factory.mktemp("retired") / "harness", JANUARY_2025 / "include", stock, commands)
    return for_january_2025.preloaded(harness), Library(stock, harness, preloaded=False)


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    path = tmp_path_factory.mktemp("tiny") / "model.gguf"
    return write_model(path, SHAPE, random_tensors(SHAPE), {"tokenizer.ggml.model": "no_vocab"})


@pytest.fixture(scope="module")
def agreed(libraries):
    """Runs a script on both, checks that the answers agree, and returns ours."""

    def check(*commands):
        ours, stock = (library.script(*commands) for library in libraries)
        for command, our_answer, stock_answer in zip(commands, ours, stock, strict=True):
            if command == "kv_view":
                # Which cell a token gets is each library's own affair.
                assert (our_answer[0], sorted(our_answer[2:])) == (stock_answer[0], sorted(stock_answer[2:]))
            elif isinstance(stock_answer, np.ndarray):
                assert np.abs(our_answer - stock_answer).max() < 0.01 * stock_answer.std(), command
            else:
                assert our_answer == stock_answer, command
        return ours

    return check


def test_old_names(agreed, tiny, model):
    _, (loaded, sizes, text) = agreed(("model", tiny, "use_mlock=1"), ("old_model", model, "use_mmap=0"))
    assert loaded == 1 and sizes[:3] == [8192, 576, 30] and text


def test_the_cache_calls(agreed, tiny):
    steps = ["kv_cp 0 1 0 3", "decode 9@3/1", "kv_rm 0 4 -1", "kv_keep 1", "kv_clear"]
    answers = agreed(
        ("model", tiny), CONTEXT, "decode 1 2 3 4 5", *(line for step in steps for line in (step, "kv_view"))
    )
    assert answers[4][0] == [256, 8, 5, 8, 5, 4, 2, 0]
    assert answers[-1][1] == [256, 0]


@pytest.mark.parametrize(
    "steps",
    [
        pytest.param(["decode 1 2 3", "decode 4@10 5@20"], id="gaps"),
        pytest.param(["decode 1 2 3", "decode 4@2"], id="a position again"),
        pytest.param(["decode 1 2 3 4", "decode 5@1"], id="going back"),
        pytest.param(["decode 1@0/40 2@1/40 3@0/7", "decode 4@2/40"], id="sequences beyond n_seq_max"),
        pytest.param(["decode 1@0/0,1 2@1/0,1 3@2/1", "decode 4@2/0"], id="shared tokens"),
        pytest.param(["decode 1 2 3 4 5", "kv_rm 0 1 3", "kv_add 0 3 -1 -2", "decode 6"], id="shift"),
        pytest.param(["decode 1 2 3 4 5 6", "kv_div 0 0 6 2", "decode 7@3"], id="self-extend"),
    ],
)
def test_the_batch_rules(agreed, tiny, steps):
    *_, status, logits = agreed(("model", tiny), CONTEXT, *steps, "logits -1")
    assert status == 0 and logits is not None


def test_logits_all(libraries, tiny):
    """As the header describes it. The stock library had stopped heeding it."""
    script = libraries[0].script
    *_, rows = script(("model", tiny), f"{CONTEXT} logits_all=1", "decode 1 2 3", "logits 0 1 2")
    *_, marked = script(("model", tiny), CONTEXT, "decode 1! 2! 3!", "logits 0 1 2")
    assert np.array_equal(rows, marked)


def test_a_state_brings_its_logits(agreed, tiny):
    move = CONTEXT.replace("old_context", "move_state")
    *_, before, moved, after, _, _ = agreed(
        ("model", tiny), CONTEXT, "decode 1 2 3", "logits -1", move, "logits -1", "decode 4", "logits -1"
    )
    assert moved == [1, 1] and np.array_equal(before, after)


def test_adapters_one_at_a_time(agreed, tiny, tmp_path):
    def adapter(slot, target):
        rows, columns = dict(SHAPE.tensors())[target]
        generator = np.random.default_rng(slot)
        factors = {"a": (4, columns), "b": (rows, 4)}
        tensors = {
            f"{target}.lora_{name}": generator.normal(0, 0.1, dims).astype("f") for name, dims in factors.items()
        }
        keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": 4.0}
        return "lora_set", slot, write_gguf(tmp_path / f"{slot}.gguf", "llama", keys, tensors)

    first, second = adapter(0, "blk.0.attn_v.weight"), adapter(1, "blk.1.ffn_up.weight")
    steps = ["lora_clear", (*first, 1), (*second, 1), (*first, -1), "lora_rm 1", "lora_rm 1", "lora_clear"]
    lines = (line for step in steps for line in (step, "kv_clear", "decode 1 2 3", "logits -1"))
    logits = [row.tobytes() for row in agreed(("model", tiny), CONTEXT, *lines)[5::4]]
    assert [logits.index(row) for row in logits] == [0, 1, 2, 3, 4, 4, 0]


@pytest.mark.parametrize("softmax", [0, 1])
def test_old_samplers(libraries, tiny, softmax):
    script = [("model", tiny), ("old_samplers", softmax)]
    (our_seed, *ours), (seed, *stock) = (library.script(*script)[-1] for library in libraries)
    assert our_seed == seed == 7
    np.testing.assert_allclose(ours, stock, rtol=1e-5)
