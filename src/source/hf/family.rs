//! The model types whose folders can be read, each as its classes in transformers have it.

use serde_json::{Value, json};

use super::naming::{BERT, DECODER, GEMMA, Naming};
use super::settings::Settings;
use crate::error::Result;

pub struct ModelType {
    model_type: &'static str,
    pub architecture: &'static str,
    pub naming: &'static Naming,
    /// What holds for a setting that config.json leaves out, where that is not what holds for a null.
    pub defaults: fn() -> Value,
    pub windows: Windows,
    pub biases: Biases,
    /// The names of the number of experts. The first that is there counts.
    pub expert_counts: &'static [&'static str],
    /// The settings of its text model are under `text_config`.
    pub sees_pictures: bool,
}

/// Which layers have a sliding window.
#[derive(Clone, Copy)]
pub enum Windows {
    None,
    /// All, if `sliding_window` is not null and the switch is on.
    All(Switch),
    /// Those in `layer_types`, or else all.
    Listed,
    /// Those in `layer_types`, or else those from `max_window_layers` on, if `use_sliding_window` is true.
    Late,
    /// Those in `layer_types`, or else all but one in every `sliding_window_pattern`.
    Periodic,
}

pub struct Biases {
    pub qkv: Switch,
    pub attention_output: Switch,
    pub ffn: Switch,
}

#[derive(Clone, Copy)]
pub enum Switch {
    Off,
    On,
    Setting(&'static str),
}

impl Switch {
    pub fn is_on(self, settings: Settings) -> Result<bool> {
        match self {
            Self::Off => Ok(false),
            Self::On => Ok(true),
            Self::Setting(name) => settings.is_on(name),
        }
    }
}

const NO_BIASES: Biases = Biases { qkv: Switch::Off, attention_output: Switch::Off, ffn: Switch::Off };
const ATTENTION_BIASES: Biases = Biases {
    qkv: Switch::Setting("attention_bias"),
    attention_output: Switch::Setting("attention_bias"),
    ffn: Switch::Off,
};

const fn family(model_type: &'static str, architecture: &'static str, defaults: fn() -> Value) -> ModelType {
    ModelType {
        model_type,
        architecture,
        naming: &DECODER,
        defaults,
        windows: Windows::None,
        biases: NO_BIASES,
        expert_counts: &[],
        sees_pictures: false,
    }
}

const GEMMA_TEXT: ModelType = ModelType {
    naming: &GEMMA,
    windows: Windows::Periodic,
    biases: ATTENTION_BIASES,
    ..family("gemma3_text", "gemma3", gemma3)
};

const MISTRAL: ModelType = ModelType { windows: Windows::Listed, ..family("mistral", "llama", mistral) };

const FAMILIES: &[ModelType] = &[
    ModelType {
        biases: Biases { ffn: Switch::Setting("mlp_bias"), ..ATTENTION_BIASES },
        ..family("llama", "llama", llama)
    },
    MISTRAL,
    // What transformers calls a Mistral that lists its layer types, when it saves one.
    ModelType { model_type: "ministral", ..MISTRAL },
    ModelType {
        windows: Windows::All(Switch::On),
        expert_counts: &["num_experts", "num_local_experts"],
        ..family("mixtral", "llama", mixtral)
    },
    ModelType {
        windows: Windows::Late,
        biases: Biases { qkv: Switch::On, ..NO_BIASES },
        ..family("qwen2", "qwen2", qwen2)
    },
    ModelType { windows: Windows::Late, biases: ATTENTION_BIASES, ..family("qwen3", "qwen3", qwen3) },
    ModelType {
        windows: Windows::All(Switch::Setting("use_sliding_window")),
        biases: ATTENTION_BIASES,
        expert_counts: &["num_local_experts", "num_experts"],
        ..family("qwen3_moe", "qwen3moe", qwen3_moe)
    },
    ModelType { model_type: "gemma3", sees_pictures: true, ..GEMMA_TEXT },
    GEMMA_TEXT,
    ModelType { naming: &BERT, ..family("bert", "bert", bert) },
];

fn llama() -> Value {
    json!({
        "vocab_size": 32_000, "hidden_size": 4096, "intermediate_size": 11_008, "num_hidden_layers": 32,
        "num_attention_heads": 32, "max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6,
        "rope_theta": 1e4,
    })
}

fn mistral() -> Value {
    changed(
        llama(),
        json!({
            "intermediate_size": 14_336, "num_key_value_heads": 8, "max_position_embeddings": 131_072,
            "sliding_window": 4096,
        }),
    )
}

fn mixtral() -> Value {
    changed(
        mistral(),
        json!({
            "rms_norm_eps": 1e-5, "rope_theta": 1e6, "sliding_window": null, "num_local_experts": 8,
            "num_experts_per_tok": 2,
        }),
    )
}

fn qwen2() -> Value {
    changed(
        llama(),
        json!({
            "vocab_size": 151_936, "intermediate_size": 22_016, "num_key_value_heads": 32,
            "max_position_embeddings": 32_768, "sliding_window": 4096, "max_window_layers": 28,
        }),
    )
}

fn qwen3() -> Value {
    changed(qwen2(), json!({"head_dim": 128}))
}

fn qwen3_moe() -> Value {
    changed(
        qwen2(),
        json!({
            "hidden_size": 2048, "intermediate_size": 6144, "num_hidden_layers": 24, "num_key_value_heads": 4,
            "moe_intermediate_size": 768, "num_experts": 128, "num_experts_per_tok": 8,
        }),
    )
}

fn gemma3() -> Value {
    json!({
        "vocab_size": 262_208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
        "num_attention_heads": 8, "num_key_value_heads": 4, "head_dim": 256, "max_position_embeddings": 131_072,
        "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "rope_theta": 1e6,
        "rope_local_base_freq": 1e4, "query_pre_attn_scalar": 256, "sliding_window": 4096,
        "sliding_window_pattern": 6, "pad_token_id": 0,
    })
}

fn bert() -> Value {
    json!({
        "vocab_size": 30_522, "hidden_size": 768, "intermediate_size": 3072, "num_hidden_layers": 12,
        "num_attention_heads": 12, "max_position_embeddings": 512, "hidden_act": "gelu", "layer_norm_eps": 1e-12,
        "type_vocab_size": 2,
    })
}

fn changed(mut settings: Value, changes: Value) -> Value {
    changes.as_object().into_iter().flatten().for_each(|(name, value)| settings[name] = value.clone());
    settings
}

impl ModelType {
    pub fn of(config: Settings) -> Result<&'static Self> {
        let class = class_of(config);
        let model_type =
            config.text("model_type")?.or(class).ok_or_else(|| invalid!("'model_type' is missing"))?;
        // So that the class, such as Qwen3MoeForCausalLM, serves as well.
        let plain =
            |name: &str| name.split("For").next().unwrap_or(name).replace('_', "").to_ascii_lowercase();
        FAMILIES.iter().find(|family| plain(family.model_type) == plain(model_type)).ok_or_else(|| {
            let known: Vec<_> = FAMILIES.iter().map(|family| family.model_type).collect();
            let class = class.map(|class| format!(" ({class})")).unwrap_or_default();
            unsupported!("unknown architecture '{model_type}'{class}; a folder may hold {}", known.join(", "))
        })
    }

    /// Sees the whole text at once, with learned positions and LayerNorm.
    pub fn is_encoder(&self) -> bool {
        self.architecture == "bert"
    }

    pub fn is_gemma(&self) -> bool {
        self.architecture == "gemma3"
    }

    /// Its GGUF files keep the two rows of each RoPE pair together.
    pub fn joins_pairs(&self) -> bool {
        self.architecture == "llama"
    }
}

pub fn class_of<'a>(config: Settings<'a>) -> Option<&'a str> {
    config.value("architectures")?[0].as_str()
}
