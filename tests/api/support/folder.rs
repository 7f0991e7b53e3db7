//! Tiny models as Hugging Face folders.

use std::fs;

use serde_json::{Value, json};
use tempfile::{TempDir, tempdir};

use super::{Tensor, Tiny};

const NAMES: [(&str, &str); 18] = [
    ("token_embd.", "model.embed_tokens."),
    ("output_norm.", "model.norm."),
    ("attn_output.", "self_attn.o_proj."),
    ("output.", "lm_head."),
    ("attn_norm.", "input_layernorm."),
    ("ffn_norm.", "post_attention_layernorm."),
    ("attn_q.", "self_attn.q_proj."),
    ("attn_k.", "self_attn.k_proj."),
    ("attn_v.", "self_attn.v_proj."),
    ("attn_q_norm.", "self_attn.q_norm."),
    ("attn_k_norm.", "self_attn.k_norm."),
    ("ffn_gate.", "mlp.gate_proj."),
    ("ffn_up.", "mlp.up_proj."),
    ("ffn_down.", "mlp.down_proj."),
    ("ffn_gate_inp.", "mlp.gate."),
    ("ffn_gate_exps.", "mlp.experts.#.gate_proj."),
    ("ffn_up_exps.", "mlp.experts.#.up_proj."),
    ("ffn_down_exps.", "mlp.experts.#.down_proj."),
];

/// Undoes what the converter does to the tensors of a tiny model.
pub fn unconverted(tiny: &Tiny, tensors: Vec<Tensor>) -> Vec<Tensor> {
    let mut stored = Vec::new();
    for Tensor { name, type_id, mut dims, mut data } in tensors {
        if tiny.architecture == "llama" && (name.contains("attn_q.") || name.contains("attn_k.")) {
            let rows: Vec<_> = data.chunks(data.len() / dims[dims.len() - 1]).collect();
            let evens_then_odds = |head: &[&[u8]]| {
                [0, 1]
                    .map(|first| head[first..].iter().step_by(2).copied().collect::<Vec<_>>().concat())
                    .concat()
            };
            data = rows.chunks(tiny.head_dim).flat_map(evens_then_odds).collect();
        }
        let (from, to) = NAMES.iter().find(|(from, _)| name.contains(from)).unwrap();
        let name = name.replace("blk.", "model.layers.").replace(from, to);
        let parts = if name.contains('#') { dims.pop().unwrap() } else { 1 };
        for (index, part) in data.chunks(data.len() / parts).enumerate() {
            let name = name.replace('#', &index.to_string());
            stored.push(Tensor { name, type_id, dims: dims.clone(), data: part.to_vec() });
        }
    }
    stored
}

pub fn safetensors(tensors: &[Tensor]) -> Vec<u8> {
    let (mut table, mut data) = (json!({"__metadata__": {"format": "pt"}}), Vec::new());
    for tensor in tensors {
        let shape: Vec<_> = tensor.dims.iter().rev().collect();
        let dtype = if tensor.type_id == 0 { "F32" } else { "I32" };
        let offsets = [data.len(), data.len() + tensor.data.len()];
        table[&tensor.name] = json!({"dtype": dtype, "shape": shape, "data_offsets": offsets});
        data.extend(&tensor.data);
    }
    let table = table.to_string();
    [&(table.len() as u64).to_le_bytes(), table.as_bytes(), &data].concat()
}

pub struct Folder {
    pub config: Value,
    pub tensors: Vec<Tensor>,
}

impl Folder {
    pub fn new(tiny: &Tiny) -> Self {
        let mut config = json!({
            "model_type": tiny.architecture.replace("moe", "_moe"),
            "vocab_size": tiny.n_vocab,
            "max_position_embeddings": tiny.n_ctx_train,
            "hidden_size": tiny.n_embd(),
            "intermediate_size": tiny.n_ff,
            "num_hidden_layers": tiny.n_layer,
            "num_attention_heads": tiny.n_head,
            "num_key_value_heads": tiny.n_head_kv,
            "head_dim": tiny.head_dim,
            "rms_norm_eps": 1e-5,
            "rope_scaling": null,
        });
        if tiny.architecture == "qwen3moe" {
            config["norm_topk_prob"] = true.into();
            config["num_experts"] = 4.into();
            config["num_experts_per_tok"] = 2.into();
            config["moe_intermediate_size"] = tiny.n_ff.into();
        }
        Self { config, tensors: unconverted(tiny, tiny.gguf().tensors) }
    }

    pub fn llama(settings: Value) -> Self {
        let mut folder = Self::new(&Tiny::new("llama"));
        folder.config.as_object_mut().unwrap().extend(settings.as_object().unwrap().clone());
        folder
    }

    pub fn write(&self) -> TempDir {
        let tokenizer = json!({
            "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
            "decoder": {"type": "ByteLevel"},
            "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": ["a b"]},
        });
        let folder = tempdir().unwrap();
        fs::write(folder.path().join("config.json"), self.config.to_string()).unwrap();
        fs::write(folder.path().join("tokenizer.json"), tokenizer.to_string()).unwrap();
        fs::write(folder.path().join("model.safetensors"), safetensors(&self.tensors)).unwrap();
        folder
    }
}
