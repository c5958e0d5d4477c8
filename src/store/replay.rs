//! Reading a log back from a checkpoint's position, and telling a torn tail from damage.
//!
//! The log ends at the first frame that is not whole. That is a torn tail, unless a later frame says that it had been
//! synced.

use bytes::Bytes;

use super::block::Block;
use super::catalog::Catalog;
use super::checkpoint::Position;
use super::error::Result;
use super::frame::Header;
use super::record::Record;
use super::window::Window;
use super::{Damage, Disk, FileId, StoreError};

/// Decides whether reading goes on past damage.
pub type OnDamage<'a> = &'a mut dyn FnMut(Damage) -> Result<()>;

/// Parts an outcome's damage, which a caller may get around, from other errors.
pub fn split<T>(outcome: Result<T>) -> Result<Result<T, Damage>> {
    match outcome {
        Ok(value) => Ok(Ok(value)),
        Err(StoreError::Damaged(damage)) => Ok(Err(damage)),
        Err(error) => Err(error),
    }
}

/// A frame whose header is valid.
pub struct Found {
    pub header: Header,
    pub file: FileId,
    pub offset: u64,
}

struct Replay<'a> {
    disk: &'a dyn Disk,
    salt: u64,
    /// The next frame's number, and where the last one ended.
    number: u64,
    place: Option<(Window<'a>, u64)>,
    /// The log's files, each with the number of its first frame if that is readable.
    files: Vec<(FileId, Option<u64>)>,
}

/// Applies the frames from `position` on. They are synced when it returns.
pub fn replay(
    disk: &dyn Disk,
    Position { salt, number, place }: Position,
    log_files: impl Iterator<Item = FileId>,
    catalog: &mut Catalog,
    on_damage: OnDamage,
) -> Result<()> {
    let first_frame = |id| Ok((id, header_at(&mut Window::narrow(disk, id)?, 0, salt)?.map(|header| header.number)));
    let mut replay =
        Replay { disk, salt, number, place: None, files: log_files.map(first_frame).collect::<Result<_>>()? };
    if let Some((file, offset)) = place {
        split(replay.go_to(file, offset))?.or_else(&mut *on_damage)?;
    }
    loop {
        let records = match replay.next_frame()? {
            Ok(records) => records,
            Err(flaw) => {
                let later = replay.later_frames()?;
                if later.iter().all(|found| found.header.synced < replay.number) {
                    return Ok(());
                }
                on_damage(flaw.map_or_else(|| replay.locate(&later[0]), Ok)?)?;
                replay.skip_damage(&later)?
            }
        };
        Record::decode_all(&records).for_each(|record| catalog.apply(record));
        replay.number += 1;
    }
}

fn header_at(window: &mut Window, offset: u64, salt: u64) -> Result<Option<Header>> {
    Ok(Header::read(window, offset)?.filter(|header| header.salt == salt))
}

/// Every frame of a file from `offset` on, whole or not, old or new.
pub fn survey(disk: &dyn Disk, file: FileId, offset: u64, salt: u64) -> Result<Vec<Found>> {
    let (mut window, mut frames) = (Window::wide(disk, file)?, Vec::new());
    for offset in (offset..window.file.size()?).step_by(disk.limits().page_bytes as usize) {
        frames.extend(header_at(&mut window, offset, salt)?.map(|header| Found { header, file, offset }));
    }
    Ok(frames)
}

impl Replay<'_> {
    fn go_to(&mut self, file: FileId, offset: u64) -> Result<()> {
        let window = Window::wide(self.disk, file)?;
        // A killed process leaves frames that are readable and not on the device. After a failed sync, they never
        // will be.
        window.file.sync()?;
        window.file.forget_cached();
        self.place = Some((window, offset));
        Ok(())
    }

    /// The records of the next frame, or what is wrong with it if it has a valid header.
    fn next_frame(&mut self) -> Result<Result<Bytes, Option<Damage>>> {
        let mut outcome = self.frame_here()?;
        // A frame that met a full disk may have been begun in several files.
        for index in 0..self.files.len() {
            if let (Err(_), (file, Some(first))) = (&outcome, self.files[index])
                && first == self.number
            {
                self.go_to(file, 0)?;
                outcome = self.frame_here()?;
            }
        }
        Ok(outcome)
    }

    fn frame_here(&mut self) -> Result<Result<Bytes, Option<Damage>>> {
        let Some((window, offset)) = &mut self.place else { return Ok(Err(None)) };
        let header = header_at(window, *offset, self.salt)?.filter(|header| header.number == self.number);
        let Some(header) = header else { return Ok(Err(None)) };
        Ok(split(verify(window, *offset, header))?.inspect(|_| *offset += header.len).map_err(Some))
    }

    /// The frames from the expected one on, in order.
    fn later_frames(&self) -> Result<Vec<Found>> {
        let here = self.place.as_ref().map(|(window, offset)| (window.id, *offset));
        let newer = self.files.iter().filter(|(file, first)| {
            first.is_none_or(|first| first >= self.number) && here.is_none_or(|(here, _)| here != *file)
        });
        let mut frames = Vec::new();
        for (file, offset) in here.into_iter().chain(newer.map(|(file, _)| (*file, 0))) {
            frames.extend(survey(self.disk, file, offset, self.salt)?);
        }
        frames.retain(|found| found.header.number >= self.number);
        frames.sort_by_key(|found| found.header.number);
        Ok(frames)
    }

    /// Where a frame with no valid header belongs: after the last, or at the start of a file that has none.
    fn locate(&self, next: &Found) -> Result<Damage> {
        let here = self.place.as_ref().map(|(window, offset)| (window.id, *offset));
        let mut headless = Vec::new();
        for &(file, _) in self.files.iter().filter(|(_, first)| first.is_none()) {
            headless.extend((self.disk.open(file)?.size()? > 0).then_some((file, 0)));
        }
        let before_next = here.iter().chain(&headless).find(|(file, _)| *file == next.file);
        let (file, offset) = before_next.or(headless.first()).copied().or(here).unwrap_or((next.file, 0));
        Ok(self.disk.damage(file, offset, "a batch that was synced is missing"))
    }

    /// Moves to the frame after the damaged one, and gives the records of that if only its messages are damaged.
    fn skip_damage(&mut self, later: &[Found]) -> Result<Bytes> {
        let mut records = Bytes::new();
        for found in later {
            self.go_to(found.file, found.offset)?;
            if found.header.number > self.number {
                self.number = found.header.number - 1;
                break;
            }
            let mut window = Window::narrow(self.disk, found.file)?;
            records = split(found.header.records(&mut window, found.offset))?.unwrap_or(records);
        }
        Ok(records)
    }
}

fn verify(window: &mut Window, offset: u64, header: Header) -> Result<Bytes> {
    let records = header.records(window, offset)?;
    for record in Record::decode_all(&records) {
        if let Record::Stored { lane, extent, .. } = record {
            Block::read(window, extent.offset, lane, &extent)?.run(window, extent.offset)?;
        }
    }
    Ok(records)
}
