//! What needs the real thing: the data directory, and a store on its threads.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::sync::{Arc, mpsc};
use std::thread;

use leveret::runtime::storage::Storage;
use leveret::store::{
    Batch, DataDir, Declared, LaneId, Limits, Messages, Reply, Report, Request, SimulatedDisk, StoreError, check_disk,
    recover,
};

use crate::model::{Lane, message};

fn refusal(path: &Path) -> String {
    DataDir::open(path).err().expect("a refusal").to_string()
}

fn check(directory: &Path, repair: bool) -> Result<Report, StoreError> {
    check_disk(DataDir::open_existing(directory)?.disk(), Declared::default(), repair)
}

#[test]
fn a_data_directory_is_private_and_has_one_user() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path().join("a/b");
    let directory = DataDir::open(&path).unwrap();
    let recovered = recover(directory.disk(), 2, |_| None).unwrap();
    for entry in [path.parent().unwrap(), &path, &path.join("messages")].iter().flat_map(|it| fs::read_dir(it).unwrap())
    {
        let metadata = entry.unwrap().metadata().unwrap();
        assert_eq!(metadata.permissions().mode() & 0o777, if metadata.is_dir() { 0o700 } else { 0o600 });
    }
    assert!(directory.topology_path().exists());

    drop(directory);
    assert!(refusal(&path).contains("in use by another process"));
    assert!(matches!(check(&path, true), Err(StoreError::Locked(_))));
    drop(recovered);
    DataDir::open(&path).unwrap();
}

#[test]
fn a_newer_format_and_a_strange_directory_are_refused() {
    let temporary = tempfile::tempdir().unwrap();
    let path = temporary.path();
    assert!(matches!(check(path, false), Err(StoreError::NotADataDir(_))));
    assert!(check(&path.join("typo"), false).is_err());
    assert_eq!(fs::read_dir(path).unwrap().count(), 0);

    DataDir::open(path).unwrap();
    fs::write(path.join("format"), "\u{feff}leveret 1\r\n\r\n").unwrap();
    assert!(check(path, false).unwrap().is_sound());
    fs::write(path.join("format"), "leveret 2\n").unwrap();
    assert!(refusal(path).contains("has format 2"));
    fs::remove_file(path.join("format")).unwrap();
    assert!(refusal(path).contains("not a leveret data directory"));
}

/// Writes, reads and background work race here, on limits that keep files coming and going.
#[test]
fn threads_read_back_what_they_write_across_restarts() {
    let temporary = tempfile::tempdir().unwrap();
    let mut lanes: Vec<_> = (0..12).map(|queue| (LaneId { queue, lane: 0 }, Lane::default())).collect();
    for life in 0..3 {
        let disk = DataDir::with_limits(temporary.path(), Limits::TINY).unwrap().disk();
        let mut recovered = recover(disk, 1, |_| Some(0)).unwrap();
        let (store, queues) = recovered.shards.remove(0);
        assert!(recovered.clean);
        assert_eq!(queues.len(), if life == 0 { 0 } else { 9 });
        lanes.iter_mut().filter(|(id, _)| id.queue % 4 == 3).for_each(|(_, lane)| *lane = Lane::default());

        let (sender, replies) = mpsc::channel();
        let storage = Storage::spawn(store, move |reply| sender.send(reply).unwrap()).unwrap();
        for round in 0..40 {
            let (mut batch, mut reads) = (Batch::default(), 0);
            for (id, lane) in &mut lanes {
                let oldest = lane.messages.keys().next().copied();
                if let Some(seq) = oldest.filter(|_| round % 3 > 0) {
                    storage.send(Request::Read { lane: *id, seq, budget: 500 });
                    reads += 1;
                }
                lane.settle(*id, oldest.unwrap_or(0), if round % 3 == 0 { 5 } else { 0 }, &mut batch);
                let body = format!("{life} {round} {id:?}");
                lane.append(*id, &vec![message(body.as_bytes(), true); 2], false, &mut batch);
                lane.report(*id, &mut batch);
            }
            storage.send(Request::Write(batch));
            for reply in replies.iter().take(reads + 1) {
                match reply {
                    Reply::Written(_) => {}
                    Reply::Loaded { lane, seq, runs } => {
                        let message = Messages(&runs[0].bytes).nth((seq - runs[0].first) as usize).unwrap();
                        assert_eq!(message.as_bytes(), lanes[lane.queue as usize].1.messages[&seq]);
                    }
                    other => panic!("{other:?}"),
                }
            }
        }
        storage.close().unwrap();
    }
    let kept: u64 = lanes.iter().filter(|(id, _)| id.queue % 4 != 3).map(|(_, lane)| lane.progress.kept.count).sum();
    assert_eq!(
        check(temporary.path(), false).unwrap().to_string(),
        format!("No damage. {kept} messages were verified.")
    );
}

#[test]
fn a_read_does_not_wait_behind_a_sync() {
    let disk = SimulatedDisk::with_limits(1, Limits::default());
    let (store, _) = recover(Arc::new(disk.clone()), 1, |_| Some(0)).unwrap().shards.remove(0);
    let (sender, replies) = mpsc::channel();
    let storage = Storage::spawn(store, move |reply| sender.send(reply).unwrap()).unwrap();
    let (id, mut lane) = (LaneId { queue: 0, lane: 0 }, Lane::default());
    let mut publish = || {
        let mut batch = Batch::default();
        lane.append(id, &[message(b"job", true)], false, &mut batch);
        batch.require_sync();
        storage.send(Request::Write(batch));
    };
    publish();
    assert!(matches!(replies.recv(), Ok(Reply::Written(_))));

    let (stall, written) = (disk.stall_syncs(), disk.written_bytes());
    publish();
    while disk.written_bytes() == written {
        thread::yield_now();
    }
    storage.send(Request::Read { lane: id, seq: 0, budget: 1 });
    assert!(matches!(replies.recv(), Ok(Reply::Loaded { runs, .. }) if runs.len() == 1));
    drop(stall);
    assert!(matches!(replies.recv(), Ok(Reply::Written(_))));
}
