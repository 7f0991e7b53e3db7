//! Which CPUs our threads may use, and how many threads are worth running.

pub(super) mod affinity;
mod choice;
mod cores;
#[cfg(target_os = "linux")]
mod openmp;
#[cfg(test)]
mod tests;

pub use cores::Cores;

use llama_rs_error::Result;

use super::once::Once;
use super::riscv;

pub struct Cpus {
    ordinary: Cores,
    matrix: Option<Cores>,
}

/// Reads the CPUs and the settings, once. The host may pin its own thread later.
pub fn init() -> &'static Cpus {
    static CPUS: Once<Cpus> = Once::new();
    static IDS: [cores::StaticIds; 2] = [const { Once::new() }; 2];
    CPUS.get_or_init(|| {
        let own = choice::ThreadAccess::of_this_process();
        let machine = choice::Machine {
            kinds: &riscv::core_kinds(&own.cpus),
            own,
            variable: &variable,
            visit_ai_cores: &cores::visit_ai_cores,
        };
        let Cpus { ordinary, matrix } = machine.choose();
        Cpus { ordinary: ordinary.kept_in(&IDS[0]), matrix: matrix.map(|cores| cores.kept_in(&IDS[1])) }
    })
}

impl Cpus {
    /// Where to run kernels that every core has.
    pub fn ordinary(&self) -> &Cores {
        &self.ordinary
    }

    /// Where to run the kernels for a matrix unit, if there are such cores and the settings leave them to us.
    pub fn matrix_cores(&self) -> Option<&Cores> {
        self.matrix.as_ref()
    }
}

/// An environment variable's value. A bad one gets a warning and counts as unset.
pub fn setting<T>(name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
    parse_setting(name, variable(name), parse)
}

fn variable(name: &str) -> Option<String> {
    std::env::var_os(name).filter(|text| !text.is_empty()).map(|text| text.to_string_lossy().into_owned())
}

fn parse_setting<T>(name: &str, text: Option<String>, parse: impl FnOnce(&str) -> Result<T>) -> Option<T> {
    parse(text?.trim()).inspect_err(|error| log_warn!("{name} is ignored: {error}")).ok()
}
