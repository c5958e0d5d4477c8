//! `leveret check`.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::geteuid;

use super::{Failure, output};
use crate::store::{self, DataDir, Definitions};
use crate::topology::Edit;

#[derive(clap::Args)]
pub struct Check {
    /// The data directory
    dir: PathBuf,
    /// Salvage what is readable, so that a broker can start. Copies of damaged files are kept
    #[arg(long)]
    repair: bool,
}

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        let owner = fs::metadata(&self.dir).map(|directory| directory.uid());
        if let Some(owner) = owner.ok().filter(|&owner| self.repair && owner != geteuid().as_raw()) {
            return Err(format!(
                "run this as user {owner}, who owns the directory and must be able to read its new files"
            )
            .into());
        }
        let directory = DataDir::open_existing(&self.dir)?;
        if directory.is_member() {
            return Err("this is a cluster node's directory: if it is damaged, empty it, and it gets a new copy".into());
        }
        directory.require_definitions()?;
        let (mut report, names) = (store::check_disk(directory.disk(), self.repair)?, queue_names(&directory));
        report.queue_names = names.as_ref().cloned().unwrap_or_default();
        output::print(&output::lines(&report.to_string()))?;
        match names {
            Err(error) => {
                Err(format!("{:?} is damaged, and cannot be repaired: {error}", directory.topology_path()).into())
            }
            Ok(_) if report.is_sound() || report.repaired => Ok(()),
            Ok(_) => Err("the data directory is damaged".into()),
        }
    }
}

/// Opening the definitions writes to them, so this opens a copy in memory.
fn queue_names(directory: &DataDir) -> Result<BTreeMap<u64, String>, Failure> {
    let mut copy = File::from(memfd_create("topology", MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(directory.topology_path())?, &mut copy)?;
    let (_, _, edits) = Definitions::open(format!("/proc/self/fd/{}", copy.as_raw_fd()).into(), 1, Vec::new)?;
    let queues = edits.iter().filter_map(Edit::queue);
    Ok(queues.map(|queue| (queue.id.uid, format!("{} in {}", queue.name, queue.vhost))).collect())
}
