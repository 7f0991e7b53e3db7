//! Quick encoders for the KV cache, where each row is quantized once, as it is computed.

use half::{bf16, f16};
use llama_rs_quant::TensorType;

pub fn encode_bf16(values: &[f32], row: &mut [u8]) {
    for (&value, bytes) in values.iter().zip(row.as_chunks_mut().0) {
        *bytes = bf16::from_f32(value).to_le_bytes();
    }
}

fn inverse(scale: f32) -> f32 {
    if scale.abs() > 1e-30 { 1.0 / scale } else { 0.0 }
}

/// The value farthest from zero.
fn extreme(values: &[f32; 32]) -> f32 {
    values.iter().fold(0.0, |extreme, &value| if value.abs() > extreme.abs() { value } else { extreme })
}

fn store_half(value: f32, bytes: &mut [u8]) {
    bytes[..2].copy_from_slice(&f16::from_f32(value).to_le_bytes());
}

/// The last sixteen bytes of a block: the low nibbles hold the first half of the codes.
fn store_nibbles(codes: &[u8; 32], block: &mut [u8]) {
    let start = block.len() - 16;
    for (index, byte) in block[start..].iter_mut().enumerate() {
        *byte = (codes[index] & 15) | (codes[index + 16] << 4);
    }
}

/// One block of Q4_0, Q4_1, Q5_0 or Q5_1.
pub fn encode_nibbles(ty: TensorType, values: &[f32; 32], block: &mut [u8]) {
    let five_bits = matches!(ty, TensorType::Q5_0 | TensorType::Q5_1);
    let top: u8 = if five_bits { 31 } else { 15 };
    let (scale, min) = if matches!(ty, TensorType::Q4_1 | TensorType::Q5_1) {
        let min = values.iter().copied().fold(f32::INFINITY, f32::min);
        store_half(min, &mut block[2..]);
        ((values.iter().copied().fold(min, f32::max) - min) / f32::from(top), min)
    } else {
        // Code 0 lies one step farther out than the top code, so it takes the extreme, whatever its sign.
        let extreme = extreme(values);
        (-extreme / f32::from(top / 2 + 1), extreme)
    };
    store_half(scale, block);
    let inverse = inverse(scale);
    let codes = values.map(|value| (((value - min) * inverse + 0.5) as u8).min(top));
    store_nibbles(&codes, block);
    if five_bits {
        let bits = codes.iter().rev().fold(0, |bits, &code| (bits << 1) | u32::from(code >> 4));
        let start = block.len() - 20;
        block[start..start + 4].copy_from_slice(&bits.to_le_bytes());
    }
}

/// Takes the nearest entries of the ascending `table`, then the scale with the least squared error.
pub fn encode_iq4_nl(values: &[f32; 32], table: &[i8; 16], block: &mut [u8; 18]) {
    let table = table.map(f32::from);
    let inverse = inverse(extreme(values) / table[0]);
    let nearest = |value: f32| table.windows(2).filter(|pair| 2.0 * value > pair[0] + pair[1]).count() as u8;
    let codes = values.map(|value| nearest(value * inverse));
    let entries = codes.map(|code| table[usize::from(code)]);
    let dot = |other: &[f32; 32]| entries.iter().zip(other).map(|(entry, other)| entry * other).sum::<f32>();
    store_half(dot(values) / dot(&entries), block);
    store_nibbles(&codes, block);
}
