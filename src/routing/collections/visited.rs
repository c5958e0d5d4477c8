use super::Slot;

/// The slots that a search has reached, each once and in order. Clearing costs by their number, not by the map's size.
#[derive(Default)]
pub struct Visited {
    order: Vec<Slot>,
    marks: Vec<bool>,
}

impl Visited {
    /// Returns whether the slot is new.
    #[inline]
    pub fn insert(&mut self, slot: Slot) -> bool {
        if slot >= self.marks.len() {
            self.marks.resize(slot + 1, false);
        }
        let is_new = !std::mem::replace(&mut self.marks[slot], true);
        if is_new {
            self.order.push(slot);
        }
        is_new
    }

    #[inline]
    pub fn as_slice(&self) -> &[Slot] {
        &self.order
    }

    #[inline]
    pub fn clear(&mut self) {
        while let Some(slot) = self.order.pop() {
            self.marks[slot] = false;
        }
    }
}
