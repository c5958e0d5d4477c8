//! The direct exchange: a binding matches if its key is the routing key.

use super::collections::{Map, Text};
use super::destinations::{Destination, Destinations};

#[derive(Default)]
pub struct Direct(Map<Text, Destinations>);

impl Direct {
    pub fn bind(&mut self, key: &str, to: Destination) {
        self.0.get_or_insert_with(Text::of(key.as_bytes()).to_owned(), Destinations::default).insert(to);
    }

    pub fn unbind(&mut self, key: &str, to: Destination) {
        let key = Text::of(key.as_bytes());
        let destinations = self.0.get_mut(&key).expect("the key is bound");
        destinations.remove(to);
        if destinations.is_empty() {
            self.0.remove(&key);
        }
    }

    #[inline]
    pub fn matches(&self, key: &[u8], visit: impl FnOnce(&Destinations)) {
        if let Some(destinations) = self.0.get(&Text::of(key)) {
            visit(destinations);
        }
    }
}
