//! Reading the kernel's memory counters, without allocating.

use std::fmt::Arguments;
use std::fs::File;
use std::io::{Cursor, Read, Write};
use std::path::Path;

/// Version 1 writes "no limit" as a number above this.
const UNLIMITED: usize = 1 << (usize::BITS - 2);

/// Bytes that can still be used. The page cache counts as free, since the kernel drops it before it kills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Room {
    pub ram: usize,
    pub with_swap: usize,
}

/// The names of a control group's files and counters.
struct Version {
    mount: &'static str,
    ram: Gauge,
    swap: Gauge,
    /// Whether the second limit is on RAM and swap together.
    swap_includes_ram: bool,
    reclaimable: &'static [&'static str],
}

struct Gauge {
    limits: &'static [&'static str],
    usage: &'static str,
}

const V1: Version = Version {
    mount: "/sys/fs/cgroup/memory",
    ram: Gauge { limits: &["limit_in_bytes"], usage: "usage_in_bytes" },
    swap: Gauge { limits: &["memsw.limit_in_bytes"], usage: "memsw.usage_in_bytes" },
    swap_includes_ram: true,
    reclaimable: &["total_active_file", "total_inactive_file"],
};

const V2: Version = Version {
    mount: "/sys/fs/cgroup",
    // Nothing is killed above `high`, but a process that cannot get below it again is slowed to a standstill.
    ram: Gauge { limits: &["max", "high"], usage: "current" },
    swap: Gauge { limits: &["swap.max", "swap.high"], usage: "swap.current" },
    swap_includes_ram: false,
    reclaimable: &["active_file", "inactive_file", "slab_reclaimable"],
};

impl Room {
    /// `root` is the folder that holds `/proc` and `/sys`. What cannot be read sets no limit.
    pub fn read(root: &str) -> Self {
        let kib = |text: &str, name| counter(text, name).map(|kib| kib.saturating_mul(1024));
        let (ram, swap) = with_text(format_args!("{root}/proc/meminfo"), |text| {
            Some((kib(text, "MemAvailable:")?, kib(text, "SwapFree:").unwrap_or(0)))
        })
        .unwrap_or((usize::MAX, 0));
        // Swapping to zram makes room in a control group, which is not charged for it, but none in the machine: the
        // pages stay in RAM, and weights do not compress.
        let in_zram = || with_text(format_args!("{root}/proc/swaps"), |text| Some(free_in_zram(text)));
        let on_disk = swap.saturating_sub((swap > 0).then(in_zram).flatten().unwrap_or(0));
        let mut room = MemoryTally { ram, swap, both: ram.saturating_add(on_disk) };
        with_text(format_args!("{root}/proc/self/cgroup"), |groups| {
            for (version, own) in groups.lines().filter_map(memory_group) {
                // In a container, only the last few of these exist.
                for group in Path::new(own.trim_start_matches('/')).ancestors() {
                    room.narrow(version, format_args!("{root}{}/{}", version.mount, group.display()));
                }
            }
            Some(())
        });
        Self { ram: room.ram.min(room.both), with_swap: room.ram.saturating_add(room.swap).min(room.both) }
    }
}

struct MemoryTally {
    ram: usize,
    swap: usize,
    both: usize,
}

impl MemoryTally {
    fn narrow(&mut self, version: &Version, group: Arguments) {
        let number =
            |name: &str| with_text(format_args!("{group}/memory.{name}"), |text| text.trim().parse().ok());
        let reclaimable = || {
            let sum =
                |text: &str| Some(version.reclaimable.iter().filter_map(|name| counter(text, name)).sum());
            with_text(format_args!("{group}/memory.stat"), sum).unwrap_or(0)
        };
        let left = |Gauge { limits, usage }: &Gauge, includes_ram: bool| {
            let least = limits.iter().filter_map(|name| number(name)).min();
            let Some(limit) = least.filter(|&limit: &usize| limit < UNLIMITED) else {
                return usize::MAX;
            };
            let droppable = if includes_ram { reclaimable() } else { 0 };
            limit.saturating_sub(number(usage).unwrap_or(0).saturating_sub(droppable))
        };
        self.ram = self.ram.min(left(&version.ram, true));
        if self.swap > 0 {
            let bounded = if version.swap_includes_ram { &mut self.both } else { &mut self.swap };
            *bounded = left(&version.swap, version.swap_includes_ram).min(*bounded);
        }
    }
}

/// The group that a line of `/proc/self/cgroup` names, if it can limit memory.
fn memory_group(line: &str) -> Option<(&'static Version, &str)> {
    match line.split_once(':')?.1.split_once(':')? {
        ("", group) => Some((&V2, group)),
        (controllers, group) => controllers.split(',').any(|name| name == "memory").then_some((&V1, group)),
    }
}

/// From the text of `/proc/swaps`, whose columns are the name, the type, and the size and use in KiB.
fn free_in_zram(swaps: &str) -> usize {
    let free = |line: &str| {
        let mut words = line.split_whitespace();
        let name = words.next()?.rsplit('/').next()?;
        (name.starts_with("zram") && words.next()? == "partition").then_some(())?;
        let mut kib = words.map(str::parse::<usize>);
        Some(kib.next()?.ok()?.saturating_sub(kib.next()?.ok()?).saturating_mul(1024))
    };
    swaps.lines().filter_map(free).fold(0, usize::saturating_add)
}

/// The number on the line that starts with this word.
fn counter(text: &str, name: &str) -> Option<usize> {
    text.lines().map(str::split_whitespace).find_map(|mut words| {
        words.next().filter(|&word| word == name)?;
        words.next()?.parse().ok()
    })
}

/// Hands the start of a file to `parse`. The kernel gives each of these files in one read.
fn with_text<T>(path: Arguments, parse: impl FnOnce(&str) -> Option<T>) -> Option<T> {
    let mut buffer = Cursor::new([0; 4096]);
    buffer.write_fmt(path).ok()?;
    let mut file = File::open(str::from_utf8(&buffer.get_ref()[..buffer.position() as usize]).ok()?).ok()?;
    let len = file.read(buffer.get_mut()).ok()?;
    parse(str::from_utf8(&buffer.get_ref()[..len]).ok()?)
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEMINFO: (&str, &str) =
        ("proc/meminfo", "MemFree: 1 kB\nMemAvailable:   2000 kB\nSwapFree: 100 kB\n");

    fn room(files: &[(&str, &str)]) -> (usize, usize) {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        let Room { ram, with_swap } = Room::read(root.path().to_str().unwrap());
        (ram, with_swap)
    }

    #[test]
    fn without_groups_the_system_sets_the_limit() {
        assert_eq!(room(&[]), (usize::MAX, usize::MAX));
        assert_eq!(room(&[MEMINFO]), (2000 << 10, 2100 << 10));
    }

    #[test]
    fn version_2_takes_the_tightest_ancestor_and_counts_the_page_cache_as_free() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "0::/outer/inner\n"),
            ("sys/fs/cgroup/outer/inner/memory.max", "max\n"),
            ("sys/fs/cgroup/outer/inner/memory.swap.max", "50\n"),
            ("sys/fs/cgroup/outer/inner/memory.swap.current", "20\n"),
            ("sys/fs/cgroup/outer/memory.max", "1000\n"),
            ("sys/fs/cgroup/outer/memory.current", "900\n"),
            ("sys/fs/cgroup/outer/memory.stat", "file 700\nshmem 400\ninactive_file 200\nactive_file 100\n"),
        ];
        assert_eq!(room(&files), (400, 430));
    }

    #[test]
    fn version_2_takes_the_lower_of_high_and_max() {
        for [high, max] in
            [["1000\n", "max\n"], ["1000\n", "5000\n"], ["5000\n", "1000\n"], ["max\n", "1000\n"]]
        {
            let files = [
                MEMINFO,
                ("proc/self/cgroup", "0::/slice/unit\n"),
                ("sys/fs/cgroup/slice/memory.high", high),
                ("sys/fs/cgroup/slice/memory.max", max),
                ("sys/fs/cgroup/slice/memory.current", "900\n"),
                ("sys/fs/cgroup/slice/memory.stat", "inactive_file 200\n"),
                ("sys/fs/cgroup/slice/unit/memory.swap.high", high),
                ("sys/fs/cgroup/slice/unit/memory.swap.max", max),
                ("sys/fs/cgroup/slice/unit/memory.swap.current", "20\n"),
            ];
            assert_eq!(room(&files), (300, 1280), "{high} {max}");
        }
    }

    #[test]
    fn zram_makes_room_in_a_group_but_not_in_the_machine() {
        let swaps = (
            "proc/swaps",
            "Filename\t\t\t\tType\t\tSize\t\tUsed\t\tPriority\n\
             /dev/zram0       partition\t80\t\t30\t\t100\n\
             /zram1           partition\t20\t\t0\t\t100\n\
             /var/zram-spill  file\t\t40\t\t10\t\t-2\n",
        );
        assert_eq!(room(&[MEMINFO, swaps]), (2000 << 10, 2030 << 10));
        let group = [MEMINFO, swaps, ("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/memory.max", "1024\n")];
        assert_eq!(room(&group), (1 << 10, 101 << 10));
    }

    #[test]
    fn version_1_in_a_container_has_its_limits_at_the_mount() {
        let files = [
            MEMINFO,
            ("proc/self/cgroup", "5:cpu:/other\n4:memory:/docker/abc\n0::/\n"),
            ("sys/fs/cgroup/memory/docker/memory.limit_in_bytes", "9223372036854771712\n"),
            ("sys/fs/cgroup/memory/memory.limit_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.usage_in_bytes", "900\n"),
            ("sys/fs/cgroup/memory/memory.memsw.limit_in_bytes", "1500\n"),
            ("sys/fs/cgroup/memory/memory.memsw.usage_in_bytes", "1000\n"),
            ("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 200\n"),
        ];
        assert_eq!(room(&files), (300, 700));
    }
}
