//! Loading LoRA adapters, and who frees them.

#![allow(clippy::undocumented_unsafe_blocks, reason = "every block only calls the C interface")]

use std::ptr::null_mut;
use std::sync::Arc;

use llama::capi::adapter::*;
use tempfile::tempdir;

use super::model::copied;
use crate::support::{Gguf, Loaded, Tiny, c_path, last_error};

const FIRST: &str = "blk.0.attn_q.weight.lora_a";
const SECOND: &str = "blk.0.attn_q.weight.lora_b";

pub fn lora() -> Gguf {
    Gguf::default()
        .key("general.architecture", "llama")
        .key("general.type", "adapter")
        .key("adapter.type", "lora")
        .key("adapter.lora.alpha", 8.0_f32)
        .tensor(FIRST, &[64, 2], &[0.5; 128])
        .tensor(SECOND, &[2, 64], &[0.5; 128])
}

fn load(model: &Loaded, file: &Gguf) -> *mut llama_adapter_lora {
    let folder = tempdir().unwrap();
    unsafe { llama_adapter_lora_init(model.0, c_path(&file.write(&folder, "lora.gguf")).as_ptr()) }
}

#[test]
fn an_adapter_tells_its_metadata() {
    let model = Loaded::new(&Tiny::new("llama").gguf());
    let plain = load(&model, &lora());
    let activated = load(&model, &lora().key("adapter.alora.invocation_tokens", vec![7_u32, 9]));
    unsafe {
        assert_eq!(llama_adapter_meta_count(activated), 4);
        let alpha =
            |buffer, size| llama_adapter_meta_val_str(plain, c"adapter.lora.alpha".as_ptr(), buffer, size);
        assert_eq!(copied(32, alpha).1, "8.000000");
        assert_eq!(
            copied(32, |buffer, size| llama_adapter_meta_key_by_index(plain, 2, buffer, size)).1,
            "adapter.type"
        );
        assert_eq!(
            copied(32, |buffer, size| llama_adapter_meta_val_str_by_index(plain, 2, buffer, size)).1,
            "lora"
        );

        let counts = [plain, activated, null_mut()]
            .map(|adapter| llama_adapter_get_alora_n_invocation_tokens(adapter));
        assert_eq!(counts, [0, 2, 0]);
        assert_eq!(*llama_adapter_get_alora_invocation_tokens(activated).cast::<[i32; 2]>(), [7, 9]);
    }
}

#[test]
fn an_adapter_that_does_not_fit_is_refused_with_the_cause() {
    let model = Loaded::new(&Tiny::new("llama").gguf());
    for (file, cause) in [
        (Tiny::new("llama").gguf(), "not a LoRA adapter"),
        (lora().key("general.architecture", "qwen2"), "'qwen2'"),
        (lora().without(SECOND), "lora_b' is missing"),
        (lora().tensor(FIRST, &[32, 2], &[0.5; 64]), "does not fit"),
    ] {
        assert!(load(&model, &file).is_null());
        assert!(last_error().contains(cause), "{}", last_error());
    }
    assert!(load(&Loaded(null_mut()), &lora()).is_null());
}

#[test]
fn an_adapter_goes_when_it_or_its_model_is_freed() {
    let model = Loaded::new(&Tiny::new("llama").gguf());
    let adapters = [load(&model, &lora()), load(&model, &lora())];
    let weights = adapters.map(|adapter| Arc::downgrade(unsafe { &(*adapter).lora }));
    let alive = || weights.each_ref().map(|weights| weights.strong_count() > 0);
    llama_adapter_lora_free(adapters[0]);
    llama_adapter_lora_free(null_mut());
    assert_eq!(alive(), [false, true]);
    drop(model);
    assert_eq!(alive(), [false, false]);
}
