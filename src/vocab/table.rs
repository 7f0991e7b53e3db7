//! Hash tables whose size a file decides.

use std::hash::Hash;

use hashbrown::TryReserveError;

use super::VOCABULARY;
use crate::error::Result;
use crate::os::grow;

pub type VocabMap<K, V> = hashbrown::HashMap<K, V, foldhash::fast::RandomState>;

/// A table that takes `len` entries without growing.
pub fn table_for<K: Eq + Hash, V>(len: usize) -> Result<VocabMap<K, V>> {
    let mut table = VocabMap::default();
    make_room_in(&mut table, len).map(|()| table)
}

pub fn make_room_in<K: Eq + Hash, V>(table: &mut VocabMap<K, V>, additional: usize) -> Result<()> {
    match table.len() + additional {
        len if len <= table.capacity() => Ok(()),
        len => reserve::<(K, V)>(len, || table.try_reserve(additional)),
    }
}

/// Grows a table to `len` entries, which may leave it half empty.
pub fn reserve<T>(len: usize, try_reserve: impl FnOnce() -> Result<(), TryReserveError>) -> Result<()> {
    grow::reserve(2 * len * (size_of::<T>() + 1), VOCABULARY, try_reserve)
}
