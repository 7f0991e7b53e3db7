"""Models with Mamba-2 layers."""

from ..shape import Settings, Shape
from .common import EPSILON, model, with_experts


def _ssm(heads: int, head_size: int, groups: int) -> Settings:
    return {
        "ssm.conv_kernel": 4,
        "ssm.state_size": 128,
        "ssm.group_count": groups,
        "ssm.time_step_rank": heads,
        "ssm.inner_size": heads * head_size,
        "rope.freq_base": None,
        EPSILON: 1e-5,
    }


def _nemotron_h(pattern: str, heads: int, kv_heads: int, n_ff: int = 256) -> Shape:
    """The pattern is spelled as in the publisher's configuration: M for Mamba-2, * for attention, - or E for an FFN."""
    return model("nemotron_h_moe" if "E" in pattern else "nemotron_h", heads, 0, 128, 0.0, layers=len(pattern)).but(
        {
            "attention.head_count_kv": [kv_heads * (kind == "*") for kind in pattern],
            "feed_forward_length": [n_ff * (kind in "-E") for kind in pattern],
            "attention.layer_norm_epsilon": 1e-5,
            "rope.scaling.finetuned": False,
        }
    )


def models() -> dict[str, Shape]:
    mamba2 = model("mamba2", 0, 0, 0, 0.0, feed_forward=0, context=2**20)
    mamba2 = mamba2.but(dict.fromkeys(["attention.head_count_kv", "attention.key_length", "attention.value_length"]))
    moe = with_experts(_nemotron_h("MEM*EM", 4, 1, n_ff=32), 6, 32).but(
        {
            **_ssm(8, 64, 2),
            "expert_shared_count": 1,
            "expert_shared_feed_forward_length": 256,
            "expert_weights_norm": True,
            "expert_weights_scale": 2.5,
        }
    )
    return {
        "mamba2-130m": mamba2.but(_ssm(24, 64, 1), tied_output=True),
        "mamba-codestral-few-heads": mamba2.but(_ssm(8, 64, 4), layers=3),
        "nemotron-h-few-heads": _nemotron_h("M-M*-M", 4, 2).but(_ssm(8, 64, 2)),
        "nemotron-nano-9b-few-heads": _nemotron_h("M*-", 5, 1).but(_ssm(16, 80, 8)),
        "nemotron-3-nano-few-heads": moe,
        "nemotron-3-latent-experts": moe.but({"moe_latent_size": 128}),
    }
