//! Judging each object that calls this library by the libllama that it was linked with.

use std::collections::BTreeSet;
use std::ffi::CStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::compare::{self, CompareDepth};
use super::object::LoadedObject;

/// What every release defines.
const HALLMARK: &CStr = c"llama_model_default_params";
const UNVERSIONED: &str = "libllama.so";
const REMEDY: &str = "with LLAMA_ABI_HEADERS set to the folder that holds that release's llama.h";

struct Process {
    ours: LoadedObject,
    others: Vec<LoadedObject>,
    /// Such a build was told its SONAME, and does not know a fork's defaults. Only its layouts are certain.
    is_bridged: bool,
}

/// Says what does not fit, and what to do.
pub fn mismatch() -> Option<String> {
    let (ours, others) = LoadedObject::all()?;
    // Linked statically, we came with our own header.
    if !is_libllama(&ours) {
        return None;
    }
    let process = Process { is_bridged: ours.defines(c"llama_rs_bridged_fields"), ours, others };
    let mut compared = BTreeSet::new();
    let mut callers =
        process.others.iter().filter(|other| other.calls_us && !other.defines(c"llama_rs_version"));
    callers.find_map(|caller| process.judge(caller, &mut compared))
}

fn is_libllama(object: &LoadedObject) -> bool {
    object.soname.as_ref().is_some_and(|name| name.starts_with(UNVERSIONED))
}

impl Process {
    fn judge(&self, caller: &LoadedObject, compared: &mut BTreeSet<PathBuf>) -> Option<String> {
        let [caller_path, our_path] = [caller, &self.ours].map(|object| object.path().display().to_string());
        let difference = self.difference(caller, compared);
        if self.was_opened_by_path(caller) {
            let (release, library) = match difference {
                Some(difference) => {
                    (format!(", and its release of llama.cpp differs: {difference}"), "one built")
                }
                None => (String::new(), "this library, or if its release differs one built"),
            };
            return Some(format!(
                "the program has opened {caller_path} by its path, so LD_PRELOAD cannot replace it{release}.\n\
                 Have the program open {library} {REMEDY}. llama-cpp-python takes the folder from LLAMA_CPP_LIB_PATH."
            ));
        }
        Some(format!(
            "{caller_path} is from a release of llama.cpp that differs from the one that {our_path} was built for: \
             {}.\nBuild libllama-rs {REMEDY}.",
            difference?
        ))
    }

    /// The program then calls that library, whose calls to its own functions come to us, with its own objects.
    fn was_opened_by_path(&self, caller: &LoadedObject) -> bool {
        let is_needed = || self.others.iter().any(|user| caller.is_needed_by(user));
        is_libllama(caller) && (caller.soname == self.ours.soname || !is_needed())
    }

    fn difference(&self, caller: &LoadedObject, compared: &mut BTreeSet<PathBuf>) -> Option<String> {
        let linked = caller.needed.iter().chain(&caller.soname).find(|name| name.starts_with(UNVERSIONED));
        let stock = self.loaded_stock(caller).or_else(|| self.displaced_stock(caller, linked?));

        // Upstream's SONAME changes when its interface breaks. One without a number says little: not every build
        // system gives one.
        if let (Some(linked), Some(soname)) = (linked, &self.ours.soname)
            && !self.is_bridged
            && linked != soname
            && (linked != UNVERSIONED || stock.is_none())
        {
            return Some(format!("it is for {linked}, not {soname}"));
        }
        if let Some(name) = caller.imports.iter().find(|name| self.is_missing(name)) {
            return Some(format!("it needs {}", name.to_string_lossy()));
        }
        let stock = stock.filter(|stock| compared.insert(stock.clone()))?;
        compare::difference(
            &stock,
            &self.ours,
            if self.is_bridged { CompareDepth::Sizes } else { CompareDepth::Bytes },
        )
    }

    /// A program may have functions of its own that are named like ours.
    fn is_missing(&self, function: &CStr) -> bool {
        !self.ours.defines(function)
            && !self.others.iter().any(|other| !is_libllama(other) && other.defines(function))
    }

    /// Under another name than ours, the stock library is loaded too.
    fn loaded_stock(&self, caller: &LoadedObject) -> Option<PathBuf> {
        let is_linked = |other: &&LoadedObject| std::ptr::eq(*other, caller) || other.is_needed_by(caller);
        self.others.iter().filter(is_linked).find(|other| other.defines(HALLMARK)).map(LoadedObject::path)
    }

    /// The file that the loader would have taken, had we not come first under the same name.
    fn displaced_stock(&self, caller: &LoadedObject, name: &str) -> Option<PathBuf> {
        let mut folders: Vec<PathBuf> = caller.folders().collect();
        if self.is_preloaded() {
            folders.extend(std::env::var_os("LD_LIBRARY_PATH").iter().flat_map(std::env::split_paths));
            // In place of the loader's cache: a release's libraries are installed together.
            let is_ggml =
                |other: &&LoadedObject| other.soname.as_ref().is_some_and(|name| name.starts_with("libggml"));
            let companions = self.others.iter().filter(is_ggml).chain([caller]);
            folders.extend(companions.filter_map(|object| Some(object.path().parent()?.to_owned())));
        }
        let identity = |path: &Path| path.metadata().ok().map(|status| (status.dev(), status.ino()));
        let first = folders.into_iter().map(|folder| folder.join(name)).find(|path| path.is_file())?;
        (identity(&first) != identity(&self.ours.path())).then_some(first)
    }

    fn is_preloaded(&self) -> bool {
        let (list, path) = (std::env::var("LD_PRELOAD").unwrap_or_default(), self.ours.path());
        list.split([':', ' ']).any(|entry| Path::new(entry).file_name() == path.file_name())
    }
}
