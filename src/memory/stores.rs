//! The keys and values of a memory: those of the layers that see everything, and those of the windowed layers.

use super::cells::{Cells, Split};
use super::layout::Layout;
use super::store::KvStore;
use crate::error::Result;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    Full,
    Window,
}

pub struct Stores {
    pub full: KvStore,
    pub window: Option<KvStore>,
}

impl Stores {
    /// The window too gets addresses for every cell, so it is never full. Only what it uses costs memory.
    pub fn new(layout: &Layout) -> Result<Self> {
        let store = |shape| KvStore::new(shape, layout.capacity.cells);
        let window = layout.window.as_ref().map(|window| store(window.shape.clone())).transpose()?;
        Ok(Self { full: store(layout.full.clone())?, window })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (Reach, &mut KvStore)> {
        let window = self.window.as_mut().map(|window| (Reach::Window, window));
        std::iter::once((Reach::Full, &mut self.full)).chain(window)
    }

    /// Makes sure of the memory for all cells in use, and for those that `more` counts after them.
    pub(super) fn commit(&mut self, cells: &Cells, more: impl Fn(Reach) -> usize) -> Result<()> {
        self.iter_mut().try_for_each(|(reach, store)| store.commit(cells.extent(reach) + more(reach)))
    }

    /// Gives back the memory after the last cell in use, unless it is little.
    pub fn trim(&mut self, cells: &Cells) {
        self.iter_mut().for_each(|(reach, store)| store.trim(cells.extent(reach)));
    }

    pub(super) fn copy(&mut self, splits: &[Split]) {
        for (reach, store) in self.iter_mut() {
            let own = splits.iter().filter(|split| split.reach == reach);
            own.for_each(|split| store.copy_cell(split.from, split.to));
        }
    }
}
