//! Which GPUs a model uses, and which of them gets each layer. The rules are llama.cpp's.

use fancy_regex::Regex;

use super::sys::{BufferType, DeviceHandle, DeviceKind, Registry};
use crate::error::Result;
use crate::os::memory;

/// The GPUs of boards, which are slower than the CPU beside them or fail.
const SMALL_GPUS: [&str; 5] = ["PowerVR", "Vivante", "VeriSilicon", "Mali", "V3D"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SplitMode {
    /// The one with this index, if any.
    Only(Option<usize>),
    Layers,
    Tensors,
}

/// What a caller asks for.
pub struct GpuRequest<'a> {
    /// `None` leaves the choice to the library.
    pub devices: Option<Vec<DeviceHandle>>,
    /// The output counts as one more, and goes first.
    pub n_gpu_layers: usize,
    pub split_mode: SplitMode,
    /// The share of the device with this index. All zeros stand for their free memory.
    pub tensor_split: &'a dyn Fn(usize) -> f32,
    /// Regular expressions for tensors' names. The first that matches wins.
    pub overrides: Vec<(&'a str, BufferType)>,
}

#[derive(Clone)]
pub struct Gpus {
    /// Those that get layers, then those that only an override names.
    pub(super) devices: Vec<DeviceHandle>,
    /// The most that one of them asks of a tensor's first byte.
    pub(super) alignment: usize,
    /// For each that gets layers, where its share of 1 ends.
    shares: Vec<f32>,
    n_gpu_layers: usize,
    overrides: Vec<(Regex, BufferType)>,
    /// How many GPUs the first device stands for, if it splits tensors.
    pub(super) joined: Option<usize>,
}

impl Gpus {
    /// `None` if the request leaves no GPU.
    pub fn choose(registry: &Registry, request: GpuRequest) -> Result<Option<Self>> {
        let mut devices = request.devices.unwrap_or_else(|| usual_devices(registry));
        if let (SplitMode::Only(main), count @ 1..) = (request.split_mode, devices.len()) {
            ensure!(
                main < Some(count),
                "main_gpu is {}, but there are only {count} devices",
                main.unwrap_or(0)
            );
            devices = Vec::from_iter(main.map(|main| devices[main]));
        }
        let free = devices.iter().map(|&device| free_bytes(device)).collect::<Result<Vec<_>>>()?;
        let mut weights = Vec::from_iter((0..devices.len()).map(request.tensor_split));
        ensure!(
            weights.iter().all(|weight| (0.0..f32::MAX).contains(weight)),
            "tensor_split has a share below 0 or no number"
        );
        if weights.iter().all(|&weight| weight == 0.0) {
            weights = free.iter().map(|&bytes| bytes as f32).collect();
        }
        let mut shares = running_shares(&weights);

        let joined = (request.split_mode == SplitMode::Tensors && devices.len() > 1).then_some(devices.len());
        if joined.is_some() {
            devices = vec![DeviceHandle::joined(&devices, std::mem::replace(&mut shares, vec![1.0]))?];
        }
        let mut overrides = Vec::new();
        for (pattern, buffer_type) in request.overrides {
            let pattern =
                Regex::new(pattern).map_err(|error| invalid!("the tensor override '{pattern}': {error}"))?;
            devices.extend(buffer_type.device().filter(|device| !devices.contains(device)));
            overrides.push((pattern, buffer_type));
        }
        let mut alignment = 1;
        for device in &devices {
            alignment = alignment.max(device.buffer_type()?.alignment());
        }
        let n_gpu_layers = request.n_gpu_layers;
        Ok((!devices.is_empty()).then_some(Self {
            devices,
            alignment,
            shares,
            n_gpu_layers,
            overrides,
            joined,
        }))
    }

    /// Those that get layers.
    pub fn devices(&self) -> &[DeviceHandle] {
        &self.devices[..self.shares.len()]
    }

    /// The GPU of each layer, and then of the output.
    pub(super) fn of_layers(&self, n_blocks: usize) -> Vec<Option<usize>> {
        let mut gpus = spread_layers(&self.shares, self.n_gpu_layers, n_blocks + 1);
        // A caller may list the CPU.
        gpus.iter_mut().for_each(|gpu| *gpu = gpu.filter(|&gpu| self.devices[gpu].kind() != DeviceKind::Cpu));
        gpus
    }

    pub(super) fn override_of(&self, tensor: &str) -> Option<BufferType> {
        let matches = |(pattern, _): &&(Regex, _)| pattern.is_match(tensor).unwrap_or(false);
        self.overrides.iter().find(matches).map(|&(_, buffer_type)| buffer_type)
    }
}

/// RPC servers first, then each discrete GPU once, or without any the integrated ones of one back end.
fn usual_devices(registry: &Registry) -> Vec<DeviceHandle> {
    let [mut remote, mut discrete, mut integrated] = [const { Vec::<DeviceHandle>::new() }; 3];
    for device in registry.devices() {
        match device.kind() {
            DeviceKind::Gpu if device.is_remote() => remote.push(device),
            DeviceKind::Gpu => {
                let id = device.bus_id();
                if id.is_empty() || discrete.iter().all(|other| other.bus_id() != id) {
                    discrete.push(device);
                }
            }
            DeviceKind::Integrated if SMALL_GPUS.iter().any(|name| device.description().contains(name)) => {
                log_info!(
                    "libllama-rs: the small GPU {device} is used only if `devices` (--device) names it"
                );
            }
            DeviceKind::Integrated
                if integrated.iter().all(|other| other.backend_name() == device.backend_name()) =>
            {
                integrated.push(device);
            }
            _ => (),
        }
    }
    remote.extend(if discrete.is_empty() { integrated } else { discrete });
    remote
}

/// A device that does not say is taken to share the host's.
fn free_bytes(device: DeviceHandle) -> Result<usize> {
    let free = device.free_bytes();
    if free.is_none() && device.is_remote() {
        return Err(device.unreachable());
    }
    let free = free.unwrap_or_else(memory::available);
    log_info!("libllama-rs: using device {device}, {} MiB free", free >> 20);
    Ok(free)
}

fn running_shares(weights: &[f32]) -> Vec<f32> {
    let (total, mut sum) = (weights.iter().sum::<f32>(), 0.0);
    let share = |(weight, count): (&f32, u16)| {
        sum += weight;
        if total > 0.0 { sum / total } else { f32::from(count) / weights.len() as f32 }
    };
    weights.iter().zip(1..).map(share).collect()
}

/// The last `offloaded` of `count` layers go to the GPUs.
fn spread_layers(shares: &[f32], offloaded: usize, count: usize) -> Vec<Option<usize>> {
    let offloaded = if shares.is_empty() { 0 } else { offloaded.min(count) };
    let gpu = |index: usize| shares.partition_point(|&end| end <= index as f32 / offloaded as f32);
    (0..count).map(|layer| layer.checked_sub(count - offloaded).map(gpu)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_layers_are_shared_out_in_order() {
        let layers = |weights: &[f32], offloaded| spread_layers(&running_shares(weights), offloaded, 5);
        assert_eq!(layers(&[1.0, 1.0], usize::MAX), [0, 0, 0, 1, 1].map(Some));
        assert_eq!(layers(&[1.0, 0.0, 2.0], 3), [None, None, Some(0), Some(2), Some(2)]);
        assert_eq!(layers(&[0.0, 0.0], 2), [None, None, None, Some(0), Some(1)]);
        assert_eq!(layers(&[], 9), [None; 5]);
    }
}
