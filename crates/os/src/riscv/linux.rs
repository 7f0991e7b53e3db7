//! Asking the kernel.

use std::ptr;

use super::evidence::Evidence;

const SYS_HWPROBE: libc::c_long = 258;
const PR_RISCV_V_GET_CONTROL: libc::c_int = 70;
const V_STATE_MASK: libc::c_int = 3;
const V_STATE_OFF: libc::c_int = 1;

pub fn gather(own_cpus: &[usize]) -> Option<Evidence> {
    // SAFETY: neither call takes a pointer.
    let (hwcap, control) =
        unsafe { (libc::getauxval(libc::AT_HWCAP), libc::prctl(PR_RISCV_V_GET_CONTROL, 0, 0, 0, 0)) };
    Some(Evidence {
        cpuinfo: std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default(),
        own_cpus: own_cpus.to_vec(),
        hwcap,
        vectors_denied: control >= 0 && control & V_STATE_MASK == V_STATE_OFF,
        hwprobe,
    })
}

fn hwprobe(key: i64, cpu: Option<usize>) -> Option<u64> {
    #[repr(C)]
    struct Pair {
        key: i64,
        value: u64,
    }
    let (mut pair, mut set) = (Pair { key, value: 0 }, [0_u64; 16]);
    let (set_bytes, set) = match cpu {
        Some(cpu) => {
            *set.get_mut(cpu / 64)? = 1 << (cpu % 64);
            (size_of_val(&set), set.as_ptr())
        }
        None => (0, ptr::null()),
    };
    // SAFETY: there is one pair, and the set has the size given.
    let status = unsafe { libc::syscall(SYS_HWPROBE, &raw mut pair, 1_usize, set_bytes, set, 0_usize) };
    // The kernel replaces a key that it does not know.
    (status == 0 && pair.key == key).then_some(pair.value)
}
