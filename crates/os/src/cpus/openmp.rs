//! Seeing past the pin that an OpenMP runtime puts on the host's thread.
//!
//! Told to bind its threads, a runtime confines the first to one place, and GCC's does so as it loads. The CPUs that
//! the process was given are then known only to the runtime, as its list of places.

use std::ffi::c_int;

use super::affinity;
use super::choice::ThreadAccess;
use super::cores::on_new_thread;
use crate::loaded::{self, Library};

const SETTINGS: [&str; 4] = ["OMP_PROC_BIND", "OMP_PLACES", "GOMP_CPU_AFFINITY", "KMP_AFFINITY"];

/// What a runtime says of the machine.
pub struct OmpPlaces {
    pub places: Vec<Vec<usize>>,
    /// How many CPUs the process had when the runtime started.
    pub n_cpus: usize,
}

/// What the process may use, if the calling thread has less only because a runtime pinned it.
pub fn access_behind_pin() -> Option<ThreadAccess> {
    let own = affinity::get();
    // SAFETY: `sysconf` has no preconditions.
    let has_all = usize::try_from(unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) }) == Ok(own.len());
    if has_all || SETTINGS.iter().all(|name| super::variable(name).is_none()) {
        return None;
    }
    let runtimes = runtimes(&own);
    // LLVM's runtime pins whichever thread asks it.
    let ask = |Runtime { functions, .. }: &Runtime| on_new_thread(|| functions.places()).ok();
    let answers: Vec<_> = runtimes.iter().filter_map(ask).collect();
    let answer =
        answers.iter().filter(|answer| answer.places.contains(&own)).max_by_key(|answer| answer.n_cpus)?;

    let cpus = answer.cpus();
    if cpus.len() == 1 && answer.n_cpus > 1 {
        log_warn!("libllama-rs: one thread runs, since OpenMP's settings name no CPU but {}", cpus[0]);
    }
    // The kernel leaves out what the cpuset forbids.
    on_new_thread(|| affinity::set(&cpus).then(ThreadAccess::of_this_thread)).ok()?
}

impl OmpPlaces {
    /// No more than the process had: `GOMP_CPU_AFFINITY` may name CPUs that `taskset` withheld.
    pub fn cpus(&self) -> Vec<usize> {
        let mut seen = std::collections::BTreeSet::new();
        self.places.iter().flatten().copied().filter(|&cpu| seen.insert(cpu)).take(self.n_cpus).collect()
    }
}

/// The runtimes that are safe to ask. A Python process may have several, each private to a package.
fn runtimes(own: &[usize]) -> Vec<Runtime> {
    let mut names = Vec::new();
    loaded::each(|info| names.push(loaded::name(info)));
    let mut runtimes: Vec<_> = names.iter().filter_map(|name| Runtime::of(Library::find(name)?)).collect();
    // Each is found again through every library that needs it.
    runtimes.sort_by_key(|runtime| runtime.functions.n_places as usize);
    runtimes.dedup_by_key(|runtime| runtime.functions.n_places as usize);

    // A question starts LLVM's or Intel's, and the second of those to start aborts the process. One that has pinned
    // this thread has started.
    if runtimes.iter().filter(|runtime| runtime.unpin.is_some()).count() > 1 {
        runtimes.retain(|runtime| runtime.unpin.is_none_or(|unpin| unpin() == 0));
        affinity::set(own);
    }
    runtimes
}

struct Runtime {
    functions: Functions,
    /// Only LLVM's and Intel's have it. It fails if the runtime does not know the calling thread.
    unpin: Option<extern "C" fn() -> c_int>,
    _library: Library,
}

struct Functions {
    n_cpus: extern "C" fn() -> c_int,
    n_places: extern "C" fn() -> c_int,
    place_len: extern "C" fn(place: c_int) -> c_int,
    place_cpus: unsafe extern "C" fn(place: c_int, cpus: *mut c_int),
}

impl Runtime {
    fn of(library: Library) -> Option<Self> {
        // SAFETY: these are the signatures in `omp.h`, and the library is kept with them.
        unsafe {
            let functions = Functions {
                n_places: library.function(c"omp_get_num_places")?,
                n_cpus: library.function(c"omp_get_num_procs")?,
                place_len: library.function(c"omp_get_place_num_procs")?,
                place_cpus: library.function(c"omp_get_place_proc_ids")?,
            };
            let unpin = library.function(c"kmp_set_thread_affinity_mask_initial");
            Some(Self { functions, unpin, _library: library })
        }
    }
}

impl Functions {
    fn places(&self) -> OmpPlaces {
        let place = |place| {
            let mut cpus = vec![0; usize::try_from((self.place_len)(place)).unwrap_or(0)];
            // SAFETY: there is room for as many as the runtime said.
            unsafe { (self.place_cpus)(place, cpus.as_mut_ptr()) };
            cpus.sort_unstable();
            cpus.into_iter().filter_map(|cpu| usize::try_from(cpu).ok()).collect()
        };
        let places = (0..(self.n_places)()).map(place).collect();
        OmpPlaces { places, n_cpus: usize::try_from((self.n_cpus)()).unwrap_or(0) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn places_give_each_cpu_once_and_no_more_than_the_process_had() {
        let cpus =
            |n_cpus| OmpPlaces { places: vec![vec![0, 4], vec![1, 5], vec![0, 4], vec![2]], n_cpus }.cpus();
        assert_eq!((cpus(8), cpus(3)), (vec![0, 4, 1, 5, 2], vec![0, 4, 1]));
    }
}
