//! The fanout exchange: every binding matches.

use super::destinations::{Destination, Destinations};

#[derive(Default)]
pub struct Fanout(Destinations);

impl Fanout {
    pub fn bind(&mut self, to: Destination) {
        self.0.insert(to);
    }

    pub fn unbind(&mut self, to: Destination) {
        self.0.remove(to);
    }

    #[inline]
    pub fn matches(&self, mut visit: impl FnMut(&Destinations)) {
        visit(&self.0);
    }
}
