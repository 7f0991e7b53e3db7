//! The list of back ends. It always holds one, the CPU, with one device and one buffer type.

use std::ffi::{CStr, CString, c_char, c_int};
use std::sync::LazyLock;
use std::{fs, ptr};

use super::log::guard;
use super::pointers::{path, text};
use super::{c_string, put};

const NAME: &CStr = c"CPU";
const GGML_BACKEND_DEVICE_TYPE_CPU: c_int = 0;

/// A back end, device or buffer type. With one of each, a handle only has to differ from NULL.
type Handle = Option<&'static u8>;
static CPU: Handle = Some(&0);

#[repr(C)]
struct ggml_backend_dev_props {
    name: *const c_char,
    description: *const c_char,
    memory_free: usize,
    memory_total: usize,
    ty: c_int,
    device_id: *const c_char,
    /// All false: nothing can be computed or allocated through these handles.
    caps: [bool; 5],
}

fn cpu_if(condition: bool) -> Handle {
    CPU.filter(|_| condition)
}

unsafe fn cpu_by_name(name: *const c_char) -> Handle {
    // SAFETY: the caller's contract.
    cpu_if(unsafe { text(name, "name") }.is_ok_and(|name| name.eq_ignore_ascii_case(NAME.to_bytes())))
}

/// The value of a `field: value` line in a file of /proc.
fn system_field(file: &str, field: &str) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    let (_, value) =
        text.lines().filter_map(|line| line.split_once(':')).find(|(name, _)| name.trim() == field)?;
    Some(value.trim().to_owned())
}

fn memory_bytes(field: &str) -> usize {
    let kib = system_field("/proc/meminfo", field).and_then(|value| value.strip_suffix(" kB")?.parse().ok());
    kib.unwrap_or(0_usize).saturating_mul(1024)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_load_all() {}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_load_all_from_path(_folder: *const c_char) {}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_backend_load(file: *const c_char) -> Handle {
    guard(None, || {
        // SAFETY: the caller's contract.
        let file = unsafe { path(file, "path") }?.display();
        Err(unsupported!("cannot load {file}: the CPU back end is built in, and there are no others"))
    })
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_reg_count() -> usize {
    1
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_reg_get(index: usize) -> Handle {
    cpu_if(index == 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_backend_reg_by_name(name: *const c_char) -> Handle {
    // SAFETY: the caller's contract.
    unsafe { cpu_by_name(name) }
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_reg_name(_reg: Handle) -> *const c_char {
    NAME.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_reg_dev_count(reg: Handle) -> usize {
    reg.is_some().into()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_reg_dev_get(reg: Handle, index: usize) -> Handle {
    reg.and(cpu_if(index == 0))
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_reg_get_proc_address(_reg: Handle, _name: *const c_char) -> Handle {
    None
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_count() -> usize {
    1
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_get(index: usize) -> Handle {
    cpu_if(index == 0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_backend_dev_by_name(name: *const c_char) -> Handle {
    // SAFETY: the caller's contract.
    unsafe { cpu_by_name(name) }
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_by_type(ty: c_int) -> Handle {
    cpu_if(ty == GGML_BACKEND_DEVICE_TYPE_CPU)
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_name(_device: Handle) -> *const c_char {
    NAME.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_description(_device: Handle) -> *const c_char {
    static MODEL: LazyLock<Option<CString>> =
        LazyLock::new(|| system_field("/proc/cpuinfo", "model name").map(|model| c_string(model.as_bytes())));
    MODEL.as_deref().unwrap_or(NAME).as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_type(_device: Handle) -> c_int {
    GGML_BACKEND_DEVICE_TYPE_CPU
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_backend_dev_memory(_device: Handle, free: *mut usize, total: *mut usize) {
    for (out, field) in [(free, "MemAvailable"), (total, "MemTotal")] {
        // SAFETY: the caller's contract.
        unsafe { put(out, memory_bytes(field)) };
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ggml_backend_dev_get_props(device: Handle, props: *mut ggml_backend_dev_props) {
    let value = ggml_backend_dev_props {
        name: NAME.as_ptr(),
        description: ggml_backend_dev_description(device),
        memory_free: memory_bytes("MemAvailable"),
        memory_total: memory_bytes("MemTotal"),
        ty: GGML_BACKEND_DEVICE_TYPE_CPU,
        device_id: ptr::null(),
        caps: [false; 5],
    };
    // SAFETY: the caller's contract.
    unsafe { put(props, value) };
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_backend_reg(device: Handle) -> Handle {
    device
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_dev_buffer_type(device: Handle) -> Handle {
    device
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_cpu_buffer_type() -> Handle {
    CPU
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_buft_name(_buft: Handle) -> *const c_char {
    NAME.as_ptr()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_buft_is_host(buft: Handle) -> bool {
    buft.is_some()
}

#[unsafe(no_mangle)]
extern "C" fn ggml_backend_buft_get_device(buft: Handle) -> Handle {
    buft
}
