//! The names of a folder's tensors, and what GGUF calls them.

/// Pairs of a name in the folder and the name in GGUF, both without `.weight` or `.bias`.
type Names = &'static [(&'static str, &'static str)];

pub struct Naming {
    /// What the names may start with in a model that has a head.
    bodies: &'static [&'static str],
    /// Names that take the place of those in `in_layer`.
    own: Names,
    outside_layers: Names,
    /// What comes before a layer's number.
    layers: &'static str,
    /// `#` stands for an expert's number.
    in_layer: Names,
    /// Parts of the names of tensors that inference has no use for.
    unused: &'static [&'static str],
}

/// All experts in one tensor, each with its gate's rows and then its others.
pub const JOINED_EXPERTS: &str = "ffn_gate_up_exps";

pub const DECODER: Naming = Naming {
    bodies: &["model.", "transformer."],
    own: &[],
    outside_layers: &[
        ("embed_tokens", "token_embd"),
        ("norm", "output_norm"),
        ("lm_head", "output"),
        ("score", "score"),
        ("qa_outputs", "score"),
    ],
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
        ("mlp.experts.gate_up_proj", JOINED_EXPERTS),
        ("mlp.experts.down_proj", "ffn_down_exps"),
        ("block_sparse_moe.gate", "ffn_gate_inp"),
        ("block_sparse_moe.experts.#.w1", "ffn_gate_exps"),
        ("block_sparse_moe.experts.#.w3", "ffn_up_exps"),
        ("block_sparse_moe.experts.#.w2", "ffn_down_exps"),
    ],
    unused: &["rotary_emb."],
};

pub const GEMMA: Naming = Naming {
    own: &[
        ("post_attention_layernorm", "post_attention_norm"),
        ("pre_feedforward_layernorm", "ffn_norm"),
        ("post_feedforward_layernorm", "post_ffw_norm"),
    ],
    unused: &["rotary_emb.", "vision_tower.", "multi_modal_projector."],
    ..DECODER
};

pub const BERT: Naming = Naming {
    bodies: &["bert."],
    own: &[],
    outside_layers: &[
        ("embeddings.word_embeddings", "token_embd"),
        ("embeddings.token_type_embeddings", "token_types"),
        ("embeddings.position_embeddings", "position_embd"),
        ("embeddings.LayerNorm", "token_embd_norm"),
        ("pooler.dense", "cls"),
        ("classifier", "cls.output"),
        ("qa_outputs", "cls.output"),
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
    unused: &["embeddings.position_ids", "cls.predictions.", "cls.seq_relationship.", ".crossattention."],
};

/// What GGUF calls a tensor.
pub struct Renamed {
    pub layer: Option<usize>,
    pub stem: &'static str,
    pub is_bias: bool,
    /// The expert whose part of that tensor this is.
    pub expert: Option<usize>,
}

impl Renamed {
    pub fn name(&self) -> String {
        let layer = self.layer.map(|layer| format!("blk.{layer}.")).unwrap_or_default();
        format!("{layer}{}.{}", self.stem, if self.is_bias { "bias" } else { "weight" })
    }
}

impl Naming {
    pub fn is_unused(&self, name: &str) -> bool {
        self.unused.iter().any(|part| name.contains(part))
    }

    pub fn rename(&self, name: &str) -> Option<Renamed> {
        // A model that also sees pictures has this before or after the usual start.
        let name = name.replacen("language_model.", "", 1);
        let name = self.bodies.iter().find_map(|body| name.strip_prefix(body)).unwrap_or(&name);
        // Experts that come as one tensor have no `.weight`.
        let (path, role) = if name.ends_with("_proj") { (name, "weight") } else { name.rsplit_once('.')? };
        let is_bias = match role {
            "weight" | "gamma" => false,
            "bias" | "beta" => true,
            _ => return None,
        };
        let Some(in_layers) = path.strip_prefix(self.layers) else {
            let &(_, stem) = self.outside_layers.iter().find(|(known, _)| *known == path)?;
            return Some(Renamed { layer: None, stem, is_bias, expert: None });
        };
        let (layer, path) = in_layers.split_once('.')?;
        self.own.iter().chain(self.in_layer).find_map(|&(pattern, stem)| {
            let expert = match pattern.split_once('#') {
                Some((before, after)) => Some(path.strip_prefix(before)?.strip_suffix(after)?.parse().ok()?),
                None if pattern == path => None,
                None => return None,
            };
            Some(Renamed { layer: Some(layer.parse().ok()?), stem, is_bias, expert })
        })
    }
}
