//! Upstream's numbers for architectures and keys, with which libmtmd describes the small models that it embeds.

use std::ffi::{CStr, c_char};

use super::cxx::CxxString;
use crate::capi::guard::report;
use crate::model::Family;

const UNKNOWN: (i32, &CStr) = (180, c"(unknown)");

/// An architecture that libmtmd names, so that its refusal names it too.
const TINY_VOCA: (i32, &CStr) = (169, c"tiny-voca");

fn architectures() -> impl Iterator<Item = (i32, &'static CStr)> {
    Family::all().map(|family| (family.number, family.name)).chain([TINY_VOCA])
}

/// From `enum llm_kv`: those that libmtmd uses. A name that starts with a dot follows the architecture's.
const KEYS: &[(i32, &str)] = &[
    (1, "general.architecture"),
    (27, ".vocab_size"),
    (29, ".context_length"),
    (30, ".embedding_length"),
    (34, ".block_count"),
    (39, ".feed_forward_length"),
    (67, ".logit_scale"),
    (109, ".attention.head_count"),
    (110, ".attention.head_count_kv"),
    (113, ".attention.key_length"),
    (114, ".attention.value_length"),
    (115, ".attention.layer_norm_epsilon"),
    (116, ".attention.layer_norm_rms_epsilon"),
    (119, ".attention.causal"),
    (194, ".rope.freq_base"),
    (203, ".rope.scaling.finetuned"),
    (223, "tokenizer.ggml.model"),
];

fn name_of(architecture: i32) -> &'static CStr {
    architectures().find(|&(id, _)| id == architecture).unwrap_or(UNKNOWN).1
}

#[unsafe(export_name = "_Z15llama_arch_name8llm_arch")]
extern "C" fn arch_name(architecture: i32) -> *const c_char {
    name_of(architecture).as_ptr()
}

#[unsafe(export_name = "_Z22llama_arch_from_stringRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE")]
extern "C" fn arch_from_string(name: &CxxString) -> i32 {
    architectures().find(|(_, known)| known.to_bytes() == name.bytes()).unwrap_or(UNKNOWN).0
}

#[unsafe(export_name = "_Z18llama_arch_kv_nameB5cxx118llm_arch6llm_kv")]
extern "C" fn arch_kv_name(architecture: i32, key: i32) -> CxxString {
    CxxString::new(&match KEYS.iter().find(|&&(id, _)| id == key) {
        Some((_, name)) if name.starts_with('.') => {
            format!("{}{name}", name_of(architecture).to_string_lossy())
        }
        Some(&(_, name)) => name.to_owned(),
        None => {
            report(&format!("llama_arch_kv_name does not know key {key}"));
            format!("unknown.{key}")
        }
    })
}
