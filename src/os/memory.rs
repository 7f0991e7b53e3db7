//! How much memory the process can still use.

use std::fs::read_to_string;
use std::path::Path;

/// What the system has available, or the tightest limit of our control groups if that is less.
pub fn available() -> usize {
    let system =
        read_to_string("/proc/meminfo").ok().and_then(|text| available_kib(&text)).map(|kib| kib * 1024);
    let groups = read_to_string("/proc/self/cgroup").unwrap_or_default();
    groups.lines().flat_map(group_limits).chain(system).min().unwrap_or(usize::MAX)
}

fn available_kib(meminfo: &str) -> Option<usize> {
    meminfo
        .lines()
        .find_map(|line| line.strip_prefix("MemAvailable:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// The limits of the group that a line of `/proc/self/cgroup` names, and of the groups above it.
fn group_limits(line: &str) -> Vec<usize> {
    let (root, file, group) = match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => ("/sys/fs/cgroup", "memory.max", group),
        [_, "memory", group] => ("/sys/fs/cgroup/memory", "memory.limit_in_bytes", group),
        _ => return Vec::new(),
    };
    let limit =
        |group: &Path| read_to_string(Path::new(root).join(group).join(file)).ok()?.trim().parse().ok();
    Path::new(group.trim_start_matches('/')).ancestors().filter_map(limit).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn reads_the_available_line() {
        assert_eq!(super::available_kib("MemFree: 1 kB\nMemAvailable:   2048 kB\n"), Some(2048));
    }
}
