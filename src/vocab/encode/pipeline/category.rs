//! What BERT's steps ask of a character, by the tables that `tokenizers` has. Those are older than the ones in
//! `vocab::unicode`, and take a dozen searches, so the answers are remembered.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use unicode_categories::UnicodeCategories;

bitflags::bitflags! {
    #[derive(Clone, Copy)]
    pub struct Category: u8 {
        /// Also format and private characters.
        const CONTROL = 1 << 0;
        const NONSPACING_MARK = 1 << 1;
        /// Also ASCII's symbols.
        const PUNCTUATION = 1 << 2;
        const HAS_LOWERCASE = 1 << 3;
        /// Tells an answer from none.
        const KNOWN = 1 << 4;
    }
}

impl Category {
    #[inline]
    pub fn has(self, char: char) -> bool {
        static BASIC_PLANE: [AtomicU8; 1 << 16] = [const { AtomicU8::new(0) }; 1 << 16];
        let slot = BASIC_PLANE.get(char as usize);
        let mut bits = slot.map_or(0, |slot| slot.load(Relaxed));
        if bits == 0 {
            bits = Self::look_up(char).bits();
            slot.inspect(|slot| slot.store(bits, Relaxed));
        }
        Self::from_bits_retain(bits).intersects(self)
    }

    #[cold]
    fn look_up(char: char) -> Self {
        let mut own = Self::KNOWN;
        own.set(Self::CONTROL, char.is_other());
        own.set(Self::NONSPACING_MARK, char.is_mark_nonspacing());
        own.set(Self::PUNCTUATION, char.is_ascii_punctuation() || char.is_punctuation());
        own.set(Self::HAS_LOWERCASE, char.to_lowercase().ne([char]));
        own
    }
}
