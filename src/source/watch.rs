//! Notices when a file changes under the weights that are mapped from it.

use std::fs::{File, Metadata};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Kept;
use super::store::Store;
use crate::error::{Error, ErrorKind, Result};
use crate::os::mapping::Mapping;
use crate::os::shield::Shield;

/// A file's times come from a clock that ticks at least a hundred times a second.
const LONGEST_TICK: Duration = Duration::from_millis(11);

/// The digests of a file's status when it was last known to be right.
pub(super) struct FileWatch {
    /// Of its size and the time of its last write.
    written: AtomicU64,
    /// Also of the time at which anything else about it changed.
    changed: AtomicU64,
}

impl FileWatch {
    /// Waits until another write would give the file another time.
    pub fn new(status: &Metadata) -> Self {
        if let Some(age) = status.modified().ok().and_then(|time| time.elapsed().ok()) {
            std::thread::sleep(LONGEST_TICK.saturating_sub(age));
        }
        let [written, changed] = digests(status).map(AtomicU64::new);
        Self { written, changed }
    }

    /// Whether a file may still be the same. `compare` is asked if only its bytes can tell.
    fn admits(&self, status: &Metadata, compare: impl FnOnce() -> bool) -> bool {
        let [written, changed] = digests(status);
        if changed == self.changed.load(Relaxed) {
            return true;
        }
        // `touch` sets both times, and a write only one.
        let is_touched = (status.atime(), status.atime_nsec()) == (status.mtime(), status.mtime_nsec());
        let is_same = (written == self.written.load(Relaxed) || is_touched) && compare();
        if is_same {
            self.written.store(written, Relaxed);
            self.changed.store(changed, Relaxed);
        }
        is_same
    }
}

fn digests(status: &Metadata) -> [u64; 2] {
    let mut hasher = DefaultHasher::new();
    [(status.mtime(), status.mtime_nsec()), (status.ctime(), status.ctime_nsec())].map(|time| {
        (status.len(), time).hash(&mut hasher);
        hasher.finish()
    })
}

impl Kept {
    /// Hold it while reading the weights, and then ask [`Self::check_weights`].
    pub fn shield(&self) -> Option<Shield> {
        self.source.stores.iter().any(is_in_use).then(Shield::raise)
    }

    /// Fails if the mapped weights may be others than were loaded. Those that were copied cannot change.
    pub fn check_weights(&self) -> Result<()> {
        self.check(is_in_use)
    }

    /// Fails if a file has changed since it was opened.
    pub fn check_files(&self) -> Result<()> {
        self.check(|_| true)
    }

    fn check(&self, matters: impl Fn(&Store) -> bool) -> Result<()> {
        for store in self.source.stores.iter().filter(|store| matters(store)) {
            let Store::File { file, path, watch, .. } = store else { continue };
            if let Some(cause) = self.damage(file, watch, store) {
                let name = path.as_ref().map_or(String::new(), |path| format!(" {}", path.display()));
                let advice = "load the model again, and replace a file that is in use only by renaming";
                return Err(Error::new(ErrorKind::Io, format!("the model's file{name} {cause}: {advice}")));
            }
        }
        Ok(())
    }

    fn damage(&self, file: &File, watch: &FileWatch, store: &Store) -> Option<&'static str> {
        let compare = || self.source.fingerprint().is_ok_and(|found| found == self.fingerprint);
        match file.metadata() {
            Ok(status) if status.len() < store.len() => Some("has been cut short since it was opened"),
            Ok(status) if !watch.admits(&status, compare) => Some("has been changed since it was opened"),
            Ok(_) if !mapping(store).is_some_and(|mapping| mapping.is_damaged()) => None,
            _ => Some("could not be read"),
        }
    }
}

fn mapping(store: &Store) -> Option<&Arc<Mapping>> {
    let Store::File { mapping, .. } = store else { return None };
    mapping.get()?.as_ref()
}

fn is_in_use(store: &Store) -> bool {
    mapping(store).is_some_and(|mapping| Arc::strong_count(mapping) > 1)
}
