//! Tiny models with random F32 weights and no tokenizer.

use super::Gguf;

/// Repeatable numbers (SplitMix64).
pub struct Random(pub u64);

impl Random {
    pub fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ (mixed >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        mixed ^ (mixed >> 31)
    }

    pub fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    /// Values within `spread` of `centre`.
    pub fn values(&mut self, count: usize, centre: f32, spread: f32) -> Vec<f32> {
        (0..count).map(|_| centre + spread * (self.below(1 << 24) as f32 / (1 << 23) as f32 - 1.0)).collect()
    }
}

#[derive(Clone, Copy)]
pub struct Tiny {
    /// llama, qwen2, qwen3, qwen3moe or bert.
    pub architecture: &'static str,
    pub n_vocab: usize,
    pub n_ctx_train: usize,
    pub n_layer: usize,
    pub n_head: usize,
    pub n_head_kv: usize,
    pub head_dim: usize,
    pub n_ff: usize,
    pub seed: u64,
}

const N_EXPERT: usize = 4;

impl Tiny {
    pub const fn new(architecture: &'static str) -> Self {
        Self {
            architecture,
            n_vocab: 48,
            n_ctx_train: 256,
            n_layer: 2,
            n_head: 2,
            n_head_kv: if matches!(architecture.as_bytes(), b"bert") { 2 } else { 1 },
            head_dim: 32,
            n_ff: 96,
            seed: 1,
        }
    }

    pub const fn n_embd(&self) -> usize {
        self.n_head * self.head_dim
    }

    pub fn gguf(&self) -> Gguf {
        let mut random = Random(self.seed);
        self.tensors().into_iter().fold(self.keys(), |file, (name, dims)| {
            let (centre, spread) = match dims[..] {
                [_] if name.ends_with(".weight") => (1.0, 0.3),
                [_] => (0.0, 0.3),
                _ => (0.0, (3.0 / dims[0] as f32).sqrt()),
            };
            file.tensor(&name, &dims, &random.values(dims.iter().product(), centre, spread))
        })
    }

    fn keys(&self) -> Gguf {
        let key = |name: &str| format!("{}.{name}", self.architecture);
        let mut sizes = vec![
            ("vocab_size", self.n_vocab),
            ("context_length", self.n_ctx_train),
            ("embedding_length", self.n_embd()),
            ("block_count", self.n_layer),
            ("feed_forward_length", self.n_ff),
            ("attention.head_count", self.n_head),
            ("attention.head_count_kv", self.n_head_kv),
        ];
        if self.architecture == "qwen3moe" {
            sizes.extend([("expert_count", N_EXPERT), ("expert_used_count", 2)]);
            sizes.push(("expert_feed_forward_length", self.n_ff));
        }
        let file = Gguf::default().key("general.architecture", self.architecture);
        let file = sizes.into_iter().fold(file, |file, (name, size)| file.key(&key(name), size as u32));
        let file = file.key("tokenizer.ggml.model", "none");
        match self.architecture {
            "bert" => file
                .key(&key("attention.layer_norm_epsilon"), 1e-5_f32)
                .key(&key("attention.causal"), false)
                .key("tokenizer.ggml.token_type_count", 2_u32),
            _ => file.key(&key("attention.layer_norm_rms_epsilon"), 1e-5_f32),
        }
    }

    fn tensors(&self) -> Vec<(String, Vec<usize>)> {
        let (width, kv_width) = (self.n_embd(), self.n_head_kv * self.head_dim);
        let (up, down) = (vec![width, self.n_ff], vec![self.n_ff, width]);
        let mut ends = vec![("token_embd", vec![width, self.n_vocab])];
        let mut layer = vec![
            ("attn_q", vec![width, width]),
            ("attn_k", vec![width, kv_width]),
            ("attn_v", vec![width, kv_width]),
            ("attn_output", vec![width, width]),
        ];
        if self.architecture == "bert" {
            ends.extend([("token_types", vec![width, 2]), ("position_embd", vec![width, self.n_ctx_train])]);
            ends.push(("token_embd_norm", vec![width]));
            layer.extend([("attn_output_norm", vec![width]), ("layer_output_norm", vec![width])]);
        } else {
            ends.extend([("output_norm", vec![width]), ("output", vec![width, self.n_vocab])]);
            layer.extend([("attn_norm", vec![width]), ("ffn_norm", vec![width])]);
        }
        if self.architecture.starts_with("qwen3") {
            layer.extend([("attn_q_norm", vec![self.head_dim]), ("attn_k_norm", vec![self.head_dim])]);
        }
        let stacked = |dims: &[usize]| [dims, &[N_EXPERT]].concat();
        layer.extend(match self.architecture {
            "bert" => vec![("ffn_up", up), ("ffn_down", down)],
            "qwen3moe" => vec![
                ("ffn_gate_inp", stacked(&[width])),
                ("ffn_gate_exps", stacked(&up)),
                ("ffn_up_exps", stacked(&up)),
                ("ffn_down_exps", stacked(&down)),
            ],
            _ => vec![("ffn_gate", up.clone()), ("ffn_up", up), ("ffn_down", down)],
        });

        let layers = (0..self.n_layer).map(|index| (format!("blk.{index}."), &layer));
        let mut tensors = Vec::new();
        for (prefix, parts) in [(String::new(), &ends)].into_iter().chain(layers) {
            for (name, dims) in parts {
                tensors.push((format!("{prefix}{name}.weight"), dims.clone()));
                if self.has_bias(name) {
                    tensors.push((format!("{prefix}{name}.bias"), vec![dims[dims.len() - 1]]));
                }
            }
        }
        tensors
    }

    fn has_bias(&self, name: &str) -> bool {
        match self.architecture {
            "bert" => !matches!(name, "token_embd" | "token_types" | "position_embd"),
            "qwen2" => matches!(name, "attn_q" | "attn_k" | "attn_v"),
            _ => false,
        }
    }
}
