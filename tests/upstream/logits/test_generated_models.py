"""Every family is as exact as upstream on the models that upstream's test-llama-archs generates."""

import re

import gguf
import numpy as np
import pytest
from random_models import rewrite
from random_models.layouts import LAYOUTS
from support.exactness import random_tokens

# These models have a window of 32, and the median has to lie beyond it.
TOKENS = random_tokens(77)
VICTIMS = {
    "queries": r"\.attn_q(_b|kv)?\.weight",
    "router": r"\.ffn_gate_inp\.weight",
    "down": r"\.ffn_down(_exps)?\.weight",
}
# Upstream passes over these, so they are zeroed here. test_beyond_upstream.py has what they do.
UNREAD_TENSORS = {"ernie4_5": "attn_output.bias", "ernie4_5-moe": "attn_output.bias", "qwen2vl": "output.bias"}
UNREAD_KEYS = {
    "exaone4": "exaone4.attention.sliding_window",
    "qwen2vl": "qwen2vl.attention.layer_norm_rms_epsilon",
}


@pytest.fixture
def generate(upstream, tmp_path):
    """An architecture's models, dense and with experts, each as generated and sharpened."""

    def models(architecture, seed):
        def sharpen(name, values):
            """As generated, norms and scales are near 0 and silence most of the model."""
            if architecture == "gemma4" and "attn_q_norm" in name:
                return values  # Its scores are not scaled, and would turn chaotic.
            if "norm" in name and name.endswith(".weight"):
                return values + 1
            return np.ones_like(values) if name.endswith(("scale", "scale.weight")) else values

        def level(name, values):
            return np.zeros_like(values) if re.sub(r"^blk\.\d+\.", "", name) == unread else values

        unread, folder = UNREAD_TENSORS.get(architecture), tmp_path / "generated"
        folder.mkdir()
        upstream.tool("test-llama-archs", "-s", seed, "-a", f"^{architecture}$", "-o", folder)
        paths = [
            rewrite(path, tmp_path / path.name, level, UNREAD_KEYS.get(architecture))
            for path in sorted(folder.iterdir())
        ]
        assert paths
        return [(path, rewrite(path, tmp_path / f"sharp-{path.name}", sharpen)) for path in paths]

    return models


@pytest.mark.parametrize("architecture", LAYOUTS)
def test_sharpened_model_passes_and_fails_once_a_part_is_zeroed(ours, generate, reference, tmp_path, architecture):
    for _, path in generate(architecture, seed=1):
        expected = reference(path, TOKENS)
        expected.check(ours)
        names = [tensor.name for tensor in gguf.GGUFReader(path).tensors]
        present = {part: pattern for part, pattern in VICTIMS.items() if any(re.search(pattern, n) for n in names)}
        assert {"queries", "down"} <= present.keys()
        for part, pattern in present.items():

            def zero(name, values, pattern=pattern):
                return np.zeros_like(values) if re.search(pattern, name) else values

            expected.assert_refuses(ours, rewrite(path, tmp_path / f"no-{part}-{path.name}", zero))


@pytest.mark.slow
@pytest.mark.parametrize("seed", [2, 3, 4])
@pytest.mark.parametrize("architecture", LAYOUTS)
def test_further_seeds(ours, generate, quantize, reference, architecture, seed):
    for plain, sharp in generate(architecture, seed):
        for path in [sharp, plain, quantize(sharp, "Q8_0")] if seed == 2 else [sharp]:
            reference(path, TOKENS).check(ours)
