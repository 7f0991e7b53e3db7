"""Every family is as exact as upstream on the models that upstream's test-llama-archs generates."""

import re

import gguf
import numpy as np
import pytest
from random_models import decoders, rewrite
from support.exactness import random_tokens
from support.generated import generate

# These models have a window of 32, and the median has to lie beyond it.
TOKENS = random_tokens(77)
VICTIMS = {
    "queries": r"\.attn_q(_b|kv)?\.weight",
    "router": r"\.ffn_gate_inp\.weight",
    "down": r"\.ffn_down(_exps)?\.weight",
    "ssm": r"\.ssm_in\.weight",
}


@pytest.mark.parametrize("architecture", decoders())
def test_sharpened_model_passes_and_fails_once_a_part_is_zeroed(ours, upstream, reference, tmp_path, architecture):
    for _, path in generate(upstream, tmp_path, architecture, seed=1):
        expected = reference(path, TOKENS)
        expected.check(ours)
        names = [tensor.name for tensor in gguf.GGUFReader(path).tensors]
        present = {part: pattern for part, pattern in VICTIMS.items() if any(re.search(pattern, n) for n in names)}
        if architecture == "qwen3next":
            del present["ssm"]  # It is generated with both layouts of that input, and only the newer is read.
        assert present.keys() >= ({"ssm"} if architecture == "mamba2" else {"queries", "down"})
        for part, pattern in present.items():

            def zero(name, values, pattern=pattern):
                return np.zeros_like(values) if re.search(pattern, name) else values

            expected.assert_refuses(ours, rewrite(path, tmp_path / f"no-{part}-{path.name}", zero))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4])
@pytest.mark.parametrize("architecture", decoders())
def test_further_seeds(ours, upstream, quantize, reference, tmp_path, architecture, seed):
    for plain, sharp in generate(upstream, tmp_path, architecture, seed):
        for path in [sharp, plain, quantize(sharp, "Q8_0")] if seed == 2 else [sharp]:
            reference(path, TOKENS).check(ours)
