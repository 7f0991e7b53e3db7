"""Families of one or two architectures."""

from ..shape import Settings, Shape
from .common import EPSILON, WINDOW, few_heads, model, square, with_experts, yarn


def _phi() -> dict[str, Shape]:
    original = "rope.scaling.original_context_length"
    mini = square("phi3", 32, 32, 96, 1e4, layers=1).but(
        {"rope.dimension_count": 96, original: 4096, "attention.sliding_window": 2047, EPSILON: 1e-5}
    )
    long = mini.but({"rope.scaling.attn_factor": 1.1902381}, context=131072, options=("long rope",))
    phi4 = long.but(heads=24, kv_heads=8, head_size=128, tied_output=True)
    return {
        "phi3-mini-4k": mini,
        "phi3-mini-128k-few-heads": few_heads(long, 8).but(layers=2),
        # llama.cpp is right only for a sequence beyond the original context.
        "phi3-mini-128k-past-its-context": few_heads(long, 8).but({original: 2}, layers=2),
        "phi4-mini": phi4,
        "phi4-mini-few-heads": few_heads(phi4, 8).but(layers=2),
    }


def _lfm2(heads: int, kv_heads: list[int]) -> Shape:
    shape = square("lfm2", heads, 0, 64, 1e6, layers=len(kv_heads), tied_output=True)
    return shape.but({"attention.head_count_kv": kv_heads, "shortconv.l_cache": 3, EPSILON: 1e-5})


def _gpt_oss_and_lfm() -> dict[str, Shape]:
    # Like the real width of 2880, this one is no multiple of 256.
    # Upstream rounds the ends of YaRN's blend, which OpenAI does not. This base and context put them on whole pairs.
    gpt_oss = with_experts(model("gpt-oss", 64, 8, 64, 2.25e5, width=288, context=131072), 4, 32, hidden=96)
    return {
        "gpt-oss-20b": gpt_oss.but({**yarn(32.0, 4380), "attention.sliding_window": WINDOW, EPSILON: 1e-5}),
        "lfm2-350m": _lfm2(16, [0, 0, 8]),
        "lfm2-few-heads": _lfm2(4, [0, 0, 2, 0, 2, 0]),
        "lfm2-8b-a1b-few-heads": with_experts(_lfm2(4, [0, 0, 1, 0]), 4, 32).but(
            {"leading_dense_block_count": 2, "expert_gating_func": 2}, architecture="lfm2moe"
        ),
    }


def _post_normed() -> dict[str, Shape]:
    olmo2 = square("olmo2", 16, 16, 128, 5e5, layers=1)
    olmo3 = few_heads(olmo2, 8).but(
        {
            **yarn(8.0, 8192),
            "attention.sliding_window": WINDOW,
            "attention.sliding_window_pattern": [True, True, True, False],
        },
        layers=4,
        kv_heads=1,
    )
    olmoe = with_experts(square("olmoe", 16, 16, 128, 1e4, layers=1, feed_forward=32), 8, 64)
    olmoe = olmoe.but({"expert_feed_forward_length": None})
    exaone4 = model("exaone4", 32, 8, 64, 1e6, width=2048, tied_output=True).but(options=("rope factors",))
    return {
        "olmo2-1b": olmo2,
        "olmo3-few-heads": olmo3,
        "olmoe-1b-7b": olmoe,
        "olmoe-few-heads": few_heads(olmoe, 8).but(layers=2),
        "exaone4-1.2b": exaone4,
        "exaone4-few-heads": few_heads(exaone4, 8).but(width=256),
        # Upstream knows this model by its depth. Its full layers have no rope. It has 40 and 8 heads of 128.
        "exaone4-32b-few-heads": exaone4.but(
            {"attention.sliding_window": WINDOW},
            layers=64,
            width=64,
            feed_forward=32,
            heads=2,
            kv_heads=1,
            head_size=32,
        ),
    }


def _glm() -> dict[str, Shape]:
    half_rotated: Settings = {"rope.dimension_count": 64, EPSILON: 1e-5}
    glm4 = model("glm4", 32, 2, 128, 1e4).but(half_rotated)
    air = with_experts(model("glm4moe", 96, 8, 128, 1e6, layers=3, width=128), 8, 128).but(
        {
            **half_rotated,
            "leading_dense_block_count": 1,
            "nextn_predict_layers": 1,
            "expert_shared_count": 1,
            "expert_gating_func": 2,
            "expert_weights_scale": 1.0,
            "expert_weights_norm": True,
        }
    )
    sections: Settings = {"rope.dimension_sections": [8, 12, 12, 0]}
    return {
        "glm4-9b": glm4.but(options=("attention biases",)),
        "glm4-with-pictures": few_heads(glm4, 8).but(sections),
        "glm-4.5-air": air.but(options=("attention biases",)),
        "glm-4.5-few-heads": with_experts(few_heads(air, 24), 4, 16).but(
            {"expert_weights_scale": 2.5}, width=256, options=("attention biases", "head norms")
        ),
    }


def models() -> dict[str, Shape]:
    return _phi() | _gpt_oss_and_lfm() | _post_normed() | _glm()
