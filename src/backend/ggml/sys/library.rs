//! Finding a ggml, and what can be asked of one of any release.

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, Ordering};

use super::api;
use super::device::DeviceKind;
use crate::error::{Result, Within};
use crate::os::loaded::{self, Library};

const SETTING: &str = "LLAMA_RS_GGML";
const FILE_NAMES: [&CStr; 3] = [c"libggml.so.1", c"libggml.so.0", c"libggml.so"];

enum Ggml {
    /// Among the symbols that this library could link against.
    Global,
    /// Kept from the others, where it would displace the ggml of another binding.
    Private(Library),
}

impl Ggml {
    fn find() -> Result<Option<Self>> {
        // libggml-rs has the registry, but computes nothing.
        let (has_registry, computes) =
            (loaded::global(c"ggml_backend_dev_count"), loaded::global(c"ggml_init"));
        if let Some(folder) = named_folder().filter(|_| has_registry.and(computes).is_none()) {
            let ggml = Self::open_in(&folder, &FILE_NAMES);
            return ggml
                .map(Some)
                .ok_or_else(|| invalid!("{SETTING}: no libggml.so in {} loads", folder.display()));
        }
        if has_registry.is_some() || cfg!(miri) {
            return Ok(has_registry.map(|_| Self::Global));
        }
        let loaded = || FILE_NAMES.into_iter().find_map(Library::find).map(Self::Private);
        // Unasked, only one that is likely to be of use is loaded.
        Ok(own_folder().and_then(|folder| Self::open_in(&folder, &FILE_NAMES[..1])).or_else(loaded))
    }

    fn open_in(folder: &Path, names: &[&CStr]) -> Option<Self> {
        names.iter().find_map(|name| {
            let path = c_path(&folder.join(OsStr::from_bytes(name.to_bytes())))?;
            // SAFETY: the stock libllama would have had this library loaded too, or the user has named it.
            unsafe { Library::open(&path, libc::RTLD_NODELETE) }.map(Self::Private)
        })
    }

    fn address(&self, name: &CStr) -> Option<NonNull<c_void>> {
        match self {
            Self::Global => loaded::global(name),
            Self::Private(library) => library.address(name),
        }
    }

    /// `F` must be the function's own pointer type.
    unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: by the caller's contract `F` is a function pointer.
        self.address(name).map(|address| unsafe { std::mem::transmute_copy(&address) })
    }

    /// Official builds keep even their CPU back end in a plug-in, and leave it to libllama to load it.
    fn load_backends(&self) -> Option<()> {
        static HAS_LOADED_FOLDER: AtomicBool = AtomicBool::new(false);
        // SAFETY: these are the signatures in every release, and the functions may be called at any time.
        unsafe {
            if let (Self::Private(_), Some(folder)) = (self, named_folder()) {
                let load: unsafe extern "C" fn(*const c_char) =
                    self.function(c"ggml_backend_load_all_from_path")?;
                if !HAS_LOADED_FOLDER.swap(true, Ordering::Relaxed) {
                    load(c_path(&folder)?.as_ptr());
                }
            } else if self.function::<unsafe extern "C" fn() -> usize>(c"ggml_backend_reg_count")?() == 0 {
                self.function::<unsafe extern "C" fn()>(c"ggml_backend_load_all")?();
            }
        }
        Some(())
    }

    fn has_gpu(&self) -> bool {
        // SAFETY: this is the signature in every release.
        let by_type =
            unsafe { self.function::<unsafe extern "C" fn(i32) -> *mut c_void>(c"ggml_backend_dev_by_type") };
        // Before there were integrated GPUs, which came after `ggml_version`, their number stood for BLAS.
        let kinds = [DeviceKind::Gpu, DeviceKind::Integrated].into_iter();
        let mut kinds = kinds.take(if self.version().is_some() { 2 } else { 1 });
        // SAFETY: it takes any number.
        by_type.is_some_and(|by_type| kinds.any(|kind| !unsafe { by_type(kind as i32) }.is_null()))
    }

    fn has_rpc(&self) -> bool {
        type ByName = unsafe extern "C" fn(*const c_char) -> *mut c_void;
        // SAFETY: this is the signature in every release, and the name ends in a NUL.
        unsafe {
            self.function::<ByName>(c"ggml_backend_reg_by_name")
                .is_some_and(|find| !find(c"RPC".as_ptr()).is_null())
        }
    }

    fn version(&self) -> Option<String> {
        // SAFETY: this is the signature in every release that has it, and it gives a C string.
        unsafe {
            let version = self.function::<unsafe extern "C" fn() -> *const c_char>(c"ggml_version")?;
            Some(CStr::from_ptr(version()).to_string_lossy().into_owned())
        }
    }

    fn open(&self) -> Result<()> {
        let file =
            self.address(c"ggml_backend_dev_count").and_then(|address| loaded::file_of(address.addr().get()));
        let (file, version) =
            (file.unwrap_or_default(), self.version().unwrap_or_else(|| "unknown".to_owned()));
        let opened = match version.starts_with("1.") {
            true => api::open(&|name| self.address(name)),
            false => Err(unsupported!("its version is {version}, not 1.x")),
        };
        // The addresses are kept, so the library must stay.
        opened
            .map(|()| std::mem::forget(Library::find(&file)))
            .within(|| format!("cannot drive the ggml in {}", file.to_string_lossy()))
    }
}

fn named_folder() -> Option<PathBuf> {
    std::env::var_os(SETTING).filter(|folder| !folder.is_empty()).map(PathBuf::from)
}

/// `None` where this library is part of another file.
fn own_folder() -> Option<PathBuf> {
    let file = loaded::file_of((own_folder as *const c_void).addr())?;
    let path = Path::new(OsStr::from_bytes(file.to_bytes()));
    path.file_name()?.as_bytes().starts_with(b"libllama.so").then_some(path.parent()?.to_owned())
}

fn c_path(path: &Path) -> Option<CString> {
    CString::new(path.as_os_str().as_bytes()).ok()
}

/// A function of the program's own ggml, or else of the one that this library has opened.
pub fn ggml_symbol(name: &CStr) -> Option<NonNull<c_void>> {
    loaded::global(name).or_else(|| Ggml::find().ok()??.address(name))
}

pub fn load_backends() {
    if let Ok(Some(ggml)) = Ggml::find() {
        ggml.load_backends();
    }
}

/// Whether there is a ggml that can be driven, with a GPU and with the RPC back end.
pub fn offers() -> [bool; 2] {
    let Ok(Some(ggml)) = Ggml::find() else { return [false; 2] };
    ggml.load_backends();
    let offers = [ggml.has_gpu(), ggml.has_rpc()];
    if offers.contains(&true) && ggml.open().is_ok() { offers } else { [false; 2] }
}

/// Makes the functions callable, if there is a ggml and it has a GPU or the caller has named one. A ggml that cannot be
/// driven is only reported, since the model still runs.
pub fn open(has_named_gpu: bool) -> Result<bool> {
    let Some(ggml) = Ggml::find()? else { return Ok(false) };
    ggml.load_backends();
    let report = |error: &_| log_error!("libllama-rs: {error}. The model runs on the CPU.");
    Ok((has_named_gpu || ggml.has_gpu()) && ggml.open().inspect_err(report).is_ok())
}
