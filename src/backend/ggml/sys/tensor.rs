//! A tensor's shape and its data.

use std::ffi::{CString, c_void};
use std::ptr::NonNull;

use crate::quant::TensorType;

/// `struct ggml_tensor`.
#[repr(C)]
pub(super) struct RawTensor {
    ty: u32,
    pub buffer: *mut c_void,
    ne: [i64; 4],
    nb: [usize; 4],
    op: i32,
    op_params: [i32; 16],
    flags: i32,
    pub src: [Option<Tensor>; 10],
    pub view_src: Option<Tensor>,
    pub view_offs: usize,
    data: *mut u8,
    pub name: [u8; 64],
    extra: *mut c_void,
    padding: [u8; 8],
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
pub struct Tensor(pub(super) NonNull<RawTensor>);

// SAFETY: only the thread that builds a graph changes its tensors. Weights do not change once they are loaded.
unsafe impl Send for Tensor {}
// SAFETY: as above.
unsafe impl Sync for Tensor {}

impl Tensor {
    pub(super) fn raw(&self) -> &RawTensor {
        // SAFETY: the tensor's arena is alive, and no call into ggml happens during the borrow.
        unsafe { self.0.as_ref() }
    }

    pub fn address(self) -> usize {
        self.0.addr().get()
    }

    pub fn ty(self) -> TensorType {
        TensorType::from_id(self.raw().ty).expect("tensors are made with known types")
    }

    /// The length of a row first.
    pub fn dims(self) -> [usize; 4] {
        self.raw().ne.map(|len| len as usize)
    }

    /// In bytes.
    pub fn strides(self) -> [usize; 4] {
        self.raw().nb
    }

    pub fn bytes(self) -> usize {
        // SAFETY: the tensor is alive.
        unsafe { ggml!(ggml_nbytes(self)) }
    }

    pub fn is_contiguous(self) -> bool {
        // SAFETY: the tensor is alive.
        unsafe { ggml!(ggml_is_contiguous(self)) }
    }

    /// ggml keeps the first 63 bytes.
    pub fn named(self, name: &str) -> Self {
        // SAFETY: the tensor is alive, and the name is copied.
        unsafe { ggml!(ggml_set_name(self, CString::new(name).unwrap_or_default().as_ptr())) }
    }

    /// Has it outlast its graph's run, so that it can be read.
    pub fn kept(self) -> Self {
        // SAFETY: the tensor is alive.
        unsafe { ggml!(ggml_set_output(self)) };
        self
    }

    /// No graph that uses it may be running.
    pub fn write(self, offset: usize, bytes: &[u8]) {
        // SAFETY: ggml checks the bounds and that the tensor has memory, and is done with `bytes` when it returns.
        unsafe { ggml!(ggml_backend_tensor_set(self, bytes.as_ptr(), offset, bytes.len())) }
    }

    /// No graph that writes it may be running.
    pub fn read(self, offset: usize, bytes: &mut [u8]) {
        // SAFETY: as for writing.
        unsafe { ggml!(ggml_backend_tensor_get(self, bytes.as_mut_ptr(), offset, bytes.len())) }
    }

    /// The sources and the result of a node that the host is computing.
    ///
    /// # Safety
    ///
    /// The scheduler must be running this node. All are contiguous.
    pub(super) unsafe fn operands<'a>(self) -> ([&'a [u8]; 2], &'a mut [u8]) {
        // SAFETY: the scheduler has them in the host's memory, and a custom node's result overlaps no source.
        unsafe {
            let source = |source: Self| std::slice::from_raw_parts(source.raw().data, source.bytes());
            let [first, second, ..] = self.raw().src;
            let sources = [first, second].map(|tensor| tensor.map(source).unwrap_or_default());
            (sources, std::slice::from_raw_parts_mut(self.raw().data, self.bytes()))
        }
    }
}
