//! What the process uses of its machine. A figure that cannot be read is zero.

use std::fs;
use std::path::Path;

use rustix::process::{Resource, getrlimit};

use crate::store::Limits;

#[derive(Clone, Copy, Default)]
pub struct Resources {
    /// Resident.
    pub memory_used: u64,
    pub memory_total: u64,
    pub disk_free: u64,
    pub disk_total: u64,
}

impl Resources {
    pub fn read(data_dir: &Path) -> Self {
        let pages = fs::read_to_string("/proc/self/statm").ok().and_then(|text| text.split(' ').nth(1)?.parse().ok());
        let (machine, disk) = (rustix::system::sysinfo(), rustix::fs::statvfs(data_dir).ok());
        Self {
            memory_used: pages.unwrap_or(0) * rustix::param::page_size() as u64,
            memory_total: machine.totalram * u64::from(machine.mem_unit),
            disk_free: disk.as_ref().map_or(0, |disk| disk.f_bavail * disk.f_frsize),
            disk_total: disk.as_ref().map_or(0, |disk| disk.f_blocks * disk.f_frsize),
        }
    }

    pub fn disk_free_limit(&self) -> u64 {
        Limits::default().low_mark(self.disk_total)
    }

    pub fn open_files() -> usize {
        fs::read_dir("/proc/self/fd").map_or(0, Iterator::count)
    }

    pub fn open_files_limit() -> u64 {
        getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX)
    }
}
