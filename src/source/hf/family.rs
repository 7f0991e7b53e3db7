//! The model families whose folders can be read, and their tensors' names on either side.

use super::settings::Settings;
use crate::error::Result;

/// Pairs of a name in the folder and the name in GGUF, both without `.weight` or `.bias`.
type Names = &'static [(&'static str, &'static str)];

pub struct Naming {
    /// What the names start with in a model that has a head.
    pub body: &'static str,
    pub outside_layers: Names,
    /// What comes before a layer's number.
    pub layers: &'static str,
    /// `#` stands for an expert's number.
    pub in_layer: Names,
    /// Parts of the names of tensors that inference has no use for.
    pub unused: &'static [&'static str],
}

const DECODER: Naming = Naming {
    body: "model.",
    outside_layers: &[("embed_tokens", "token_embd"), ("norm", "output_norm"), ("lm_head", "output")],
    layers: "layers.",
    in_layer: &[
        ("input_layernorm", "attn_norm"),
        ("self_attn.q_proj", "attn_q"),
        ("self_attn.k_proj", "attn_k"),
        ("self_attn.v_proj", "attn_v"),
        ("self_attn.o_proj", "attn_output"),
        ("self_attn.q_norm", "attn_q_norm"),
        ("self_attn.k_norm", "attn_k_norm"),
        ("post_attention_layernorm", "ffn_norm"),
        ("mlp.gate_proj", "ffn_gate"),
        ("mlp.up_proj", "ffn_up"),
        ("mlp.down_proj", "ffn_down"),
        ("mlp.gate", "ffn_gate_inp"),
        ("mlp.experts.#.gate_proj", "ffn_gate_exps"),
        ("mlp.experts.#.up_proj", "ffn_up_exps"),
        ("mlp.experts.#.down_proj", "ffn_down_exps"),
        ("block_sparse_moe.gate", "ffn_gate_inp"),
        ("block_sparse_moe.experts.#.w1", "ffn_gate_exps"),
        ("block_sparse_moe.experts.#.w3", "ffn_up_exps"),
        ("block_sparse_moe.experts.#.w2", "ffn_down_exps"),
    ],
    unused: &["rotary_emb."],
};

const BERT: Naming = Naming {
    body: "bert.",
    outside_layers: &[
        ("embeddings.word_embeddings", "token_embd"),
        ("embeddings.token_type_embeddings", "token_types"),
        ("embeddings.position_embeddings", "position_embd"),
        ("embeddings.LayerNorm", "token_embd_norm"),
        ("pooler.dense", "cls"),
        ("classifier", "cls.output"),
    ],
    layers: "encoder.layer.",
    in_layer: &[
        ("attention.self.query", "attn_q"),
        ("attention.self.key", "attn_k"),
        ("attention.self.value", "attn_v"),
        ("attention.output.dense", "attn_output"),
        ("attention.output.LayerNorm", "attn_output_norm"),
        ("intermediate.dense", "ffn_up"),
        ("output.dense", "ffn_down"),
        ("output.LayerNorm", "layer_output_norm"),
    ],
    unused: &["embeddings.position_ids", "cls.predictions.", "cls.seq_relationship."],
};

pub struct Family {
    /// Its values of `model_type` in config.json.
    model_types: &'static [&'static str],
    pub architecture: &'static str,
    pub naming: Naming,
    /// Sees the whole text at once, with learned positions and LayerNorm.
    pub is_encoder: bool,
    /// Its GGUF files keep the two rows of each rotary pair together.
    pub joins_pairs: bool,
}

const fn decoder(model_types: &'static [&'static str], architecture: &'static str) -> Family {
    Family { model_types, architecture, naming: DECODER, is_encoder: false, joins_pairs: false }
}

const FAMILIES: &[Family] = &[
    Family { joins_pairs: true, ..decoder(&["llama", "mistral", "mixtral"], "llama") },
    decoder(&["qwen2"], "qwen2"),
    decoder(&["qwen3"], "qwen3"),
    decoder(&["qwen3_moe"], "qwen3moe"),
    Family {
        model_types: &["bert"],
        architecture: "bert",
        naming: BERT,
        is_encoder: true,
        joins_pairs: false,
    },
];

impl Family {
    pub fn of(config: Settings) -> Result<&'static Self> {
        let class = config.value("architectures").and_then(|classes| classes[0].as_str());
        let model_type =
            config.text("model_type")?.or(class).ok_or_else(|| invalid!("'model_type' is missing"))?;
        // So that the class, such as Qwen3MoeForCausalLM, serves as well.
        let plain = |name: &str| name.trim_end_matches("ForCausalLM").replace('_', "").to_ascii_lowercase();
        let is_it = |family: &&Self| family.model_types.iter().any(|known| plain(known) == plain(model_type));
        FAMILIES.iter().find(is_it).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().flat_map(|family| family.model_types).copied().collect();
            let class = class.map(|class| format!(" ({class})")).unwrap_or_default();
            unsupported!("unknown architecture '{model_type}'{class}; a folder may hold {}", known.join(", "))
        })
    }

    /// The full name of one of this family's GGUF keys.
    pub fn key(&self, name: &str) -> String {
        format!("{}.{name}", self.architecture)
    }
}
