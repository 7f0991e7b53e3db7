//! The parameters of a model that are about GPUs.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use super::params::llama_model_params;
use super::params::llama_split_mode::*;
use crate::backend::ggml::{GpuRequest, Gpus, Registry, SplitMode};
use crate::capi::host_ggml;
use crate::error::Result;

/// The elements of a list before the one that ends it.
unsafe fn until<'a, T>(list: *const T, is_last: impl Fn(&T) -> bool) -> Option<&'a [T]> {
    // SAFETY: by the caller's contract the list is null, or has such an element.
    unsafe {
        let len = || (0..).take_while(|&index| !is_last(&*list.add(index))).count();
        (!list.is_null()).then(|| std::slice::from_raw_parts(list, len()))
    }
}

/// `None` if all runs on the CPU.
pub(super) unsafe fn gpus(params: &llama_model_params) -> Result<Option<Gpus>> {
    if cfg!(cpu_only) {
        return Ok(None);
    }
    // SAFETY: the caller's contract.
    let (devices, overrides) = unsafe {
        (
            until(params.devices, |device| device.is_null()),
            until(params.tensor_buft_overrides, |own| own.pattern.is_null()),
        )
    };
    // SAFETY: the devices are those of the caller's ggml.
    let has_named_gpu =
        devices.unwrap_or_default().iter().any(|&device| unsafe { host_ggml::is_gpu(device) });
    if params.vocab_only || (devices.is_some() && !has_named_gpu && overrides.is_none()) {
        return Ok(None);
    }
    let Some(registry) = Registry::open(has_named_gpu)? else { return Ok(None) };

    let split_mode = match params.split_mode.get()? {
        LLAMA_SPLIT_MODE_NONE => SplitMode::Only(params.main_gpu.try_into().ok()),
        LLAMA_SPLIT_MODE_LAYER => SplitMode::Layers,
        LLAMA_SPLIT_MODE_ROW | LLAMA_SPLIT_MODE_TENSOR => SplitMode::Tensors,
    };
    // SAFETY: by the caller's contract the handles are ggml's, the patterns C strings, and each device has a share.
    unsafe {
        let device = |device: &*mut c_void| NonNull::new(*device).map(|device| registry.device(device));
        let overrides = overrides.unwrap_or_default().iter().map(|own| {
            let pattern = CStr::from_ptr(own.pattern)
                .to_str()
                .map_err(|_| invalid!("a tensor override is not UTF-8"))?;
            let buffer_type = NonNull::new(own.buft)
                .ok_or_else(|| invalid!("the tensor override '{pattern}' has no buffer type"))?;
            Ok((pattern, registry.buffer_type(buffer_type)))
        });
        let request = GpuRequest {
            devices: devices.map(|devices| devices.iter().filter_map(device).collect()),
            n_gpu_layers: params.n_gpu_layers.try_into().unwrap_or(usize::MAX),
            split_mode,
            tensor_split: &|index| {
                if params.tensor_split.is_null() { 0.0 } else { *params.tensor_split.add(index) }
            },
            overrides: overrides.collect::<Result<_>>()?,
        };
        Gpus::choose(&registry, request)
    }
}
