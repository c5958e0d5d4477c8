//! Finding the good blocks in a file that may have bad ones.

use crate::store::block::{Block, HEADER_LEN};
use crate::store::error::Result;
use crate::store::record::Extent;
use crate::store::replay::split;
use crate::store::window::Window;
use crate::store::{Damage, Disk, LaneId, Run};

/// Visits the good blocks of an extent in order, each with its place, and returns where the others are. Without a
/// `lane`, the first valid header names it.
pub fn blocks(
    disk: &dyn Disk,
    mut lane: Option<LaneId>,
    extent: &Extent,
    mut visit: impl FnMut(&Block, Extent, Run),
) -> Result<Vec<Damage>> {
    let mut window = match split(Window::narrow(disk, extent.file))? {
        Ok(window) => window,
        Err(missing) => return Ok(vec![missing]),
    };
    let (mut rest, mut damage, mut searching) = (extent.clone(), Vec::new(), false);
    let (mut offset, size) = (extent.offset, window.file.size()?);
    while offset < extent.end() && !(searching && offset >= size) {
        let named = Block::parse(&window.get(offset, HEADER_LEN)?).map(|block| block.lane);
        let Some(expected) = lane.or(named).filter(|_| named.is_some() || !searching) else {
            (offset, searching) = (offset + 1, true);
            continue;
        };
        match split(Block::read(&mut window, offset, expected, &rest))? {
            Ok(block) => {
                match split(block.run(&mut window, offset))? {
                    Ok(run) => visit(&block, block.placed(extent.file, offset), run),
                    Err(flaw) => damage.push(flaw),
                }
                (lane, rest.seqs.start) = (Some(expected), block.seqs().end);
                (offset, searching) = (offset + block.size(), false);
            }
            // With its header goes a block's length, so the next may start at any byte.
            Err(flaw) => {
                damage.extend((!searching).then_some(flaw));
                (offset, searching) = (offset + 1, true);
            }
        }
    }
    Ok(damage)
}
