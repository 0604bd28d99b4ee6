//! Which processors the process may use, and how much of them.

use std::path::{Path, PathBuf};
use std::sync::OnceLock;

/// Processor numbers, ascending.
pub type Cpus = Vec<u32>;

/// More than Linux can be configured for.
pub const MAX_CPUS: u32 = 1 << 14;
type Mask = [u64; MAX_CPUS as usize / 64];

/// The processors that the calling thread may run on now.
pub fn of_this_thread() -> Cpus {
    let mut mask: Mask = [0; _];
    // SAFETY: the size is the mask's.
    if unsafe { libc::sched_getaffinity(0, size_of::<Mask>(), mask.as_mut_ptr().cast()) } != 0 {
        return vec![0];
    }
    let words = (0u32..).zip(mask).filter(|&(_, word)| word != 0);
    words
        .flat_map(|(index, word)| (0..64).filter(move |bit| word >> bit & 1 != 0).map(move |bit| index * 64 + bit))
        .collect()
}

pub fn confine_this_thread(cpus: &[u32]) -> std::io::Result<()> {
    let mut mask: Mask = [0; _];
    cpus.iter().for_each(|&cpu| mask[cpu as usize / 64] |= 1 << (cpu % 64));
    // SAFETY: the size is the mask's.
    match unsafe { libc::sched_setaffinity(0, size_of::<Mask>(), mask.as_ptr().cast()) } {
        0 => Ok(()),
        _ => Err(std::io::Error::last_os_error()),
    }
}

/// The processors that the process had when the library was loaded, before any thread was bound.
pub fn at_start() -> &'static [u32] {
    static CPUS: OnceLock<Cpus> = OnceLock::new();
    CPUS.get_or_init(of_this_thread)
}

/// How many threads can run at once: the processors of the affinity mask, or the container's CPU quota if smaller.
pub fn usable_cores() -> usize {
    static CORES: OnceLock<usize> = OnceLock::new();
    *CORES.get_or_init(|| at_start().len().min(quota(Path::new("/")).unwrap_or(usize::MAX)))
}

/// The tightest quota of the process's control groups and their ancestors, rounded up to whole processors.
fn quota(root: &Path) -> Option<usize> {
    // Some other mount's name may not be UTF-8.
    let read = |name| Some(String::from_utf8_lossy(&std::fs::read(root.join(name)).ok()?).into_owned());
    let (groups, mounts) = (read("proc/self/cgroup")?, read("proc/self/mountinfo")?);
    let folders = mounts.lines().filter_map(|mount| group_folder(mount, &groups));
    folders
        .flat_map(|(mount_point, group)| {
            let base = root.join(mount_point.trim_start_matches('/'));
            group.ancestors().filter_map(|ancestor| quota_in(&base.join(ancestor))).min()
        })
        .min()
}

/// For a line of `mountinfo` that shows the CPU controller: its mount point, and our group's path below that.
fn group_folder<'a>(mount: &'a str, groups: &str) -> Option<(&'a str, PathBuf)> {
    let has_cpu = |controllers: &str| controllers.split(',').any(|name| name == "cpu");
    let (location, kind) = mount.split_once(" - ")?;
    let unified = match kind.split(' ').collect::<Vec<_>>()[..] {
        ["cgroup2", ..] => true,
        ["cgroup", _, options] if has_cpu(options) => false,
        _ => return None,
    };
    let mut fields = location.split(' ').skip(3);
    let (mounted_group, mount_point) = (fields.next()?, fields.next()?);
    let group = groups.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        (if unified { controllers.is_empty() } else { has_cpu(controllers) }).then_some(path)
    })?;
    Some((mount_point, Path::new(group).strip_prefix(mounted_group).unwrap_or(Path::new("")).to_owned()))
}

fn quota_in(folder: &Path) -> Option<usize> {
    let read = |name| std::fs::read_to_string(folder.join(name)).ok();
    let text = read("cpu.max").or_else(|| Some(read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?))?;
    // No limit is spelt "max" or "-1", neither of which parses.
    let mut numbers = text.split_whitespace().map(|word| word.parse::<usize>().ok().filter(|&number| number > 0));
    Some(numbers.next()??.div_ceil(numbers.next()??))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn quota_with(files: &[(&str, &str)]) -> Option<usize> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in files {
            let path = root.path().join(name);
            std::fs::create_dir_all(path.parent().unwrap()).unwrap();
            std::fs::write(path, text).unwrap();
        }
        quota(root.path())
    }

    const UNIFIED: (&str, &str) = ("proc/self/mountinfo", "30 25 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");

    #[test]
    fn the_tightest_ancestor_sets_the_quota_rounded_up() {
        let files = [
            UNIFIED,
            ("proc/self/cgroup", "0::/pod/job\n"),
            ("sys/fs/cgroup/pod/cpu.max", "250000 100000\n"),
            ("sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n"),
        ];
        assert_eq!(quota_with(&files), Some(3));
    }

    #[test]
    fn an_unlimited_group_has_no_quota() {
        assert_eq!(
            quota_with(&[UNIFIED, ("proc/self/cgroup", "0::/\n"), ("sys/fs/cgroup/cpu.max", "max 100000\n")]),
            None
        );
    }

    #[test]
    fn version_one_counts_when_only_the_containers_own_group_is_mounted() {
        let files = [
            ("proc/self/mountinfo", "31 25 0:27 /docker/1f /sys/fs/cgroup/cpu ro - cgroup cgroup rw,cpu,cpuacct\n"),
            ("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/1f\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n"),
            ("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"),
        ];
        assert_eq!(quota_with(&files), Some(1));
    }
}
