//! A model in a few words, for people and in upstream's terms.

use std::ffi::CString;

use super::ftype::{self, llama_ftype};
use super::llama_model;
use crate::capi::c_enum::CEnum;
use crate::capi::pointers::c_string;
use crate::model::Config;

/// Such as "qwen3 0.6B Q4_0".
pub(super) fn description(config: &Config, ftype: CEnum<llama_ftype>) -> CString {
    let file_type = ftype::name(ftype).to_string_lossy();
    c_string(format!("{} {} {file_type}", config.architecture, config.size_label).as_bytes())
}

pub(super) fn log_summary(loaded: &llama_model) {
    let (config, n_tokens) = (&loaded.model.config, loaded.model.vocab.len());
    let seconds = loaded.load_us as f64 / 1e6;
    if loaded.description.is_empty() {
        return log_info!("libllama-rs: loaded a vocabulary of {n_tokens} tokens in {seconds:.2} s");
    }
    log_info!(
        "libllama-rs: loaded {} in {seconds:.2} s: {:.1} MiB, {} layers of width {}, {n_tokens} tokens, context {}",
        loaded.description.to_string_lossy(),
        loaded.model.weight_bytes() as f64 / f64::from(1 << 20),
        config.n_layer,
        config.n_embd,
        config.n_ctx_train,
    );
}
