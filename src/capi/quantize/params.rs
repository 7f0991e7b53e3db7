//! The settings of a quantization.

use std::ffi::c_char;
use std::ptr::null;

use fancy_regex::Regex;

use crate::capi::c_enum::CEnum;
use crate::capi::ggml::ggml_type;
use crate::capi::model::ftype::llama_ftype;
use crate::capi::model::overrides::{self, llama_model_kv_override};
use crate::capi::pointers::{count, slice, text};
use crate::error::{Result, Within};
use crate::quant::TensorType;
use crate::quantize::{FileType, Importance, QuantizeLimits, QuantizeOptions};

/// `GGML_TYPE_COUNT`, which leaves the choice of a type to the quantizer.
const ANY_TYPE: CEnum<ggml_type> = CEnum::from_raw(44);

/// The type for the tensors whose names match a pattern.
#[repr(C)]
pub struct llama_model_tensor_override {
    pub pattern: *const c_char,
    pub r#type: CEnum<ggml_type>,
}

/// How much each column of one tensor matters.
#[repr(C)]
pub struct llama_model_imatrix_data {
    pub name: *const c_char,
    pub data: *const f32,
    pub size: usize,
}

/// The settings of `llama_model_quantize`.
#[repr(C)]
pub struct llama_model_quantize_params {
    /// Below 1, every CPU is used.
    pub nthread: i32,
    pub ftype: CEnum<llama_ftype>,
    /// GGML_TYPE_COUNT leaves this type and the next to `ftype`.
    pub output_tensor_type: CEnum<ggml_type>,
    pub token_embedding_type: CEnum<ggml_type>,
    pub allow_requantize: bool,
    pub quantize_output_tensor: bool,
    /// Leaves every tensor in its type.
    pub only_copy: bool,
    /// Gives all matrices the usual type of `ftype`.
    pub pure: bool,
    /// Writes a shard for each shard of the input. The output's path is then the start of their names.
    pub keep_split: bool,
    /// Only logs the types and sizes.
    pub dry_run: bool,
    /// NULL, or ends at a NULL name.
    pub imatrix: *const llama_model_imatrix_data,
    /// NULL, or ends at an empty key.
    pub kv_overrides: *const llama_model_kv_override,
    /// NULL, or ends at a NULL pattern. Each is a regular expression, and the first that matches counts.
    pub tt_overrides: *const llama_model_tensor_override,
    /// NULL, or ends at -1.
    pub prune_layers: *const i32,
    /// The most bytes for converted data that waits to be written. No more than 128 MiB are ever used.
    pub max_buf_size: usize,
}

/// Settings that ask for Q8_0.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_model_quantize_default_params() -> llama_model_quantize_params {
    crate::capi::guard::check_release();
    llama_model_quantize_params {
        nthread: 0,
        ftype: llama_ftype::LLAMA_FTYPE_MOSTLY_Q8_0.into(),
        output_tensor_type: ANY_TYPE,
        token_embedding_type: ANY_TYPE,
        allow_requantize: false,
        quantize_output_tensor: true,
        only_copy: false,
        pure: false,
        keep_split: false,
        dry_run: false,
        imatrix: null(),
        kv_overrides: null(),
        tt_overrides: null(),
        prune_layers: null(),
        max_buf_size: 8 << 30,
    }
}

impl llama_model_quantize_params {
    pub(super) unsafe fn options<'a>(&self) -> Result<QuantizeOptions<'a>> {
        // SAFETY: by the caller's contract each list is null or has its end, and lives for the call.
        unsafe {
            Ok(QuantizeOptions {
                file_type: (!self.only_copy).then(|| FileType::from_id(self.ftype.0)).transpose()?,
                output_type: chosen_type(self.output_tensor_type).within(|| "output_tensor_type")?,
                embedding_type: chosen_type(self.token_embedding_type).within(|| "token_embedding_type")?,
                tensor_types: list(self.tt_overrides, |entry| entry.pattern.is_null())
                    .map(|entry| entry.read())
                    .collect::<Result<_>>()?,
                leave_output: !self.quantize_output_tensor,
                pure: self.pure,
                allow_requantize: self.allow_requantize,
                importance: (!self.imatrix.is_null()).then(|| importance(self.imatrix)).transpose()?,
                keys: overrides::read(self.kv_overrides)?,
                pruned_layers: list(self.prune_layers, |&layer| layer == -1)
                    .map(|&layer| count(layer, "a layer to prune"))
                    .collect::<Result<_>>()?,
                keep_shards: self.keep_split,
                limits: QuantizeLimits {
                    threads: if self.nthread > 0 {
                        self.nthread as usize
                    } else {
                        QuantizeLimits::NONE.threads
                    },
                    buffer_bytes: if self.max_buf_size > 0 {
                        self.max_buf_size
                    } else {
                        QuantizeLimits::NONE.buffer_bytes
                    },
                },
            })
        }
    }
}

impl llama_model_tensor_override {
    unsafe fn read(&self) -> Result<(Regex, TensorType)> {
        // SAFETY: the caller's contract.
        let pattern = String::from_utf8_lossy(unsafe { text(self.pattern, "pattern") }?);
        let read = || -> Result<_> {
            let regex = Regex::new(&pattern).map_err(|error| invalid!("{error}"))?;
            Ok((regex, TensorType::from_id(self.r#type.0 as u32)?))
        };
        read().within(|| format!("the tensor type for '{pattern}'"))
    }
}

fn chosen_type(ty: CEnum<ggml_type>) -> Result<Option<TensorType>> {
    (ty.0 < ANY_TYPE.0).then(|| TensorType::from_id(ty.0 as u32)).transpose()
}

/// The entries before the end of a list, which may be null.
unsafe fn list<'a, T: 'a>(first: *const T, is_end: impl Fn(&T) -> bool) -> impl Iterator<Item = &'a T> {
    // SAFETY: by the caller's contract every entry up to the end exists.
    (0..).map_while(move |at| unsafe { first.wrapping_add(at).as_ref() }.filter(|entry| !is_end(entry)))
}

unsafe fn importance<'a>(first: *const llama_model_imatrix_data) -> Result<Importance<'a>> {
    let mut all = Importance::new();
    // SAFETY: the caller's contract.
    for entry in unsafe { list(first, |entry| entry.name.is_null()) } {
        // SAFETY: the caller's contract.
        let (name, values) =
            unsafe { (text(entry.name, "name")?, slice(entry.data, entry.size, "imatrix data")?) };
        // No tensor has a name that is not UTF-8.
        if let Ok(name) = str::from_utf8(name) {
            all.entry(name).or_insert(values);
        }
    }
    Ok(all)
}
