"""Models with MLA."""

from ..shape import Settings, Shape
from .common import few_heads, model, with_experts, yarn

_KV = ("key", "value")


def _joined(shape: Shape) -> Shape:
    """A DeepSeek as it was converted until April 2025: one tensor expands keys and values for every head."""
    sizes: Settings = {f"attention.{part}_length": shape.settings[f"attention.{part}_length_mla"] for part in _KV}
    return shape.but({**sizes, **{f"attention.{part}_length_mla": None for part in _KV}}, kv_heads=shape.heads)


def _mla(rank: int, unrotated: int = 128, values: int = 128) -> Settings:
    return {
        "rope.dimension_count": 64,
        "attention.kv_lora_rank": rank,
        "attention.key_length": rank + 64,
        "attention.value_length": rank,
        "attention.key_length_mla": unrotated + 64,
        "attention.value_length_mla": values,
    }


def models() -> dict[str, Shape]:
    common = model("deepseek2", 16, 1, 0, 1e4, context=163840).but(_mla(512)).but(yarn(40.0, 4096))
    common = common.but({"leading_dense_block_count": 1, "expert_shared_count": 2})
    common = common.but({"rope.scaling.yarn_log_multiplier": 0.0707, "expert_gating_func": 1})
    # Upstream wants the query's rank unless the model has the 27 layers of V2-Lite.
    lite = with_experts(common, 6, 64).but(
        {"attention.q_lora_rank": 0, "expert_weights_scale": 1.0, "expert_group_count": 1, "expert_group_used_count": 1}
    )
    early: Settings = {"expert_gating_func": None, "expert_group_count": None, "expert_group_used_count": None}
    deep = with_experts(lite, 2, 4).but(
        {**_mla(32, 32, 32), "attention.q_lora_rank": None}, layers=27, width=64, heads=2
    )
    v2 = with_experts(common, 6, 160).but(
        {
            "attention.q_lora_rank": 96,
            "expert_weights_scale": 16.0,
            "expert_group_count": 8,
            "expert_group_used_count": 3,
        },
        heads=128,
    )
    r1 = with_experts(v2, 8, 256).but(
        {
            "rope.scaling.yarn_log_multiplier": 0.1,
            "expert_shared_count": 1,
            "expert_gating_func": 2,
            "expert_weights_scale": 2.5,
            "expert_weights_norm": True,
            "expert_group_used_count": 4,
        },
        options=("selection bias",),
    )
    unscaled: Settings = dict.fromkeys([*yarn(1.0, 0), "rope.scaling.yarn_log_multiplier"])
    glm = with_experts(r1, 4, 64).but({**_mla(512, 192, 256), **unscaled, "rope.freq_base": 1e6}, heads=20)
    glm = glm.but({"expert_weights_scale": 1.8, "expert_group_count": 1, "expert_group_used_count": 1})
    return {
        "deepseek-v2-lite": lite,
        "deepseek-v2-lite-joined": _joined(lite).but(early),
        "deepseek-v2-lite-27-layers": deep,
        "deepseek-v2-few-heads": few_heads(v2, 32),
        "deepseek-r1": r1,
        "deepseek-r1-few-heads": few_heads(r1, 32),
        "deepseek-r1-joined": _joined(few_heads(r1, 32)).but({**early, "expert_gating_func": 2}),
        "glm-4.7-flash": glm,
        "glm-4.7-flash-predicting": with_experts(few_heads(glm, 10), 2, 8).but({"nextn_predict_layers": 1}, layers=3),
    }
