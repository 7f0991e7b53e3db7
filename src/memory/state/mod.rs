//! The memory as bytes, in upstream's layout. `docs/state.md` describes it.
//!
//! A state has up to four parts, each read and written by one file here: the full cache and the window
//! (`cache`), the recurrent states (`recurrent`), and what upstream's layout has no place for (`appendix`).

mod appendix;
mod cache;
mod fields;
mod load;
mod reader;
mod recurrent;
mod rows;
mod save;
mod writer;

pub use cache::lone_cell_bytes;
pub use load::Image;
pub use reader::Reader;
pub use save::save;
pub use writer::Writer;

/// What is saved or restored, and how.
#[derive(Clone, Copy, Debug)]
pub struct Scope {
    /// `None` for all.
    pub sequence: Option<usize>,
    /// Only the window and the recurrent state.
    pub partial: bool,
    pub in_file: bool,
    /// Whether values are saved transposed, if their type has no blocks.
    pub transpose_values: bool,
    /// What the model accepts as input.
    pub n_vocab: usize,
    pub embedding_len: usize,
}

impl Scope {
    fn is_token(&self, id: i32) -> bool {
        usize::try_from(id).is_ok_and(|index| index < self.n_vocab)
    }
}
