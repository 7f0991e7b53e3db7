//! Where the IQ1, IQ2 and IQ3 types keep their fields: the inverse of `kernels/formats/iq*.rs`.

use super::search::LaneChoice;
use crate::quant::TensorType::{self, *};

/// Sets bits from `bit` on, counted from the start of byte `byte`.
fn put(block: &mut [u8], byte: usize, bit: usize, value: u16) {
    let bytes = (u32::from(value) << (bit % 8)).to_le_bytes();
    block[byte + bit / 8..].iter_mut().zip(bytes).for_each(|(target, byte)| *target |= byte);
}

/// Into a block of zeros. `scale` is a 16-bit float.
pub fn put_scale(ty: TensorType, block: &mut [u8], scale: u16) {
    match ty {
        IQ1_M => (0..4).for_each(|nibble| put(block, 48, 16 * nibble + 12, (scale >> (4 * nibble)) & 15)),
        _ => put(block, 0, 0, scale),
    }
}

/// The weights from `8 * eight` on, with a bit in `signs` for each negative one. Their group's fields are set too.
pub fn put_eight(ty: TensorType, block: &mut [u8], eight: usize, choice: LaneChoice, signs: u8) {
    let (part, within, sixteen) = (eight / 4, eight % 4, eight / 2);
    let (scale, shift, signs) = (u16::from(choice.multiple / 2), choice.shift as u16, u16::from(signs));
    let [point, second] = choice.points;
    let mut put = |byte, bit, value| put(block, byte, bit, value);
    match ty {
        IQ1_S => {
            put(2 + eight, 0, point & 255);
            put(34 + 2 * part, 3 * within, point >> 8);
            put(34 + 2 * part, 12, scale | (shift << 3));
        }
        IQ1_M => {
            put(eight, 0, point & 255);
            put(32, 4 * eight, (point >> 8) | (shift << 3));
            put(48 + sixteen / 4 * 2, sixteen % 4 * 3, scale);
        }
        IQ2_XXS => {
            put(2 + 8 * part + within, 0, point);
            put(6 + 8 * part, 7 * within, signs & 127);
            put(6 + 8 * part, 28, scale);
        }
        IQ2_XS => {
            put(2 + 2 * eight, 0, point | ((signs & 127) << 9));
            put(66, 4 * sixteen, scale);
        }
        IQ2_S => {
            put(2 + eight, 0, point & 255);
            put(34 + eight, 0, signs);
            put(66, 2 * eight, point >> 8);
            put(74, 4 * sixteen, scale);
        }
        IQ3_XXS => {
            put(2 + 2 * eight, 0, point | (second << 8));
            put(66 + 4 * part, 7 * within, signs & 127);
            put(66 + 4 * part, 28, scale);
        }
        IQ3_S => {
            put(2 + 2 * eight, 0, (point & 255) | (second << 8));
            put(66, 2 * eight, (point >> 8) | (second >> 8 << 1));
            put(74 + eight, 0, signs);
            put(106, 4 * part, scale);
        }
        _ => unreachable!("no other type has a codebook of points"),
    }
}
