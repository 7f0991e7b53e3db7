//! Hugging Face folders, from loading to generating. In an input, a NUL and a letter start each of `FILES`.

use std::fs;

use serde_json::{Value, json};

use super::{exercise, filler, scratch, smallest};
use crate::support::folder::{Folder, safetensors};
use crate::support::{Tensor, Tiny};

/// Of a safetensors file an input holds the table alone.
const FILES: [&str; 15] = [
    "config.json",
    "tokenizer.json",
    "model.safetensors",
    "tokenizer_config.json",
    "special_tokens_map.json",
    "generation_config.json",
    "tokenizer.model",
    "added_tokens.json",
    "chat_template.jinja",
    "chat_template.json",
    "modules.json",
    "pool/config.json",
    "model.safetensors.index.json",
    "a.safetensors",
    "b.safetensors",
];
const WEIGHT_BYTES: usize = 128 << 10;

pub fn run(input: &[u8]) -> bool {
    let folder = scratch("folder");
    fs::create_dir_all(folder.join("pool")).unwrap();
    for part in input.split(|&byte| byte == 0) {
        let Some((letter, contents)) = part.split_first() else { continue };
        let Some(name) = FILES.get(usize::from(letter.wrapping_sub(b'a'))) else { continue };
        let bytes = match name.ends_with(".safetensors") {
            true => [&(contents.len() as u64).to_le_bytes(), contents, &filler(WEIGHT_BYTES)].concat(),
            false => contents.to_vec(),
        };
        fs::write(folder.join(name), bytes).unwrap();
    }
    let accepted = exercise::model_at(&folder, input.len());
    fs::remove_dir_all(&folder).unwrap();
    accepted
}

fn file(name: &str, contents: impl AsRef<[u8]>) -> Vec<u8> {
    let letter = b'a' + FILES.iter().position(|&known| known == name).unwrap() as u8;
    [&[0, letter], contents.as_ref()].concat()
}

fn json_file(name: &str, contents: &Value) -> Vec<u8> {
    file(name, contents.to_string())
}

fn table(name: &str, tensors: &[Tensor]) -> Vec<u8> {
    let bytes = safetensors(tensors);
    let (len, rest) = bytes.split_first_chunk().unwrap();
    file(name, &rest[..u64::from_le_bytes(*len) as usize])
}

fn tokenizers() -> [Vec<u8>; 4] {
    let added =
        json!([{"id": 4, "content": "<s>", "special": true}, {"id": 5, "content": "</s>", "special": true}]);
    let template = json!({
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}],
        "pair": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}, {"Sequence": {"id": "B"}}],
    });
    let vocab = json!({"a": 0, "b": 1, "ab": 2, "<0x0A>": 3});
    let byte_level = json!({
        "added_tokens": added,
        "normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}]},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
            {"type": "Digits", "individual_digits": true},
            {"type": "ByteLevel", "add_prefix_space": false, "use_regex": true},
        ]},
        "post_processor": template,
        "model": {"type": "BPE", "vocab": vocab, "merges": [["a", "b"]]},
    });
    let fallback = json!({
        "added_tokens": added,
        "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
        "model": {"type": "BPE", "byte_fallback": true, "vocab": vocab, "merges": ["a b"]},
    });
    let word_piece = json!({
        "added_tokens": added,
        "normalizer": {"type": "BertNormalizer", "lowercase": true},
        "post_processor": template,
        "model": {"type": "WordPiece", "continuing_subword_prefix": "##", "vocab": {"a": 0, "##b": 1}},
    });
    let piece = b"\x0a\x0a\x0a\x01a\x15\x01\x01\x80\xbf\x18\x01";
    let sentence_piece =
        [file("tokenizer.model", piece.repeat(3)), json_file("added_tokens.json", &json!({"x": 7}))];
    let [byte_level, fallback, word_piece] =
        [byte_level, fallback, word_piece].map(|tokenizer| json_file("tokenizer.json", &tokenizer));
    [byte_level, fallback, word_piece, sentence_piece.concat()]
}

fn optional_files() -> Vec<u8> {
    let settings = json!({
        "add_bos_token": true,
        "bos_token": {"content": "<s>"},
        "added_tokens_decoder": {"6": {"content": "<|im_end|>", "special": true}},
        "chat_template": [{"name": "default", "template": "x"}, {"name": "tool_use", "template": "y"}],
    });
    [
        json_file("tokenizer_config.json", &settings),
        json_file("special_tokens_map.json", &json!({"eos_token": "</s>"})),
        json_file("generation_config.json", &json!({"top_k": 20, "temperature": 0.6})),
        json_file("modules.json", &json!([{"type": "Pooling", "path": "pool"}])),
        json_file("pool/config.json", &json!({"pooling_mode": "lasttoken"})),
    ]
    .concat()
}

fn families() -> [Folder; 5] {
    let folder = |architecture| {
        let tiny = Tiny { n_layer: 1, ..smallest(architecture) };
        let mut folder = Folder::new(&tiny);
        folder.config["head_dim"] = tiny.head_dim.into();
        folder
    };
    let mut gemma = folder("qwen3");
    gemma.config["model_type"] = "gemma3_text".into();
    gemma.tensors.retain(|tensor| tensor.name != "lm_head.weight");
    let norm = gemma.tensors.iter().find(|tensor| tensor.name.contains("input_layernorm")).unwrap().clone();
    for name in ["pre_feedforward", "post_feedforward"] {
        gemma.tensors.push(Tensor { name: norm.name.replace("input", name), ..norm.clone() });
    }
    [folder("llama"), folder("qwen2"), folder("qwen3"), folder("qwen3moe"), gemma]
}

pub fn seeds() -> Vec<Vec<u8>> {
    let scalings = [
        json!({"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 16}),
        json!({"type": "yarn", "factor": 4, "attention_factor": 1.5}),
        Value::Null,
    ];
    let mut seeds = Vec::new();
    for (index, Folder { mut config, tensors }) in families().into_iter().enumerate() {
        config["rope_scaling"] = scalings.get(index).cloned().unwrap_or_default();
        let (config, whole) = (json_file("config.json", &config), table("model.safetensors", &tensors));
        for tokenizer in tokenizers() {
            seeds.push([config.clone(), tokenizer, optional_files(), whole.clone()].concat());
        }
        let (first, second) = tensors.split_at(4);
        let index = json!({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}});
        let [tokenizer, ..] = tokenizers();
        let shards = [table("a.safetensors", first), table("b.safetensors", second)].concat();
        let index = json_file("model.safetensors.index.json", &index);
        seeds.push([config, tokenizer, file("chat_template.jinja", "{{ x }}"), index, shards].concat());
    }
    seeds
}
