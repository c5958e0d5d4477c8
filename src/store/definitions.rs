//! The durable part of the topology, in redb. Each thing is stored as the edit that creates it.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use redb::{BackendError, Database, ReadableTable, StorageBackend, TableDefinition};
use rustix::fs::{MemfdFlags, memfd_create};
use serde::Serialize;

use super::witness::Witness;
use super::{DataDir, Declared, StoreError};
use crate::topology::{Edit, Placement};

/// By rank and identity. Things rank above those that they need, so they load in the order of their keys.
const THINGS: TableDefinition<&[u8], &[u8]> = TableDefinition::new("things");
const COUNTERS: TableDefinition<&str, u64> = TableDefinition::new("counters");
const RUNS: &str = "runs";
/// Those of a start do not count, so that a refused one changes nothing that matters.
const COMMITS: &str = "commits";
/// It is read once, at the start.
const CACHE_BYTES: usize = 1 << 20;

pub struct Definitions {
    tables: Tables,
    witness: Witness,
}

struct Tables {
    path: PathBuf,
    /// After an error, redb must be opened again.
    database: Option<Database>,
}

/// What a start finds.
struct Contents {
    run: u64,
    commits: u64,
    edits: Vec<Edit>,
}

type Things<'t> = redb::Table<'t, &'static [u8], &'static [u8]>;

impl Definitions {
    /// Counts this start, and returns its number and the topology, with its queues dealt out to so many shards.
    /// The very first start stores `first`.
    pub fn open(
        directory: &DataDir,
        shards: u16,
        first: impl FnOnce() -> Vec<Edit>,
    ) -> Result<(Self, u64, Vec<Edit>), StoreError> {
        let (mut tables, witness) = (Tables::at(directory.topology_path()), directory.witness());
        let Contents { run, commits, edits } = tables.begin_run(shards, first)?;
        if commits < witness.read()? {
            return Err(StoreError::OlderDefinitions(tables.path));
        }
        witness.write(commits);
        Ok((Self { tables, witness }, run, edits))
    }

    /// Opening them writes to them, so this opens a copy in memory.
    pub fn inspect(directory: &DataDir) -> Result<Declared, StoreError> {
        let (path, witnessed) = (directory.topology_path(), directory.witness().read()?);
        let copy = copy_in_memory(&path).map_err(|source| StoreError::Io { action: "read", path, source })?;
        let mut tables = Tables::at(format!("/proc/self/fd/{}", copy.as_raw_fd()).into());
        let Contents { commits, edits, .. } = tables.begin_run(1, Vec::new).map_err(|error| match error {
            StoreError::Io { source, .. } => StoreError::DamagedDefinitions { path: directory.topology_path(), source },
            other => other,
        })?;
        let queues = edits.iter().filter_map(Edit::queue);
        let names = queues.map(|queue| (queue.id.uid, format!("{} in {}", queue.name, queue.vhost))).collect();
        Ok(Declared { names, is_older: commits < witnessed })
    }

    /// Makes older ones count as the newest that the directory has had.
    pub fn accept_older(directory: &DataDir) -> Result<(), StoreError> {
        let witnessed = directory.witness().read()?;
        Tables::at(directory.topology_path())
            .transact(|transaction| Ok(transaction.open_table(COUNTERS)?.insert(COMMITS, witnessed + 1).map(drop)?))
    }

    /// Syncs the durable ones of these edits, all or none.
    pub fn save<'e>(&mut self, edits: impl Iterator<Item = &'e Edit>) -> Result<(), StoreError> {
        let commits = self.tables.transact(|transaction| {
            let mut things = transaction.open_table(THINGS)?;
            edits.filter(|edit| edit.is_durable()).try_for_each(|edit| write(edit, &mut things))?;
            count(COMMITS, 1, transaction)
        })?;
        self.witness.write(commits);
        Ok(())
    }
}

impl Tables {
    fn at(path: PathBuf) -> Self {
        Self { path, database: None }
    }

    fn begin_run(&mut self, shards: u16, first: impl FnOnce() -> Vec<Edit>) -> Result<Contents, StoreError> {
        self.transact(|transaction| {
            let mut things = transaction.open_table(THINGS)?;
            let (run, commits) = (count(RUNS, 1, transaction)?, count(COMMITS, 0, transaction)?);
            if run == 1 {
                first().iter().try_for_each(|edit| write(edit, &mut things))?;
            }
            let decode =
                |bytes: &[u8]| postcard::from_bytes(bytes).map_err(|error| redb::Error::Corrupted(error.to_string()));
            let edits = things
                .iter()?
                .map(|thing| decode(thing?.1.value()).map(|edit| Placement::Alone { shards }.rehouse(edit)));
            Ok(Contents { run, commits, edits: edits.collect::<Result<_, _>>()? })
        })
    }

    fn transact<T>(
        &mut self,
        work: impl FnOnce(&redb::WriteTransaction) -> Result<T, redb::Error>,
    ) -> Result<T, StoreError> {
        let attempt = || {
            let open = || {
                let file = Backend(File::options().read(true).write(true).open(&self.path)?);
                let mut builder = Database::builder();
                builder.set_cache_size(CACHE_BYTES).set_check_integrity_on_open(true);
                Ok::<_, redb::Error>(builder.create_with_backend(file)?)
            };
            let database = self.database.take().map_or_else(open, Ok)?;
            let transaction = database.begin_write()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            self.database = Some(database);
            Ok(result)
        };
        attempt().map_err(|error| {
            let source = if let redb::Error::Io(error) = error { error } else { io::Error::other(error) };
            StoreError::Io { action: "use", path: self.path.clone(), source }
        })
    }
}

/// redb's own reports a failed sync as it does a failed write, and only the second may be tried again.
#[derive(Debug)]
struct Backend(File);

impl StorageBackend for Backend {
    fn len(&self) -> Result<u64, BackendError> {
        Ok(self.0.metadata()?.len())
    }

    fn read(&self, offset: u64, out: &mut [u8]) -> Result<(), BackendError> {
        Ok(self.0.read_exact_at(out, offset)?)
    }

    fn set_len(&self, len: u64) -> Result<(), BackendError> {
        Ok(self.0.set_len(len)?)
    }

    /// Without its error number, it is never taken for a shortage.
    fn sync_data(&self) -> Result<(), BackendError> {
        Ok(self.0.sync_data().map_err(|error| io::Error::other(format!("a sync failed: {error}")))?)
    }

    fn write(&self, offset: u64, data: &[u8]) -> Result<(), BackendError> {
        Ok(self.0.write_all_at(data, offset)?)
    }
}

/// Adds to a counter, and returns the sum.
fn count(counter: &str, more: u64, transaction: &redb::WriteTransaction) -> Result<u64, redb::Error> {
    let mut counters = transaction.open_table(COUNTERS)?;
    let sum = counters.get(counter)?.map_or(0, |count| count.value()) + more;
    counters.insert(counter, sum)?;
    Ok(sum)
}

fn copy_in_memory(path: &Path) -> io::Result<File> {
    let mut copy = File::from(memfd_create("topology", MemfdFlags::CLOEXEC)?);
    io::copy(&mut File::open(path)?, &mut copy).map(|_| copy)
}

fn write(edit: &Edit, things: &mut Things) -> Result<(), redb::Error> {
    let (key, exists) = match edit {
        Edit::PutUser(user) => (encode(&(0u8, &user.name)), true),
        Edit::DropUser(name) => (encode(&(0u8, name)), false),
        Edit::PutVhost(vhost) => (encode(&(1u8, &vhost.name)), true),
        Edit::DropVhost(name) => (encode(&(1u8, name)), false),
        Edit::PutPolicy(it) | Edit::DropPolicy(it) => {
            (encode(&(2u8, &it.vhost, &it.name, it.operator)), matches!(edit, Edit::PutPolicy(_)))
        }
        Edit::PutExchange(it) | Edit::DropExchange(it) => {
            (encode(&(3u8, &it.vhost, &it.name)), matches!(edit, Edit::PutExchange(_)))
        }
        Edit::AddQueue(it) | Edit::UpdateQueue(it) | Edit::DropQueue(it) => {
            (encode(&(4u8, &it.vhost, &it.name)), !matches!(edit, Edit::DropQueue(_)))
        }
        Edit::Bind { binding, .. } | Edit::Unbind { binding, .. } => {
            (encode(&(5u8, binding)), matches!(edit, Edit::Bind { .. }))
        }
    };
    match exists {
        true => drop(things.insert(&key[..], &encode(edit)[..])?),
        false => drop(things.remove(&key[..])?),
    }
    Ok(())
}

fn encode(value: &impl Serialize) -> Vec<u8> {
    postcard::to_stdvec(value).expect("the topology is plain data")
}
