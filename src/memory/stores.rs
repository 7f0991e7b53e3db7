//! The stores of a memory's KV caches.

use super::cells::{Cells, Split};
use super::layout::MemoryLayout;
use super::shape::{CacheId, CacheShape};
use super::store::KvStore;
use crate::error::Result;

/// Makes a store for so many cells, on the device that runs the layers of this shape.
pub type NewStore<'a> = &'a dyn Fn(CacheShape, usize) -> Result<Box<dyn KvStore>>;

pub struct Stores {
    pub full: Box<dyn KvStore>,
    pub swa: Option<Box<dyn KvStore>>,
}

impl Stores {
    /// The SWA cache too gets room for every cell, so it is never full. Only what it uses costs memory.
    pub fn new(layout: &MemoryLayout, new_store: NewStore) -> Result<Self> {
        let store = |shape: &CacheShape| new_store(shape.clone(), layout.capacity.cells);
        Ok(Self {
            full: store(&layout.full)?,
            swa: layout.swa.as_ref().map(|swa| store(&swa.shape)).transpose()?,
        })
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = (CacheId, &mut dyn KvStore)> {
        let stores = [&mut self.full].into_iter().chain(&mut self.swa);
        CacheId::ALL.into_iter().zip(stores.map(|store| &mut **store as &mut dyn KvStore))
    }

    /// Makes sure of the memory for all cells in use, and for those that `more` counts after them.
    pub(super) fn commit(&mut self, cells: &Cells, more: impl Fn(CacheId) -> usize) -> Result<()> {
        self.iter_mut().try_for_each(|(cache, store)| store.commit(cells.extent(cache) + more(cache)))
    }

    /// Gives back the memory after the last cell in use, unless it is little.
    pub fn trim(&mut self, cells: &Cells) {
        self.iter_mut().for_each(|(cache, store)| store.trim(cells.extent(cache)));
    }

    pub(super) fn copy(&mut self, splits: &[Split]) {
        for (cache, store) in self.iter_mut() {
            let own = splits.iter().filter(|split| split.cache == cache);
            own.for_each(|split| store.copy_cell(split.from, split.to));
        }
    }
}
