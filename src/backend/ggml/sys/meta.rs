//! ggml's meta device: several GPUs that run each graph together, each on its part of some tensors.

use std::ffi::{CStr, c_void};

use super::{DeviceHandle, Tensor};
use crate::error::Result;

const MOST_DEVICES: usize = 16;
const MIRRORED: i32 = 10;

/// A tensor is cut along `axis` into equal `units`, of which each GPU gets its share and at least one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shard {
    pub axis: usize,
    pub units: usize,
}

impl Shard {
    /// ggml asks how to cut a tensor long after it was made, so its name carries the answer.
    pub(super) fn label(self, name: &str) -> String {
        format!("{}/{}/{name}", self.axis, self.units)
    }

    fn of_label(label: &str) -> Option<Self> {
        let mut numbers = label.split('/').map(|number| number.parse().ok());
        Some(Self { axis: numbers.next()??, units: numbers.next()?? })
    }

    /// Where each GPU's units end, given where its share of 1 does.
    fn ends(self, shares: &[f32]) -> impl Iterator<Item = usize> {
        let mut end = 0;
        shares.iter().zip((0..shares.len()).rev()).map(move |(share, later)| {
            end = ((share * self.units as f32).round() as usize).clamp(end + 1, self.units - later);
            end
        })
    }
}

/// `struct ggml_backend_meta_split_state`.
#[repr(C)]
pub struct SplitState {
    axis: i32,
    lens: [i64; 16 * MOST_DEVICES],
    repeats: [u32; 16],
    segments: u32,
}

unsafe extern "C" fn split_state(tensor: Tensor, shares: *mut c_void) -> SplitState {
    let mut state = SplitState { axis: MIRRORED, lens: [0; _], repeats: [1; _], segments: 1 };
    let label = CStr::from_bytes_until_nul(&tensor.raw().name).ok().and_then(|label| label.to_str().ok());
    if let Some(shard) = label.and_then(Shard::of_label) {
        // SAFETY: this is the vector that `joined` has leaked.
        let shares = unsafe { &*shares.cast::<Vec<f32>>() };
        let (unit, mut start) = (tensor.dims()[shard.axis] / shard.units, 0);
        for (len, end) in state.lens.iter_mut().zip(shard.ends(shares)) {
            *len = ((end - std::mem::replace(&mut start, end)) * unit) as i64;
        }
        state.axis = shard.axis as i32;
    }
    state
}

impl DeviceHandle {
    /// `shares` ascend to 1.
    pub fn joined(devices: &[Self], shares: Vec<f32>) -> Result<Self> {
        ensure!(
            devices.len() <= MOST_DEVICES,
            "tensors cannot be split over more than {MOST_DEVICES} devices"
        );
        // ggml never frees a device.
        let shares = Box::into_raw(Box::new(shares)).cast();
        // SAFETY: the devices are copied, and the callback takes its data for what it is.
        let joined =
            unsafe { ggml!(ggml_backend_meta_device(devices.as_ptr(), devices.len(), split_state, shares)) };
        joined.ok_or_else(|| unsupported!("ggml cannot split tensors over these devices"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn units_follow_the_shares_and_no_gpu_is_left_out() {
        let shard = Shard::of_label(&Shard { axis: 1, units: 8 }.label("blk.0.attn_k.weight")).unwrap();
        assert!(shard.ends(&[0.25, 1.0]).eq([2, 8]));
        assert!(shard.ends(&[0.0, 1.0, 1.0]).eq([1, 7, 8]));
        assert_eq!(Shard::of_label("blk.0.attn_k.weight"), None);
    }
}
