//! Deciding which matrices are packed into our own memory, and which stay in the file.

use crate::backend::Footprint;
use crate::program::WeightEntry;
use crate::source::Source;

/// Where each entry goes.
pub(super) struct WeightPlaces {
    pub packed: Vec<bool>,
    pub footprint: Footprint,
    /// Whether the mapped dense matrices fit in RAM, and whether the routed ones do too.
    pub dense_fit: bool,
    pub routed_fit: bool,
}

impl WeightPlaces {
    pub fn new(entries: &[WeightEntry], source: &Source, repack: bool, available: usize) -> Self {
        let total = |routed_too: bool| -> usize {
            entries.iter().filter(|entry| routed_too || !entry.routed).map(WeightEntry::packed_bytes).sum()
        };
        // Packing all must leave room for the cache. Packing only the dense ones, which keeps them resident, must
        // leave room for the experts in use too.
        let (all, dense) = (total(true) <= available / 5 * 4, total(false) <= available / 2);
        let packs = |entry: &WeightEntry| {
            let affordable = all || (dense && !entry.routed) || source.would_copy(&entry.tensor);
            entry.multiplied && (entry.part.transposed || (repack && affordable))
        };
        let packed: Vec<bool> = entries.iter().map(packs).collect();

        let mut footprint = Footprint::default();
        let mut counted = None;
        for (entry, &packed) in entries.iter().zip(&packed).filter(|(entry, _)| entry.is_needed()) {
            if packed {
                footprint.private += entry.packed_bytes();
            } else if counted.replace(&entry.tensor.name) != Some(&entry.tensor.name) {
                *match entry {
                    _ if source.would_copy(&entry.tensor) => &mut footprint.private,
                    WeightEntry { routed: true, .. } => &mut footprint.routed,
                    WeightEntry { multiplied: true, .. } => &mut footprint.dense,
                    _ => &mut footprint.tables,
                } += entry.tensor.byte_len();
            }
        }
        let fits = |mapped: usize| footprint.private + mapped <= available / 20 * 19;
        let (dense_fit, routed_fit) = (fits(footprint.dense), fits(footprint.dense + footprint.routed));
        Self { packed, footprint, dense_fit, routed_fit }
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::program::TensorPart;
    use crate::source::Access;

    const KIB: usize = 1024;

    /// A GGUF with a table of 64 KiB, a dense matrix of 128 and experts of 1024, all F32.
    fn layout(map: bool, repack: bool, available: usize) -> WeightPlaces {
        let tensors = [("table", 64_u64), ("dense", 128), ("experts", 1024)];
        let mut bytes = [&b"GGUF\x03\0\0\0"[..], &3_u64.to_le_bytes(), &[0; 8]].concat();
        let mut offset = 0_u64;
        for (name, rows) in tensors {
            bytes
                .extend((name.len() as u64).to_le_bytes().iter().chain(name.as_bytes()).chain(&[2, 0, 0, 0]));
            bytes.extend(
                [&256_u64.to_le_bytes()[..], &rows.to_le_bytes(), &[0; 4], &offset.to_le_bytes()].concat(),
            );
            offset += rows * KIB as u64;
        }
        bytes.resize(bytes.len().next_multiple_of(32) + offset as usize, 0);
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&bytes).unwrap();
        let source = Source::from_file(file, 0, Access { map, lock: false }).unwrap();
        let entry = |tensor: &crate::source::TensorInfo| WeightEntry {
            tensor: tensor.clone(),
            part: TensorPart::single(0..tensor.dims[1]),
            multiplied: tensor.name != "table",
            looked_up: tensor.name == "table",
            routed: tensor.name == "experts",
        };
        WeightPlaces::new(
            &source.tensors.iter().map(entry).collect::<Vec<_>>(),
            &source,
            repack,
            available * KIB,
        )
    }

    #[test]
    fn as_memory_shrinks_the_experts_stay_mapped_and_then_all() {
        for (available, packed, fit) in [
            (2000, [false, true, true], (true, true)),
            (1300, [false, true, false], (true, true)),
            (600, [false, true, false], (true, false)),
            (200, [false, false, false], (true, false)),
            (100, [false, false, false], (false, false)),
        ] {
            let layout = layout(true, true, available);
            assert_eq!((&layout.packed[..], (layout.dense_fit, layout.routed_fit)), (&packed[..], fit));
        }
    }

    #[test]
    fn only_copied_and_locked_weights_are_required() {
        let shared = layout(true, false, 2000).footprint;
        assert_eq!(shared, Footprint { private: 0, dense: 128 * KIB, routed: 1024 * KIB, tables: 64 * KIB });
        assert_eq!([false, true].map(|lock| shared.required(lock)), [0, 1216 * KIB]);
        assert_eq!(layout(false, true, 100).footprint.required(false), 1216 * KIB);
    }
}
