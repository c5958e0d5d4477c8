//! `leveret check`.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use rustix::process::geteuid;

use super::{Failure, output};
use crate::store::{self, DataDir, Declared, Definitions};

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
        let (declared, verdict) = match Definitions::inspect(&directory) {
            Ok(declared) => (declared, Ok(())),
            Err(error) => (Declared::default(), Err(error.into())),
        };
        let report = store::check_disk(directory.disk(), declared, self.repair)?;
        if report.repaired && report.declared.is_older {
            Definitions::accept_older(&directory)?;
        }
        output::print(&output::lines(&report.to_string()))?;
        verdict.and(if report.is_sound() || report.repaired {
            Ok(())
        } else {
            Err("the data directory is damaged".into())
        })
    }
}
