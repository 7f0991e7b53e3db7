"""The models that upstream's test-llama-archs generates."""

import re

import numpy as np
from random_models import rewrite

# Upstream passes over these, so they are zeroed here. test_beyond_upstream.py has what they do.
UNREAD_TENSORS = {"ernie4_5": "attn_output.bias", "ernie4_5-moe": "attn_output.bias", "qwen2vl": "output.bias"}
UNREAD_KEYS = {
    "exaone4": "exaone4.attention.sliding_window",
    "qwen2vl": "qwen2vl.attention.layer_norm_rms_epsilon",
}


def generate(upstream, tmp_path, architecture, seed):
    """An architecture's models, dense and with experts, each as generated and sharpened."""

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
        rewrite(path, tmp_path / path.name, level, UNREAD_KEYS.get(architecture)) for path in sorted(folder.iterdir())
    ]
    assert paths
    return [(path, rewrite(path, tmp_path / f"sharp-{path.name}", sharpen)) for path in paths]
