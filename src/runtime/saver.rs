//! The thread that puts the topology on disk. What arrives during one commit is the next.

use std::io;
use std::sync::{Arc, mpsc};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use crate::store::{Definitions, StoreError};
use crate::topology::Edit;

const FULL_DISK_PAUSE: Duration = Duration::from_millis(500);

pub struct Saver(mpsc::Sender<(u64, Arc<[Edit]>)>);

impl Saver {
    /// `saved` hears each version that is on disk. The thread ends with the saver.
    pub fn spawn(
        mut definitions: Definitions,
        saved: impl Fn(Result<u64, StoreError>) + Send + 'static,
    ) -> io::Result<(Self, JoinHandle<()>)> {
        let (sender, changes) = mpsc::channel::<(u64, Arc<[Edit]>)>();
        let thread = thread::Builder::new().name("topology".into()).spawn(move || {
            while let Ok(first) = changes.recv() {
                let pending: Vec<_> = [first].into_iter().chain(changes.try_iter()).collect();
                let mut save = || definitions.save(pending.iter().flat_map(|(_, edits)| edits.iter()));
                let mut outcome = save();
                if outcome.as_ref().is_err_and(StoreError::is_shortage) {
                    tracing::warn!("durable declarations wait until there is disk space");
                }
                while outcome.as_ref().is_err_and(StoreError::is_shortage) {
                    thread::sleep(FULL_DISK_PAUSE);
                    outcome = save();
                }
                saved(outcome.map(|()| pending[pending.len() - 1].0));
            }
        })?;
        Ok((Self(sender), thread))
    }

    pub fn save(&self, version: u64, edits: Arc<[Edit]>) {
        self.0.send((version, edits)).expect("the thread outlives its sender");
    }
}
