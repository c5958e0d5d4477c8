//! What clients saw, and what must be true of it.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Instant;

/// A publisher's connection, and the message's number on it. No message is sent twice.
pub type Id = (u64, u64);

#[derive(Clone)]
pub struct Publish {
    pub node: u8,
    pub queue: &'static str,
    pub sent: Instant,
    /// When it was answered, and whether that was an ack.
    pub answer: Option<(Instant, bool)>,
    pub delivered: Option<Instant>,
}

#[derive(Clone)]
pub struct Delivery {
    /// The consumer's connection.
    pub reader: u64,
    /// Nobody else has read this queue, and nothing failed while it was read.
    pub undisturbed: bool,
    pub queue: String,
    /// `None` if the body is none that a publisher makes.
    pub id: Option<Id>,
    pub redelivered: bool,
}

#[derive(Clone, Default)]
pub struct History {
    pub publishes: BTreeMap<Id, Publish>,
    /// In the order in which each reader got them.
    pub deliveries: Vec<Delivery>,
    /// When a node could reach no other.
    pub isolations: Vec<(u8, Range<Instant>)>,
}

#[derive(Debug, PartialEq, Eq)]
pub enum Anomaly {
    Lost(Id),
    Invented(Option<Id>),
    Reordered(Id),
    /// Delivered again without being marked so, or in a queue twice.
    Duplicated(Id),
    ConfirmedByMinority(Id),
}

impl Publish {
    pub fn confirmed(&self) -> Option<Instant> {
        self.answer.filter(|(_, accepted)| *accepted).map(|(at, _)| at)
    }
}

impl History {
    /// Every queue must have been drained.
    pub fn check(&self) -> Vec<Anomaly> {
        let (mut anomalies, mut seen, mut fresh, mut latest) =
            (Vec::new(), BTreeSet::new(), BTreeSet::new(), BTreeMap::new());
        for delivery in &self.deliveries {
            let is_published = |id: &Id| self.publishes.get(id).is_some_and(|it| it.queue == delivery.queue);
            let Some(id) = delivery.id.filter(is_published) else {
                anomalies.push(Anomaly::Invented(delivery.id));
                continue;
            };
            seen.insert(id);
            if delivery.redelivered && !delivery.undisturbed {
                continue;
            }
            let before = latest.insert((delivery.reader, &delivery.queue, id.0), id.1);
            if !fresh.insert(id) {
                anomalies.push(Anomaly::Duplicated(id));
            } else if before > Some(id.1) {
                anomalies.push(Anomaly::Reordered(id));
            }
        }
        for (&id, publish) in &self.publishes {
            let Some(confirmed) = publish.confirmed() else { continue };
            if !seen.contains(&id) {
                anomalies.push(Anomaly::Lost(id));
            }
            let covers = |span: &Range<Instant>| span.contains(&publish.sent) && span.contains(&confirmed);
            if self.isolations.iter().any(|(node, span)| *node == publish.node && covers(span)) {
                anomalies.push(Anomaly::ConfirmedByMinority(id));
            }
        }
        anomalies
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    /// Messages 1 and 2 are confirmed, 3 is nacked, and the deliveries are these.
    fn history(deliveries: &[(u64, bool)]) -> History {
        let sent = Instant::now();
        let publish = |number| {
            ((7, number), Publish { node: 1, queue: "q", sent, answer: Some((sent, number < 3)), delivered: None })
        };
        let delivery = |&(number, redelivered)| Delivery {
            reader: 0,
            undisturbed: false,
            queue: "q".into(),
            id: Some((7, number)),
            redelivered,
        };
        History {
            publishes: [1, 2, 3].map(publish).into(),
            deliveries: deliveries.iter().map(delivery).collect(),
            isolations: Vec::new(),
        }
    }

    #[test]
    fn the_checker_allows_what_at_least_once_allows() {
        assert_eq!(history(&[(1, false), (2, false)]).check(), []);
        assert_eq!(history(&[(1, false), (2, false), (1, true), (3, false)]).check(), []);
    }

    #[test]
    fn the_checker_finds_each_anomaly() {
        assert_eq!(history(&[(1, false)]).check(), [Anomaly::Lost((7, 2))]);
        assert_eq!(history(&[(1, false), (2, false), (4, true)]).check(), [Anomaly::Invented(Some((7, 4)))]);
        assert_eq!(history(&[(2, false), (1, false)]).check(), [Anomaly::Reordered((7, 1))]);
        assert_eq!(history(&[(1, false), (2, false), (2, false)]).check(), [Anomaly::Duplicated((7, 2))]);
        let mut cut_off = history(&[(1, false), (2, false)]);
        let sent = cut_off.publishes[&(7, 1)].sent;
        cut_off.isolations.push((1, sent..sent + Duration::from_secs(1)));
        assert_eq!(cut_off.check(), [1, 2].map(|number| Anomaly::ConfirmedByMinority((7, number))));
    }
}
