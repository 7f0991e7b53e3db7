//! Random numbers as C++ draws them: `std::mt19937` through libstdc++'s distributions.

use std::hash::{BuildHasher, RandomState};

use super::candidates::{Candidate, warn_of_no_choice};

const WORDS: usize = 624;

/// A Mersenne Twister that remembers how it was seeded.
#[derive(Clone)]
pub struct Random {
    /// `None` asks for a new seed at each restart.
    requested_seed: Option<u32>,
    seed: u32,
    state: [u32; WORDS],
    next: usize,
}

impl Random {
    pub fn new(requested_seed: Option<u32>) -> Self {
        // Each `RandomState` has new keys, which start from the system's entropy.
        let seed = requested_seed.unwrap_or_else(|| RandomState::new().hash_one(()) as u32);
        let mut state = [seed; WORDS];
        for index in 1..WORDS {
            let previous = state[index - 1];
            state[index] =
                (previous ^ (previous >> 30)).wrapping_mul(1_812_433_253).wrapping_add(index as u32);
        }
        Self { requested_seed, seed, state, next: 0 }
    }

    pub fn restarted(&self) -> Self {
        Self::new(self.requested_seed)
    }

    pub fn seed(&self) -> u32 {
        self.seed
    }

    fn word(&mut self) -> u32 {
        let at = self.next;
        self.next = (at + 1) % WORDS;
        let joined = (self.state[at] & 0x8000_0000) | (self.state[self.next] & 0x7FFF_FFFF);
        let mut word = self.state[(at + 397) % WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_B0DF);
        self.state[at] = word;
        word ^= word >> 11;
        word ^= (word << 7) & 0x9D2C_5680;
        word ^= (word << 15) & 0xEFC6_0000;
        word ^ (word >> 18)
    }

    /// From 0 up to but not including 1.
    pub fn unit_f32(&mut self) -> f32 {
        (self.word() as f32 / (1_u64 << 32) as f32).min(1.0_f32.next_down())
    }

    /// From 0 up to but not including 1.
    pub fn unit_f64(&mut self) -> f64 {
        let (low, high) = (u64::from(self.word()), u64::from(self.word()));
        ((high << 32 | low) as f64 / (1_u128 << 64) as f64).min(1.0_f64.next_down())
    }

    /// An index drawn in proportion to `p`. A lone item uses up no random number.
    pub fn choose(&mut self, items: &[Candidate]) -> usize {
        let total: f64 = items.iter().map(|item| f64::from(item.p)).sum();
        let draw = if items.len() > 1 { self.unit_f64() } else { 0.0 };
        if total.is_nan() {
            warn_of_no_choice();
            return 0;
        }
        let mut reached = 0.0;
        let chosen = items.iter().position(|item| {
            reached += f64::from(item.p) / total;
            reached >= draw
        });
        chosen.unwrap_or(items.len().saturating_sub(1))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_ten_thousandth_word_is_the_one_that_the_cpp_standard_gives() {
        let mut random = Random::new(Some(5489));
        assert_eq!((0..10_000).map(|_| random.word()).last(), Some(4_123_659_995));
    }

    #[test]
    fn without_a_seed_each_restart_takes_a_new_one() {
        let random = Random::new(None);
        assert!((0..4).any(|_| random.restarted().seed() != random.seed()));
    }
}
