//! How much memory this process may take before it is refused more, or killed.

use std::path::Path;

use rustix::process::{Resource, getrlimit};

/// For a system that does not say how much it has.
const ASSUMED_RAM: u64 = 4 << 30;

/// A budget that fits in the RAM, the limits of the process's cgroups, and its resource limits.
pub fn machine_limit() -> usize {
    let read = |path: &Path| std::fs::read_to_string(path).ok();
    // The rest is for the system's own buffers and its cache of our files.
    let resident = ram(read).unwrap_or(ASSUMED_RAM).min(cgroup_limit(read).unwrap_or(u64::MAX));
    let least = mapped_limit().unwrap_or(u64::MAX).min(resident / 4 * 3);
    usize::try_from(least).unwrap_or(usize::MAX)
}

/// A budget that fits in the process's resource limits, if it has any.
pub(super) fn mapped_limit() -> Option<u64> {
    // Address space also counts what the allocator and the threads reserve and never touch.
    let address_space = getrlimit(Resource::As).current.map(|bytes| bytes / 2);
    // The limit on data counts stacks and the allocator's arenas whole, also their unused pages.
    let data = getrlimit(Resource::Data).current.map(|bytes| bytes / 8 * 5);
    [data, address_space].into_iter().flatten().min()
}

fn ram(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    bytes_in(&read(Path::new("/proc/meminfo"))?, "MemTotal:")
}

/// Reads one size from a table in `/proc`.
pub(super) fn bytes_in(table: &str, label: &str) -> Option<u64> {
    let size = table.lines().find_map(|line| line.strip_prefix(label))?;
    size.trim().strip_suffix(" kB")?.parse::<u64>().ok()?.checked_mul(1024)
}

/// A group is also bound by those above it. In a container the mount's root is the group itself.
fn cgroup_limit(read: impl Fn(&Path) -> Option<String>) -> Option<u64> {
    let groups = read(Path::new("/proc/self/cgroup"))?;
    let limit_in = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (mount, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let files = Path::new(group).ancestors().map(|at| Path::new(mount).join(at).join(file));
        files.filter_map(|file| read(&file)?.trim().parse::<u64>().ok()).min()
    };
    groups.lines().filter_map(limit_in).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(files: &[(&str, &str)]) -> impl Fn(&Path) -> Option<String> {
        |path| files.iter().find(|(name, _)| Path::new(name) == path).map(|file| file.1.into())
    }

    #[test]
    fn the_tightest_group_above_the_process_binds_it() {
        let unit = [
            ("/proc/self/cgroup", "0::/system.slice/checkrein.service\n"),
            ("/sys/fs/cgroup/system.slice/checkrein.service/memory.max", "max\n"),
            ("/sys/fs/cgroup/system.slice/memory.max", "500\n"),
            ("/sys/fs/cgroup/memory.max", "900\n"),
        ];
        assert_eq!(cgroup_limit(files(&unit)), Some(500));
        assert_eq!(cgroup_limit(files(&unit[..2])), None);
        let first_version_in_a_container = [
            ("/proc/self/cgroup", "5:cpu:/docker/a\n4:blkio,memory:/docker/a\n0::/\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "700\n"),
        ];
        assert_eq!(cgroup_limit(files(&first_version_in_a_container)), Some(700));
    }

    #[test]
    fn ram_is_given_in_kibibytes() {
        let info = [("/proc/meminfo", "MemTotal:        2048 kB\nMemFree: 1 kB\n")];
        assert_eq!(ram(files(&info)), Some(2 << 20));
    }
}
