//! ggml's devices and their kinds of memory. ggml frees neither.

use std::ffi::{CStr, c_char, c_void};
use std::fmt;
use std::ptr::NonNull;

use super::api::DeviceProps;
use super::{Tensor, library};
use crate::error::{Error, ErrorKind, Result};

/// `enum ggml_backend_dev_type`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceKind {
    Cpu = 0,
    Gpu = 1,
    Integrated = 2,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct DeviceHandle(NonNull<c_void>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct BufferType(NonNull<c_void>);

// SAFETY: devices and buffer types never change, and ggml lets any thread use them.
unsafe impl Send for DeviceHandle {}
// SAFETY: as above.
unsafe impl Sync for DeviceHandle {}
// SAFETY: as above.
unsafe impl Send for BufferType {}
// SAFETY: as above.
unsafe impl Sync for BufferType {}

/// Shows that there is a ggml to drive.
pub struct Registry(());

impl Registry {
    /// `None` if there is no GPU to use.
    pub fn open(has_named_gpu: bool) -> Result<Option<Self>> {
        Ok(library::open(has_named_gpu)?.then_some(Self(())))
    }

    pub fn devices(&self) -> impl Iterator<Item = DeviceHandle> {
        // SAFETY: the indices are below the count.
        unsafe { (0..ggml!(ggml_backend_dev_count())).map(|index| ggml!(ggml_backend_dev_get(index))) }
    }

    /// # Safety
    ///
    /// `device` must be one of this ggml's.
    pub unsafe fn device(&self, device: NonNull<c_void>) -> DeviceHandle {
        DeviceHandle(device)
    }

    /// # Safety
    ///
    /// `buffer_type` must be one of this ggml's.
    pub unsafe fn buffer_type(&self, buffer_type: NonNull<c_void>) -> BufferType {
        BufferType(buffer_type)
    }
}

/// `text` must be null or a C string.
unsafe fn text(text: *const c_char) -> String {
    // SAFETY: the caller's contract.
    let text = unsafe { text.as_ref().map(|_| CStr::from_ptr(text)) };
    text.unwrap_or_default().to_string_lossy().into_owned()
}

impl DeviceHandle {
    pub fn as_ptr(self) -> *mut c_void {
        self.0.as_ptr()
    }

    pub fn kind(self) -> DeviceKind {
        // SAFETY: the device is ggml's.
        let number = unsafe { ggml!(ggml_backend_dev_type(self)) };
        let known = [DeviceKind::Cpu, DeviceKind::Gpu, DeviceKind::Integrated];
        known.into_iter().find(|&kind| kind as i32 == number).unwrap_or(DeviceKind::Other)
    }

    pub fn name(self) -> String {
        // SAFETY: the device is ggml's, and its name a C string.
        unsafe { text(ggml!(ggml_backend_dev_name(self))) }
    }

    pub fn description(self) -> String {
        // SAFETY: likewise.
        unsafe { text(ggml!(ggml_backend_dev_description(self))) }
    }

    /// Such as CUDA or RPC.
    pub fn backend_name(self) -> String {
        // SAFETY: likewise, where the device has a registry entry.
        unsafe {
            let entry = ggml!(ggml_backend_dev_backend_reg(self));
            if entry.is_null() { String::new() } else { text(ggml!(ggml_backend_reg_name(entry))) }
        }
    }

    /// The RPC back end says that its servers can run everything, without asking them.
    pub fn is_remote(self) -> bool {
        self.backend_name() == "RPC"
    }

    fn props(self) -> DeviceProps {
        // SAFETY: all zeros are valid, and the struct is at least as large as ggml's.
        unsafe {
            let mut props = std::mem::zeroed();
            ggml!(ggml_backend_dev_get_props(self, &raw mut props));
            props
        }
    }

    /// What tells that two back ends offer the same card. Empty if unknown.
    pub fn bus_id(self) -> String {
        // SAFETY: the id is null or a C string.
        unsafe { text(self.props().device_id) }
    }

    /// `None` if the device does not say.
    pub fn free_bytes(self) -> Option<usize> {
        let DeviceProps { memory_free, memory_total, .. } = self.props();
        (memory_free > 0 || memory_total > 0).then_some(memory_free)
    }

    pub fn buffer_type(self) -> Result<BufferType> {
        // SAFETY: the device is ggml's.
        unsafe { ggml!(ggml_backend_dev_buffer_type(self)) }.ok_or_else(|| self.unreachable())
    }

    /// The host's memory that the device reads fastest.
    pub(super) fn pinned_buffer_type(self) -> Option<BufferType> {
        // SAFETY: the device is ggml's.
        unsafe { ggml!(ggml_backend_dev_host_buffer_type(self)) }
    }

    pub fn supports(self, node: Tensor) -> bool {
        // SAFETY: the device is ggml's, and the node alive.
        unsafe { ggml!(ggml_backend_dev_supports_op(self, node)) }
    }

    /// Whether a product is worth uploading its weights for.
    pub fn would_offload(self, node: Tensor) -> bool {
        // SAFETY: the device is ggml's, and the node alive.
        unsafe { ggml!(ggml_backend_dev_offload_op(self, node)) }
    }

    pub fn unreachable(self) -> Error {
        Error::new(ErrorKind::Io, format!("device {self} cannot be reached"))
    }
}

impl fmt::Display for DeviceHandle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "{} ({})", self.name(), self.description())
    }
}

impl BufferType {
    pub fn as_ptr(self) -> *mut c_void {
        self.0.as_ptr()
    }

    /// `None` for the host's own memory.
    pub fn device(self) -> Option<DeviceHandle> {
        // SAFETY: the buffer type is ggml's.
        let device = unsafe {
            ggml!(ggml_backend_buft_get_device(self)).filter(|_| !ggml!(ggml_backend_buft_is_host(self)))
        };
        device.filter(|device| device.kind() != DeviceKind::Cpu)
    }

    /// Of each tensor's first byte.
    pub fn alignment(self) -> usize {
        // SAFETY: the buffer type is ggml's.
        unsafe { ggml!(ggml_backend_buft_get_alignment(self)) }
    }

    pub(super) fn out_of_memory(self, bytes: usize, purpose: &str) -> Error {
        match self.device() {
            Some(device) if device.is_remote() && device.free_bytes().is_none() => device.unreachable(),
            Some(device) => Error::out_of_memory(bytes, &format!("{purpose} on device {device}")),
            None => Error::out_of_memory(bytes, purpose),
        }
    }
}

impl fmt::Display for BufferType {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        // SAFETY: the buffer type is ggml's, and its name a C string.
        formatter.write_str(&unsafe { text(ggml!(ggml_backend_buft_name(*self))) })
    }
}
