//! What a tensor's name says: its layer, its job, and whether it must keep its precision.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TensorRole {
    Output,
    Embedding,
    Query,
    Key,
    /// Also a matrix that gives values together with something else.
    Value,
    AttentionOutput,
    Up,
    Gate,
    Down,
    /// An MLA projection or an attention gate.
    Side,
    Other,
}

/// Parts of names. The first that is found decides.
const ROLES: &[(&str, TensorRole)] = &[
    ("attn_qkv.weight", TensorRole::Value),
    ("attn_qkv_gate.weight", TensorRole::Value),
    ("attn_kv_b.weight", TensorRole::Value),
    ("attn_v.weight", TensorRole::Value),
    ("attn_k.weight", TensorRole::Key),
    ("attn_q.weight", TensorRole::Query),
    ("attn_output.weight", TensorRole::AttentionOutput),
    ("ffn_up", TensorRole::Up),
    ("ffn_gate", TensorRole::Gate),
    ("ffn_latent", TensorRole::Side),
    ("attn_gate.weight", TensorRole::Side),
    ("ffn_down", TensorRole::Down),
];

pub const LAYER_EMBEDDINGS: &str = "per_layer_token_embd.weight";

impl TensorRole {
    pub fn of(name: &str) -> Self {
        match name {
            "output.weight" => Self::Output,
            "token_embd.weight" | LAYER_EMBEDDINGS => Self::Embedding,
            _ => ROLES.iter().find(|(part, _)| name.contains(part)).map_or(Self::Other, |&(_, role)| role),
        }
    }
}

/// The number in `blk.N.`, with what comes before and after it.
pub fn split_at_layer(name: &str) -> Option<(&str, usize, &str)> {
    let (before, rest) = name.split_once("blk.")?;
    let (number, after) = rest.split_once('.')?;
    Some((before, number.parse().ok()?, after))
}

/// The number of a layer of the main stack.
pub fn layer(name: &str) -> Option<usize> {
    split_at_layer(name).filter(|(before, ..)| before.is_empty()).map(|(_, layer, _)| layer)
}

/// Parts of the names of matrices that are small, sensitive, or used by operations that need floats. `^` stands for
/// the start of a name.
#[rustfmt::skip]
const KEPT: &[&str] = &[
    "_norm.weight", "^position_embd.weight", "^token_types.weight", "attn_rel_b.weight",
    // Heads that a folder's sentence-transformers modules or classifier become.
    "^pipeline.", "^score.weight",
    // Routers and gates.
    "ffn_gate_inp.weight", "ffn_gate_tid2eid.weight", "engram_gate.weight",
    "indexer.k_proj.weight", "indexer.q_proj.weight",
    // Gemma 3n and 4.
    "altup", "laurel", "per_layer_model_proj",
    // Convolutions.
    "ssm_conv1d", "shortconv.conv.weight", "conv2d_spatial.weight", "conv_dw",
    // RWKV.
    "time_mix_first.weight", "time_mix_lerp_fused.weight", "time_mix_decay_w1.weight", "time_mix_decay_w2.weight",
    "time_mix_w0.weight", "time_mix_w1.weight", "time_mix_w2.weight", "time_mix_g1.weight", "time_mix_g2.weight",
    "time_mix_v0.weight", "time_mix_v1.weight", "time_mix_v2.weight",
    "time_mix_a0.weight", "time_mix_a1.weight", "time_mix_a2.weight",
    // Pictures and sound.
    ".position_embd", ".patch_embd", ".patch_merger", ".rel_pos", "sam.pos_embd", "sam.neck.", "sam.net_",
    "^a.conv1d.", "^a.gen.wav.quant.", "a.rvq.codebook", "mm.a.code_embd",
];

#[rustfmt::skip]
fn kept_by(architecture: &str) -> &'static [&'static str] {
    match architecture {
        "glm5-next" => &[
            "hc_", "indexer.attn_q_b", "indexer.attn_k", "indexer.proj", "indexer_compressor_gate",
            "indexer_compressor_ape", "ssm_f_a.weight", "ssm_f_b.weight", "ssm_g_a.weight", "ssm_g_b.weight",
            "ssm_beta.weight", "attn_kv_a_mqa.weight", "attn_k_b.weight", "attn_v_b.weight",
        ],
        "inkling2" | "inkling2_loop" => {
            &["_conv.weight", "_clip.weight", "_res_query.weight", "attn_rel_bias.weight", ".loop_"]
        }
        "kimi-k31" => &["indexer.attn_q_b", "indexer.attn_k", "indexer.proj"],
        "limite" => &["attn_gate.weight", "attn_ve_gate.weight", "mudd_"],
        "metis16" => &["^depth_mem_", "^cont_", "stream_embd", "attn_pass_lora", "ffn_exp_embd", "hc_"],
        "vllm-decision2" => &["^decision."],
        "xing4_0" => &["hc_"],
        "zaya1" => &["ffn_router_", "cca_conv_grp"],
        _ => &[],
    }
}

/// Whether a tensor of this name may be quantized if it is a matrix.
pub fn is_ordinary_weight(architecture: &str, name: &str) -> bool {
    let is_in_name =
        |part: &&str| part.strip_prefix('^').map_or(name.contains(part), |start| name.starts_with(start));
    name.ends_with("weight") && !KEPT.iter().chain(kept_by(architecture)).any(is_in_name)
}
