//! `leveret check`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::geteuid;

use super::{Failure, output};
use crate::store::{self, DataDir, Definitions, StoreError};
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
        let mut report = store::check_disk(directory.disk(), self.repair)?;
        let definitions = Definitions::inspect(&directory);
        let queues = definitions.iter().flat_map(|(edits, _)| edits).filter_map(Edit::queue);
        report.queue_names = queues.map(|queue| (queue.id.uid, format!("{} in {}", queue.name, queue.vhost))).collect();
        output::print(&output::lines(&report.to_string()))?;

        let path = directory.topology_path();
        let (_, is_older) =
            definitions.map_err(|error| format!("{path:?} is damaged, and cannot be repaired: {error}"))?;
        if is_older && !self.repair {
            return Err(StoreError::OlderDefinitions(path).into());
        }
        if is_older {
            Definitions::accept_older(&directory)?;
            let warning = format!("{path:?} is accepted. The next start deletes the messages of queues that it lacks.");
            output::print(&output::lines(&warning))?;
        }
        if report.is_sound() || report.repaired { Ok(()) } else { Err("the data directory is damaged".into()) }
    }
}
