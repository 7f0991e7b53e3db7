//! Breaks the tie when several tokens have names that fit one role, as `<|im_end|>` and `<|endoftext|>` both
//! fit the end of a turn.
//!
//! llama.cpp takes whichever it meets first in a `std::unordered_map`. Programs can see the choice, so this
//! reproduces the order of that map in libstdc++: buckets by how late they got their first key, and within a
//! bucket the latest key first.

use super::tokens::VocabTokens;

/// libstdc++'s bucket counts, over the sizes that real vocabularies have.
#[rustfmt::skip]
const BUCKET_COUNTS: &[u64] = &[
    257, 277, 293, 313, 337, 359, 383, 409, 439, 467, 503, 541, 577, 619, 661, 709, 761, 823, 887, 953, 1031,
    1109, 1193, 1289, 1381, 1493, 1613, 1741, 1879, 2029, 2179, 2357, 2549, 2753, 2971, 3209, 3469, 3739, 4027,
    4349, 4703, 5087, 5503, 5953, 6427, 6949, 7517, 8123, 8783, 9497, 10273, 11113, 12011, 12983, 14033, 15173,
    16411, 17749, 19183, 20753, 22447, 24281, 26267, 28411, 30727, 33223, 35933, 38873, 42043, 45481, 49201,
    53201, 57557, 62233, 67307, 72817, 78779, 85229, 92203, 99733, 107897, 116731, 126271, 136607, 147793,
    159871, 172933, 187091, 202409, 218971, 236897, 256279, 277261, 299951,
    324503, 351061, 379787, 410857, 444487, 480881, 520241, 562841,
];

pub fn first(candidates: &[i32], tokens: &VocabTokens) -> Option<i32> {
    if candidates.len() < 2 {
        return candidates.first().copied();
    }
    let len = tokens.len() as u64;
    let n_buckets = BUCKET_COUNTS.iter().copied().find(|&count| count >= len).unwrap_or(len);
    let bucket = |text| murmur(text) % n_buckets;
    let buckets: Vec<u64> = candidates.iter().map(|&id| bucket(tokens.text(id))).collect();
    let mut openers = candidates.to_vec();
    for (id, text) in tokens.iter() {
        let own = bucket(text);
        for (opener, _) in openers.iter_mut().zip(&buckets).filter(|&(_, &other)| other == own) {
            *opener = id.min(*opener);
        }
    }
    openers.into_iter().zip(candidates).max().map(|(_, &id)| id)
}

/// MurmurHash64A with the seed of `std::hash<std::string>`.
fn murmur(text: &[u8]) -> u64 {
    const FACTOR: u64 = 0xC6A4_A793_5BD1_E995;
    let fold = |value: u64| value ^ value >> 47;
    let (words, tail) = text.as_chunks();
    let mut hash = 0xC70F_6907 ^ (text.len() as u64).wrapping_mul(FACTOR);
    for &word in words {
        let mixed = fold(u64::from_le_bytes(word).wrapping_mul(FACTOR)).wrapping_mul(FACTOR);
        hash = (hash ^ mixed).wrapping_mul(FACTOR);
    }
    if !tail.is_empty() {
        hash = (hash ^ tail.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte))).wrapping_mul(FACTOR);
    }
    fold(fold(hash).wrapping_mul(FACTOR))
}
