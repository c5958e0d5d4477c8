//! What the process is allowed of its machine.

use std::fs;
use std::io;
use std::num::NonZeroU64;
use std::path::Path;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getpriority_process, getrlimit, setrlimit};
use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity, set_current_timer_slack};

/// What the queues of one shard may keep in memory, unless a cgroup allows less.
const SHARD_MEMORY: u64 = 64 << 20;
/// The descriptors that clients leave free: for each shard and its store, and for the rest.
const DESCRIPTORS_PER_SHARD: u64 = 48;
const OTHER_DESCRIPTORS: u64 = 64;

pub fn allowed_cpus() -> io::Result<Vec<usize>> {
    let allowed = sched_getaffinity(None)?;
    Ok((0..CpuSet::MAX_CPU).filter(|&cpu| allowed.is_set(cpu)).collect())
}

pub fn pin_this_thread(cpu: usize) -> io::Result<()> {
    let mut set = CpuSet::new();
    set.set(cpu);
    Ok(sched_setaffinity(None, &set)?)
}

/// Asks for short time slices. From Linux 6.12 on, that lets this thread take its core as soon as it wakes, and not
/// when a store's thread has used up three milliseconds. Beside a persistent flood it cuts a quiet client's p90 to a third.
#[expect(unsafe_code, reason = "neither std nor rustix has sched_setattr")]
pub fn prefer_latency() {
    const SLICE_NANOS: u64 = 100_000;
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: 0,
        sched_flags: libc::SCHED_FLAG_KEEP_POLICY as u64,
        sched_nice: getpriority_process(None).unwrap_or(0),
        sched_priority: 0,
        sched_runtime: SLICE_NANOS,
        sched_deadline: 0,
        sched_period: 0,
    };
    // The default lets a rest of 100 µs run on for 50 more. A refusal changes nothing.
    _ = set_current_timer_slack(NonZeroU64::new(1000));
    // SAFETY: the kernel only reads `attributes`, which is as large as it says. A refusal changes nothing.
    unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
}

/// The allocator returns freed memory to the system only when it is called, which an idle broker would never do.
pub async fn return_freed_memory() {
    loop {
        tokio::time::sleep(Duration::from_secs(2)).await;
        mimalloc::collect(false);
    }
}

/// Raises the limit on open files as far as it goes, and returns how many sockets fit.
pub fn claim_descriptors(shards: u16) -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    // A refusal leaves the limit as it was, which the next line reads.
    _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
    let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
    (limit - (OTHER_DESCRIPTORS + DESCRIPTORS_PER_SHARD * u64::from(shards)).min(limit / 2)) as usize
}

/// An eighth of a cgroup's limit leaves room for batches on their way to the disk, and for connections.
pub fn memory_for_each(shards: u16) -> usize {
    let limit = fs::read_to_string("/proc/self/cgroup")
        .ok()
        .and_then(|groups| cgroup_limit(&groups, Path::new("/sys/fs/cgroup")));
    limit.map_or(SHARD_MEMORY, |limit| SHARD_MEMORY.min(limit / 8 / u64::from(shards))) as usize
}

/// The lowest memory limit of the process's cgroup and those above it, in either version of cgroups.
fn cgroup_limit(groups: &str, root: &Path) -> Option<u64> {
    let limits = groups.lines().filter_map(|line| match line.splitn(3, ':').collect::<Vec<_>>()[..] {
        [_, "", group] => Some((root.to_owned(), group, "memory.max")),
        [_, "memory", group] => Some((root.join("memory"), group, "memory.limit_in_bytes")),
        _ => None,
    });
    let files = limits.flat_map(|(root, group, file)| {
        Path::new(group.trim_start_matches('/')).ancestors().map(move |group| root.join(group).join(file))
    });
    files.filter_map(|file| fs::read_to_string(file).ok()?.trim().parse().ok()).min()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_lowest_limit_above_the_process_counts() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("system.slice/leveret.service")).unwrap();
        fs::write(root.path().join("system.slice/leveret.service/memory.max"), "max\n").unwrap();
        assert_eq!(cgroup_limit("0::/system.slice/leveret.service\n", root.path()), None);
        fs::write(root.path().join("system.slice/memory.max"), "1000\n").unwrap();
        assert_eq!(cgroup_limit("0::/system.slice/leveret.service\n", root.path()), Some(1000));
    }
}
