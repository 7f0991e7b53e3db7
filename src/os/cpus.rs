//! Which CPUs our threads may use, and how many threads are worth running.

use std::sync::OnceLock;

use crate::error::Result;

/// More workers than this only contend.
const WORKER_LIMIT: usize = 512;

pub struct Cpus {
    /// The process's CPUs when the library was first used. The host may pin its own thread later.
    allowed: Vec<usize>,
    /// `LLAMA_RS_CORES`: one for each worker.
    chosen: Vec<usize>,
    max_workers: usize,
    slowest_speed: f32,
}

/// Reads the CPUs and the settings, once.
pub fn init() -> &'static Cpus {
    static CPUS: OnceLock<Cpus> = OnceLock::new();
    CPUS.get_or_init(|| {
        let allowed = affinity();
        let chosen = setting("LLAMA_RS_CORES", |text| parse_cores(text, &allowed)).unwrap_or_default();
        // This counts the cgroup's quota too.
        let usable = std::thread::available_parallelism().map_or(1, usize::from);
        let usable = if chosen.is_empty() { usable } else { usable.min(chosen.len()) };
        let max_workers = setting("LLAMA_RS_MAX_WORKERS", parse_count).unwrap_or(usable).min(WORKER_LIMIT);
        let speeds: Vec<f32> =
            if chosen.is_empty() { &allowed } else { &chosen }.iter().filter_map(capacity).collect();
        Cpus { allowed, chosen, max_workers, slowest_speed: slowest_over_mean(&speeds) }
    })
}

impl Cpus {
    pub fn max_workers(&self) -> usize {
        self.max_workers
    }

    /// The speed of the slowest core as a share of the mean: below 1 where big and little cores mix.
    pub fn slowest_speed(&self) -> f32 {
        self.slowest_speed
    }

    /// Moves the calling thread to where worker `index` belongs.
    pub fn place_worker(&self, index: usize) {
        match self.chosen.len() {
            0 => set_affinity(&self.allowed),
            count => set_affinity(&[self.chosen[index % count]]),
        }
    }

    /// Runs `work` as worker 0. The host's thread moves only if cores were chosen, and moves back afterwards.
    pub fn as_first_worker<T>(&self, work: impl FnOnce() -> T) -> T {
        struct MoveBack(Vec<usize>);
        impl Drop for MoveBack {
            fn drop(&mut self) {
                set_affinity(&self.0);
            }
        }
        let _home = self.chosen.first().map(|&core| {
            let home = MoveBack(affinity());
            set_affinity(&[core]);
            home
        });
        work()
    }
}

/// A core's speed as the scheduler rates it.
fn capacity(cpu: &usize) -> Option<f32> {
    std::fs::read_to_string(format!("/sys/devices/system/cpu/cpu{cpu}/cpu_capacity"))
        .ok()?
        .trim()
        .parse()
        .ok()
}

fn slowest_over_mean(speeds: &[f32]) -> f32 {
    let slowest = speeds.iter().copied().reduce(f32::min).filter(|&slowest| slowest > 0.0);
    slowest.map_or(1.0, |slowest| slowest * speeds.len() as f32 / speeds.iter().sum::<f32>())
}

/// An environment variable's value. A bad one gets a warning and counts as unset.
pub fn setting<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
    let text = std::env::var_os(name).filter(|text| !text.is_empty())?;
    parse(text.to_string_lossy().trim()).inspect_err(|error| log_warn!("{name} is ignored: {error}")).ok()
}

fn parse_count(text: &str) -> Result<usize> {
    text.parse().ok().filter(|&count| count > 0).ok_or_else(|| invalid!("'{text}' is not a positive number"))
}

/// Reads a list such as `0,2-3`.
fn parse_cores(text: &str, allowed: &[usize]) -> Result<Vec<usize>> {
    let mut cores = Vec::new();
    for item in text.split(',') {
        let number =
            |text: &str| text.trim().parse::<usize>().map_err(|_| invalid!("'{item}' is not a core"));
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let range = number(first)?..=number(last)?;
        ensure!(!range.is_empty(), "'{item}' runs backwards");
        for core in range {
            ensure!(allowed.contains(&core), "this process may not use core {core}");
            if !cores.contains(&core) {
                cores.push(core);
            }
        }
    }
    Ok(cores)
}

#[cfg(target_os = "linux")]
fn affinity() -> Vec<usize> {
    // SAFETY: zeroes are an empty set, the size passed is the set's, and each index is below `CPU_SETSIZE`.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        libc::sched_getaffinity(0, size_of_val(&set), &mut set);
        (0..libc::CPU_SETSIZE as usize).filter(|&cpu| libc::CPU_ISSET(cpu, &set)).collect()
    }
}

/// A refusal leaves the thread where it is, which is slower at worst.
#[cfg(target_os = "linux")]
fn set_affinity(cpus: &[usize]) {
    // SAFETY: as in `affinity`, which is where every index came from.
    unsafe {
        let mut set: libc::cpu_set_t = std::mem::zeroed();
        cpus.iter().for_each(|&cpu| libc::CPU_SET(cpu, &mut set));
        libc::sched_setaffinity(0, size_of_val(&set), &set);
    }
}

#[cfg(not(target_os = "linux"))]
fn affinity() -> Vec<usize> {
    Vec::new()
}

#[cfg(not(target_os = "linux"))]
fn set_affinity(_cpus: &[usize]) {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn little_cores_lower_the_slowest_speed() {
        assert_eq!([&[][..], &[512.0; 4], &[256.0, 768.0]].map(slowest_over_mean), [1.0, 1.0, 0.5]);
    }

    #[test]
    fn core_lists_take_ranges_and_drop_repeats() {
        assert_eq!(parse_cores("3, 0-1,1", &[0, 1, 2, 3]).unwrap(), [3, 0, 1]);
    }

    #[test]
    fn bad_core_lists_name_the_cause() {
        for (text, cause) in
            [("0,x", "'x' is not"), ("1-0", "backwards"), ("0-99999999999", "core 2"), ("0,", "''")]
        {
            let error = parse_cores(text, &[0, 1]).unwrap_err().to_string();
            assert!(error.contains(cause), "{text}: {error}");
        }
    }
}
