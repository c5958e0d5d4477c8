//! The direct exchange: a binding matches if its key is the routing key.

use super::collections::{Map, Text};
use super::destinations::{Destination, Destinations};

#[derive(Default)]
pub struct Direct(Map<Text, Destinations>);

impl Direct {
    pub fn bind(&mut self, key: &str, to: Destination) {
        self.0.get_or_insert_with(Text::from_slice(key.as_bytes()), Destinations::default).insert(to);
    }

    pub fn unbind(&mut self, key: &str, to: Destination) {
        let destinations = self.0.get_mut(key.as_bytes()).expect("the key is bound");
        destinations.remove(to);
        if destinations.is_empty() {
            self.0.remove(key.as_bytes());
        }
    }

    #[inline]
    pub fn matches(&self, key: &[u8], visit: impl FnOnce(&Destinations)) {
        if let Some(destinations) = self.0.get(key) {
            visit(destinations);
        }
    }
}
