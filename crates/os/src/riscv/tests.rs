use super::CoreKind::{A60, A100, X60, X100};
use super::evidence::{ARCHITECTURE_ID, EXTENSIONS, Evidence, VENDOR_ID};
use super::*;

const GC: u64 = 0x112d;
const GCV: u64 = GC | 1 << 21;
const K1_ID: u64 = 0x8000_0000_5800_0001;
const ALL: Features = Features { vector: true, zvfh: true, zba: true, zbb: true };

fn cpuinfo(cpus: usize, isa: &str, vendor: u64, architecture: impl Fn(usize) -> u64) -> String {
    let paragraph = |cpu| {
        let id = architecture(cpu);
        format!(
            "processor\t: {cpu}\nhart\t\t: {cpu}\nisa\t\t: {isa}\nmvendorid\t: {vendor:#x}\nmarchid\t\t: {id:#x}\n\n"
        )
    };
    (0..cpus).map(paragraph).collect()
}

/// A kernel that is older than `riscv_hwprobe`.
fn old_kernel(cpuinfo: String, hwcap: u64) -> Evidence {
    Evidence { cpuinfo, own_cpus: (0..4).collect(), hwcap, vectors_denied: false, hwprobe: |_, _| None }
}

fn kinds(evidence: &Evidence) -> Vec<CoreKind> {
    evidence.core_kinds().into_values().collect()
}

#[test]
fn k1_on_linux_6_1_is_known_by_its_id() {
    let k1 = old_kernel(cpuinfo(8, "rv64imafdcv_sscofpmf_sstc_zicbom", 0x710, |_| K1_ID), GCV);
    assert_eq!((k1.features(), kinds(&k1)), (ALL, [[A60; 4], [X60; 4]].concat()));
}

#[test]
fn k1_on_linux_6_6_has_zvfh_although_hwprobe_denies_it_and_needs_no_proc() {
    let hwprobe = |key, _| match key {
        VENDOR_ID => Some(0x710),
        ARCHITECTURE_ID => Some(K1_ID),
        EXTENSIONS => Some(0b11_1111),
        _ => None,
    };
    let k1 = Evidence { hwprobe, own_cpus: (0..8).collect(), ..old_kernel(String::new(), GCV) };
    assert_eq!((k1.features(), kinds(&k1)), (ALL, [[A60; 4], [X60; 4]].concat()));
}

#[test]
fn k3_shows_cores_that_are_outside_our_affinity() {
    let id = |cpu| if cpu < 8 { 0x8000_0000_5800_0002 } else { 0x8000_0000_4100_0002 };
    let k3 = old_kernel(cpuinfo(16, "rv64imafdcv_zvfh", 0x710, id), GCV);
    assert_eq!((k3.features(), kinds(&k3)), (ALL, [[X100; 8], [A100; 8]].concat()));
}

#[test]
fn a_plain_board_has_nothing() {
    let plain = old_kernel(cpuinfo(4, "rv64imafdc_zicsr", 0x489, |_| 0x8000_0000_0000_0007), GC);
    assert_eq!((plain.features(), kinds(&plain)), (Features::default(), vec![]));
}

#[test]
fn another_vendor_may_use_the_same_architecture_id() {
    assert_eq!(kinds(&old_kernel(cpuinfo(8, "rv64imafdc", 0x489, |_| K1_ID), GC)), []);
}

#[test]
fn the_letter_v_alone_may_mean_the_draft() {
    let board = |isa| old_kernel(cpuinfo(4, isa, 0x5b7, |_| 0), GCV);
    assert!(!board("rv64imafdcvsu").features().vector);
    let only_vectors = Features { vector: true, ..Features::default() };
    assert_eq!(board("rv64imafdcv_zve64d_zvfhmin").features(), only_vectors);
    assert_eq!(Evidence { hwprobe: |_, _| Some(1 << 2), ..board("rv64imafdcv") }.features(), only_vectors);
}

#[test]
fn vectors_need_the_kernels_consent() {
    let k1 = |hwcap| old_kernel(cpuinfo(8, "rv64imafdcv", 0x710, |_| K1_ID), hwcap);
    let scalar = Features { vector: false, zvfh: false, ..ALL };
    assert_eq!(k1(GC).features(), scalar);
    assert_eq!(Evidence { vectors_denied: true, ..k1(GCV) }.features(), scalar);
}
