//! Turns a SIGBUS in a mapped model into zeros and a note of the damage.
//!
//! The handler is installed only while a call reads mapped weights, and passes on every signal that is not about them.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::ptr::{null, null_mut};

use super::global::Global;

struct ShieldState {
    mappings: Vec<Watched>,
    shields: usize,
    /// What the host does with the signal.
    hosts: Option<libc::sigaction>,
}

struct Watched {
    addresses: Range<usize>,
    is_damaged: bool,
}

static STATE: Global<ShieldState> =
    Global::new(ShieldState { mappings: Vec::new(), shields: 0, hosts: None });

/// Until [`forget`], the bytes must be a read-only mapping of a file that nothing else unmaps.
pub(super) unsafe fn watch(bytes: &[u8]) {
    let Range { start, end } = bytes.as_ptr_range();
    STATE.with(|state| {
        state.mappings.push(Watched { addresses: start.addr()..end.addr(), is_damaged: false })
    });
}

pub(super) fn forget(bytes: &[u8]) {
    STATE.with(|state| {
        state.mappings.retain(|watched| watched.addresses.start != bytes.as_ptr().addr());
        // Leaves nothing on the heap for `dlclose` to leak.
        state.mappings.shrink_to_fit();
    });
}

pub(super) fn is_damaged(bytes: &[u8]) -> bool {
    STATE.with(|state| state.find(bytes.as_ptr().addr()).is_some_and(|watched| watched.is_damaged))
}

pub(super) fn note_damage(bytes: &[u8]) {
    STATE.with(|state| state.find(bytes.as_ptr().addr()).map(|watched| watched.is_damaged = true));
}

impl ShieldState {
    fn find(&mut self, address: usize) -> Option<&mut Watched> {
        self.mappings.iter_mut().find(|watched| watched.addresses.contains(&address))
    }
}

/// While one lives, any thread survives reading a mapped file that is cut short or cannot be read.
pub struct Shield(());

impl Shield {
    pub fn raise() -> Self {
        STATE.with(|state| {
            state.shields += 1;
            if state.shields == 1 {
                // SAFETY: zeros are an action with an empty mask.
                let ours = unsafe { std::mem::zeroed() };
                let flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESTART;
                let found = exchange(&libc::sigaction { sa_sigaction: handler(), sa_flags: flags, ..ours });
                // A host that saved our action while a shield was up may have put it back since.
                state.hosts = Some(found).filter(|found| found.sa_sigaction != handler()).or(state.hosts);
            }
        });
        Self(())
    }
}

impl Drop for Shield {
    fn drop(&mut self) {
        STATE.with(|state| {
            state.shields -= 1;
            // One that the host has installed meanwhile stays.
            if let Some(found) = state.hosts.as_ref().filter(|_| state.shields == 0).map(exchange)
                && found.sa_sigaction != handler()
            {
                exchange(&found);
            }
        });
    }
}

fn exchange(action: &libc::sigaction) -> libc::sigaction {
    let mut previous = *action;
    // SAFETY: the action is ours, or one that the signal has had.
    unsafe { libc::sigaction(libc::SIGBUS, action, &raw mut previous) };
    previous
}

type Handler = unsafe extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

fn handler() -> libc::sighandler_t {
    // One address, however the compiler copies the function.
    static HANDLER: Handler = on_bus_error;
    HANDLER as libc::sighandler_t
}

/// No global is in use while weights are read, so a fault can take their lock.
unsafe extern "C" fn on_bus_error(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    // SAFETY: the kernel passes the signal's details. They have an address unless a process sent it.
    let fault = unsafe { ((*info).si_code > 0).then(|| (*info).si_addr().addr()) };
    let unhandled = STATE.with(|state| match fault.and_then(|address| state.find(address)).map(blank) {
        Some(true) => None,
        _ => state.hosts,
    });
    let Some(hosts) = unhandled else { return };
    // SAFETY: the flags say which signature the host's handler has. Without one, the signal comes again.
    unsafe {
        match hosts.sa_sigaction {
            libc::SIG_DFL | libc::SIG_IGN => {
                libc::sigaction(signal, &raw const hosts, null_mut());
                libc::raise(signal);
            }
            own if hosts.sa_flags & libc::SA_SIGINFO != 0 => {
                std::mem::transmute::<usize, Handler>(own)(signal, info, context)
            }
            own => std::mem::transmute::<usize, extern "C" fn(c_int)>(own)(signal),
        }
    }
}

/// Puts zeros in place of the file, and says whether that worked.
fn blank(watched: &mut Watched) -> bool {
    watched.is_damaged = true;
    let (start, len) = (null::<c_void>().with_addr(watched.addresses.start), watched.addresses.len());
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_FIXED | libc::MAP_NORESERVE;
    // SAFETY: the range is a read-only mapping of ours, and stays one. Any bytes are valid weights.
    unsafe { libc::mmap(start.cast_mut(), len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED }
}
