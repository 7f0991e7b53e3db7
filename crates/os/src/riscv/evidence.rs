//! Drawing conclusions from what the kernel says, which on old and vendor kernels is incomplete.

use std::collections::BTreeSet;

use super::{CoreKind, CoreKinds, Features, parse_hex};

// The keys of `riscv_hwprobe`.
pub const VENDOR_ID: i64 = 0;
pub const ARCHITECTURE_ID: i64 = 1;
pub const EXTENSIONS: i64 = 4;

const SPACEMIT: u64 = 0x710;
const HWCAP_VECTOR: u64 = 1 << (b'V' - b'A');
/// A K1's cores all call themselves X60, but those of its first cluster have the matrix unit.
const K1_CLUSTER: usize = 4;

pub struct Evidence {
    pub cpuinfo: String,
    /// The CPUs that we may run on, for when `/proc` is not mounted.
    pub own_cpus: Vec<usize>,
    pub hwcap: u64,
    /// Whether vectors are turned off for this process.
    pub vectors_denied: bool,
    /// A key's value on one CPU or on all, if the kernel has the call and knows the key.
    pub hwprobe: fn(i64, Option<usize>) -> Option<u64>,
}

/// One CPU's paragraph of `/proc/cpuinfo`.
#[derive(Clone, Copy)]
struct Paragraph<'a>(&'a str);

impl<'a> Paragraph<'a> {
    fn field(self, name: &str) -> Option<&'a str> {
        let mut fields = self.0.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(key, _)| key.trim() == name).map(|(_, value)| value.trim())
    }

    fn cpu(self) -> Option<usize> {
        self.field("processor")?.parse().ok()
    }

    fn lists(self, extension: &str) -> bool {
        self.field("isa").is_some_and(|isa| isa.split('_').any(|name| name == extension))
    }
}

impl Evidence {
    pub fn features(&self) -> Features {
        let probed = (self.hwprobe)(EXTENSIONS, None).unwrap_or(0);
        // All their cores have these four, though the K1's kernels predate the bits and names for some.
        let spacemit = !self.core_kinds().is_empty();
        let listed = |name| self.paragraphs().map(|cpu| cpu.lists(name)).reduce(|a, b| a && b) == Some(true);
        let has = |bit: u32, name| probed >> bit & 1 == 1 || spacemit || listed(name);
        // T-Head's kernels set the letter V for a draft that is not compatible, which knows no Zve64d.
        let vector = self.hwcap & HWCAP_VECTOR != 0 && !self.vectors_denied && has(2, "zve64d");
        Features { vector, zvfh: vector && has(30, "zvfh"), zba: has(3, "zba"), zbb: has(4, "zbb") }
    }

    pub fn core_kinds(&self) -> CoreKinds {
        let listed = self.paragraphs().filter_map(Paragraph::cpu);
        let cpus: BTreeSet<usize> = listed.chain(self.own_cpus.iter().copied()).collect();
        cpus.into_iter().filter_map(|cpu| Some((cpu, self.kind(cpu)?))).collect()
    }

    fn kind(&self, cpu: usize) -> Option<CoreKind> {
        let paragraph = self.paragraphs().find(|paragraph| paragraph.cpu() == Some(cpu));
        let id = |key, name| (self.hwprobe)(key, Some(cpu)).or_else(|| parse_hex(paragraph?.field(name)?));
        if id(VENDOR_ID, "mvendorid").is_some_and(|vendor| vendor != SPACEMIT) {
            return None;
        }
        match id(ARCHITECTURE_ID, "marchid")? {
            0x8000_0000_5800_0001 if cpu >= K1_CLUSTER => Some(CoreKind::X60),
            0x8000_0000_5800_0001 | 0x8000_0000_4100_0001 => Some(CoreKind::A60),
            0x8000_0000_5800_0002 => Some(CoreKind::X100),
            0x8000_0000_4100_0002 => Some(CoreKind::A100),
            _ => None,
        }
    }

    fn paragraphs(&self) -> impl Iterator<Item = Paragraph<'_>> {
        self.cpuinfo.split("\n\n").map(Paragraph).filter(|paragraph| paragraph.cpu().is_some())
    }
}
