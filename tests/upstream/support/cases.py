"""The types, model shapes and adapters that tests of several subjects go through."""

from dataclasses import replace

import numpy as np
from gguf import GGMLQuantizationType as Type
from random_models import Shape, write_gguf
from random_models.published import PUBLISHED

from support.exactness import Picture

WEIGHT_TYPES = ["F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "IQ4_NL", "IQ4_XS"]
WEIGHT_TYPES += ["Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"]
CACHE_TYPES = ["F32", "F16", "BF16", "Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "IQ4_NL"]
CODEBOOK_TYPES = [Type[name] for name in ("IQ1_S", "IQ1_M", "IQ2_XXS", "IQ2_XS", "IQ2_S", "IQ3_XXS", "IQ3_S")]
OTHER_TYPES = [Type[name] for name in ("TQ1_0", "TQ2_0", "MXFP4", "NVFP4", "Q1_0", "Q2_0", "F8_E4M3")]
TYPES = CODEBOOK_TYPES + OTHER_TYPES

# An odd number of tokens and of output rows leaves a remainder for every tile size.
LLAMA = Shape(vocab_size=389)
FAMILIES = {
    "llama": LLAMA,
    "llama-experts": replace(LLAMA, experts=4, experts_used=2, feed_forward=256),
    "qwen2": replace(LLAMA, architecture="qwen2"),
    "qwen3": replace(LLAMA, architecture="qwen3", head_size=128),
    "qwen3moe": replace(LLAMA, architecture="qwen3moe", experts=12, experts_used=3, feed_forward=256),
}

SMALL = {"width": 64, "feed_forward": 64, "vocab_size": 64}
MEMORY_KINDS = {
    "swa": PUBLISHED["gemma3-1b"].but(head_size=64, **SMALL),
    "shared swa": PUBLISHED["gemma4-e2b"].but(heads=2, width=64, vocab_size=64),
    "delta net": PUBLISHED["qwen3.5-few-heads"].but(heads=2, **SMALL),
    "convolution": PUBLISHED["lfm2-few-heads"].but(feed_forward=64, vocab_size=64),
    "mamba2": PUBLISHED["mamba-codestral-few-heads"].but(width=64, vocab_size=64),
    "mamba2 hybrid": PUBLISHED["nemotron-h-few-heads"].but(width=64, vocab_size=64),
    "m-rope": PUBLISHED["qwen2-vl-few-heads"].but(feed_forward=64, vocab_size=64),
    "mla": PUBLISHED["deepseek-v2-lite"].but(
        {"attention.q_lora_rank": 32}, heads=2, experts=8, width=64, vocab_size=64
    ),
}


def write_lora(path, shape, targets, rank, alpha):
    generator = np.random.default_rng(rank)
    tensors = {}
    for name, (*stack, rows, columns) in ((name, dims) for name, dims in shape.tensors() if len(dims) > 1):
        if any(target in name for target in targets):
            # The embeddings' first factor is looked up by token, so it is stored transposed.
            is_table = name == "token_embd.weight"
            first = generator.standard_normal((rows, rank) if is_table else (*stack, rank, columns))
            second = generator.standard_normal((*stack, columns if is_table else rows, rank))
            tensors[f"{name}.lora_a"] = (first / (1 if is_table else columns**0.5)).astype(np.float32)
            tensors[f"{name}.lora_b"] = (second / rank).astype(np.float16)
    keys = {"general.type": "adapter", "adapter.type": "lora", "adapter.lora.alpha": alpha}
    return write_gguf(path, shape.architecture, keys, tensors)


def picture(shape, lines, columns, **options):
    """Deepstack models take further rows, for some of their layers to add."""
    further = shape.settings.get("n_deepstack_layers", max(shape.settings.get("deepstack_mapping", [0])))
    width = shape.width * (1 + further)
    rows = np.random.default_rng(lines).standard_normal((lines * columns, width)).round(2)
    has_planes = "rope.dimension_sections" in shape.settings
    return Picture(rows, columns, max(lines, columns) if has_planes else lines * columns, **options)
