//! File types: the mixes of tensor types that a model can be quantized to.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char};

use zerocopy::{Immutable, IntoBytes, TryFromBytes};

use self::llama_ftype::*;
use crate::capi::c_enum::CEnum;
use crate::quant::TensorType;
use crate::source::Source;

/// The type of most of a model's matrices.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Immutable, IntoBytes, TryFromBytes)]
pub enum llama_ftype {
    LLAMA_FTYPE_ALL_F32 = 0,
    LLAMA_FTYPE_MOSTLY_F16 = 1,
    LLAMA_FTYPE_MOSTLY_Q4_0 = 2,
    LLAMA_FTYPE_MOSTLY_Q4_1 = 3,
    LLAMA_FTYPE_MOSTLY_Q8_0 = 7,
    LLAMA_FTYPE_MOSTLY_Q5_0 = 8,
    LLAMA_FTYPE_MOSTLY_Q5_1 = 9,
    LLAMA_FTYPE_MOSTLY_Q2_K = 10,
    LLAMA_FTYPE_MOSTLY_Q3_K_S = 11,
    LLAMA_FTYPE_MOSTLY_Q3_K_M = 12,
    LLAMA_FTYPE_MOSTLY_Q3_K_L = 13,
    LLAMA_FTYPE_MOSTLY_Q4_K_S = 14,
    LLAMA_FTYPE_MOSTLY_Q4_K_M = 15,
    LLAMA_FTYPE_MOSTLY_Q5_K_S = 16,
    LLAMA_FTYPE_MOSTLY_Q5_K_M = 17,
    LLAMA_FTYPE_MOSTLY_Q6_K = 18,
    LLAMA_FTYPE_MOSTLY_IQ2_XXS = 19,
    LLAMA_FTYPE_MOSTLY_IQ2_XS = 20,
    LLAMA_FTYPE_MOSTLY_Q2_K_S = 21,
    LLAMA_FTYPE_MOSTLY_IQ3_XS = 22,
    LLAMA_FTYPE_MOSTLY_IQ3_XXS = 23,
    LLAMA_FTYPE_MOSTLY_IQ1_S = 24,
    LLAMA_FTYPE_MOSTLY_IQ4_NL = 25,
    LLAMA_FTYPE_MOSTLY_IQ3_S = 26,
    LLAMA_FTYPE_MOSTLY_IQ3_M = 27,
    LLAMA_FTYPE_MOSTLY_IQ2_S = 28,
    LLAMA_FTYPE_MOSTLY_IQ2_M = 29,
    LLAMA_FTYPE_MOSTLY_IQ4_XS = 30,
    LLAMA_FTYPE_MOSTLY_IQ1_M = 31,
    LLAMA_FTYPE_MOSTLY_BF16 = 32,
    LLAMA_FTYPE_MOSTLY_TQ1_0 = 36,
    LLAMA_FTYPE_MOSTLY_TQ2_0 = 37,
    LLAMA_FTYPE_MOSTLY_MXFP4_MOE = 38,
    LLAMA_FTYPE_MOSTLY_NVFP4 = 39,
    LLAMA_FTYPE_MOSTLY_Q1_0 = 40,
    LLAMA_FTYPE_MOSTLY_Q2_0 = 41,
    LLAMA_FTYPE_MOSTLY_F8_E4M3 = 42,
    /// A flag on another value: the file does not say, so the type was taken from its tensors.
    LLAMA_FTYPE_GUESSED = 1024,
}

const GUESSED: &str = "(guessed) ";

/// A name in the form for a guessed type, whose tail is the plain form.
macro_rules! name {
    ($name:literal) => {
        concat!("(guessed) ", $name, "\0")
    };
}

/// Each file type with its name, and the tensor type that suggests it.
const FILE_TYPES: &[(llama_ftype, &str, Option<TensorType>)] = &[
    (LLAMA_FTYPE_ALL_F32, name!("all F32"), Some(TensorType::F32)),
    (LLAMA_FTYPE_MOSTLY_F16, name!("F16"), Some(TensorType::F16)),
    (LLAMA_FTYPE_MOSTLY_Q4_0, name!("Q4_0"), Some(TensorType::Q4_0)),
    (LLAMA_FTYPE_MOSTLY_Q4_1, name!("Q4_1"), Some(TensorType::Q4_1)),
    (LLAMA_FTYPE_MOSTLY_Q8_0, name!("Q8_0"), Some(TensorType::Q8_0)),
    (LLAMA_FTYPE_MOSTLY_Q5_0, name!("Q5_0"), Some(TensorType::Q5_0)),
    (LLAMA_FTYPE_MOSTLY_Q5_1, name!("Q5_1"), Some(TensorType::Q5_1)),
    (LLAMA_FTYPE_MOSTLY_Q2_K, name!("Q2_K - Medium"), Some(TensorType::Q2_K)),
    (LLAMA_FTYPE_MOSTLY_Q3_K_S, name!("Q3_K - Small"), None),
    (LLAMA_FTYPE_MOSTLY_Q3_K_M, name!("Q3_K - Medium"), Some(TensorType::Q3_K)),
    (LLAMA_FTYPE_MOSTLY_Q3_K_L, name!("Q3_K - Large"), None),
    (LLAMA_FTYPE_MOSTLY_Q4_K_S, name!("Q4_K - Small"), None),
    (LLAMA_FTYPE_MOSTLY_Q4_K_M, name!("Q4_K - Medium"), Some(TensorType::Q4_K)),
    (LLAMA_FTYPE_MOSTLY_Q5_K_S, name!("Q5_K - Small"), None),
    (LLAMA_FTYPE_MOSTLY_Q5_K_M, name!("Q5_K - Medium"), Some(TensorType::Q5_K)),
    (LLAMA_FTYPE_MOSTLY_Q6_K, name!("Q6_K"), Some(TensorType::Q6_K)),
    (LLAMA_FTYPE_MOSTLY_IQ2_XXS, name!("IQ2_XXS - 2.0625 bpw"), Some(TensorType::IQ2_XXS)),
    (LLAMA_FTYPE_MOSTLY_IQ2_XS, name!("IQ2_XS - 2.3125 bpw"), Some(TensorType::IQ2_XS)),
    (LLAMA_FTYPE_MOSTLY_Q2_K_S, name!("Q2_K - Small"), None),
    (LLAMA_FTYPE_MOSTLY_IQ3_XS, name!("IQ3_XS - 3.3 bpw"), None),
    (LLAMA_FTYPE_MOSTLY_IQ3_XXS, name!("IQ3_XXS - 3.0625 bpw"), Some(TensorType::IQ3_XXS)),
    (LLAMA_FTYPE_MOSTLY_IQ1_S, name!("IQ1_S - 1.5625 bpw"), Some(TensorType::IQ1_S)),
    (LLAMA_FTYPE_MOSTLY_IQ4_NL, name!("IQ4_NL - 4.5 bpw"), Some(TensorType::IQ4_NL)),
    (LLAMA_FTYPE_MOSTLY_IQ3_S, name!("IQ3_S - 3.4375 bpw"), Some(TensorType::IQ3_S)),
    (LLAMA_FTYPE_MOSTLY_IQ3_M, name!("IQ3_S mix - 3.66 bpw"), None),
    (LLAMA_FTYPE_MOSTLY_IQ2_S, name!("IQ2_S - 2.5 bpw"), Some(TensorType::IQ2_S)),
    (LLAMA_FTYPE_MOSTLY_IQ2_M, name!("IQ2_M - 2.7 bpw"), None),
    (LLAMA_FTYPE_MOSTLY_IQ4_XS, name!("IQ4_XS - 4.25 bpw"), Some(TensorType::IQ4_XS)),
    (LLAMA_FTYPE_MOSTLY_IQ1_M, name!("IQ1_M - 1.75 bpw"), Some(TensorType::IQ1_M)),
    (LLAMA_FTYPE_MOSTLY_BF16, name!("BF16"), Some(TensorType::BF16)),
    (LLAMA_FTYPE_MOSTLY_TQ1_0, name!("TQ1_0 - 1.69 bpw ternary"), Some(TensorType::TQ1_0)),
    (LLAMA_FTYPE_MOSTLY_TQ2_0, name!("TQ2_0 - 2.06 bpw ternary"), Some(TensorType::TQ2_0)),
    (LLAMA_FTYPE_MOSTLY_MXFP4_MOE, name!("MXFP4 MoE"), None),
    (LLAMA_FTYPE_MOSTLY_NVFP4, name!("NVFP4"), Some(TensorType::NVFP4)),
    (LLAMA_FTYPE_MOSTLY_Q1_0, name!("Q1_0"), Some(TensorType::Q1_0)),
    (LLAMA_FTYPE_MOSTLY_Q2_0, name!("Q2_0"), Some(TensorType::Q2_0)),
    (LLAMA_FTYPE_MOSTLY_F8_E4M3, name!("F8_E4M3"), Some(TensorType::F8_E4M3)),
];

pub(super) fn name(ftype: CEnum<llama_ftype>) -> &'static CStr {
    let plain = ftype.0 & !(LLAMA_FTYPE_GUESSED as i32);
    let known = FILE_TYPES.iter().find(|&&(known, ..)| known as i32 == plain);
    let name = known.map_or(name!("unknown, may not work"), |&(_, name, _)| name);
    let start = if plain == ftype.0 { GUESSED.len() } else { 0 };
    CStr::from_bytes_until_nul(&name.as_bytes()[start..]).unwrap_or_default()
}

/// What the file says, or else a guess from the tensor type that it has most of.
pub(super) fn of(source: &Source) -> CEnum<llama_ftype> {
    if let Ok(Some(stated)) = source.metadata.get("general.file_type") {
        return CEnum::from_raw(stated);
    }
    let mut counts = BTreeMap::<_, usize>::new();
    source.tensors.iter().for_each(|tensor| *counts.entry(tensor.ty).or_default() += 1);
    let commonest = counts.into_iter().max_by_key(|&(_, count)| count).map_or(TensorType::F32, |(ty, _)| ty);
    let guess = FILE_TYPES.iter().find(|&&(.., ty)| ty == Some(commonest));
    CEnum::from_raw(
        guess.map_or(LLAMA_FTYPE_ALL_F32, |&(ftype, ..)| ftype) as i32 | LLAMA_FTYPE_GUESSED as i32,
    )
}

/// The name of a file type, such as "Q4_K - Medium". Never NULL.
#[unsafe(no_mangle)]
pub extern "C-unwind" fn llama_ftype_name(ftype: CEnum<llama_ftype>) -> *const c_char {
    name(ftype).as_ptr()
}
