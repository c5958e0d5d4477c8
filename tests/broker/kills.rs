//! SIGKILL at random moments under load.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};

use futures_util::StreamExt;
use futures_util::future::join_all;
use lapin::options::{BasicAckOptions, BasicQosOptions};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::support::*;

const KILLS: usize = 50;
const UNCONFIRMED: usize = 32;

/// One queue, whose messages are numbered from zero over all lives of the broker.
#[derive(Default)]
struct Ledger {
    queue: String,
    sent: Cell<u32>,
    confirmed: RefCell<BTreeSet<u32>>,
    received: RefCell<BTreeSet<u32>>,
}

fn body(number: u32) -> Vec<u8> {
    number.to_be_bytes().repeat([1, 5, 60, 300, 1, 20, 5000][number as usize % 7])
}

impl Ledger {
    /// Until the connection breaks.
    async fn publish(&self, client: &Client) -> lapin::Result<()> {
        let mut open = VecDeque::new();
        loop {
            let number = self.sent.replace(self.sent.get() + 1);
            open.push_back((number, client.publish(&self.queue, &body(number)).await?));
            if open.len() == UNCONFIRMED
                && let Some((number, confirm)) = open.pop_front()
            {
                assert!(confirm.await?.is_ack());
                self.confirmed.borrow_mut().insert(number);
            }
        }
    }

    /// Until the connection breaks.
    async fn consume(&self, client: &Client) -> lapin::Result<()> {
        client.channel.basic_qos(20, BasicQosOptions::default()).await?;
        let queue = self.queue.as_str().into();
        let mut consumer =
            client.channel.basic_consume(queue, "".into(), Default::default(), Default::default()).await?;
        let mut last = None;
        while let Some(delivery) = consumer.next().await.transpose()? {
            self.note(&delivery.data, &mut last);
            delivery.ack(BasicAckOptions::default()).await?;
        }
        Ok(())
    }

    /// `last` is what the same consumer had before.
    fn note(&self, data: &[u8], last: &mut Option<u32>) {
        let number = u32::from_be_bytes(*data.first_chunk().expect("a body has its number"));
        assert!(number < self.sent.get() && data == body(number), "message {number} of {} is corrupt", self.queue);
        assert!(last.replace(number) < Some(number), "message {number} of {} is out of order", self.queue);
        self.received.borrow_mut().insert(number);
    }
}

#[tokio::test]
async fn fifty_kills_lose_no_confirmed_message_corrupt_none_and_keep_the_order() {
    let (data, mut random) = (tempfile::tempdir().unwrap(), SmallRng::seed_from_u64(1));
    let ledgers = ["never read", "sometimes read", "always read"]
        .map(|queue| Ledger { queue: queue.into(), ..Default::default() });
    let confirmed = || ledgers.iter().map(|ledger| ledger.confirmed.borrow().len()).sum::<usize>();
    for _ in 0..KILLS {
        let broker = Broker::start(leveret(data.path(), random.random_range(1..=4)));
        let clients = join_all(ledgers.iter().map(|_| broker.client())).await;
        for ledger in &ledgers {
            clients[0].declare(&ledger.queue).await;
        }
        let read = &ledgers[random.random_range(1..=2)..];
        let publishing = join_all(ledgers.iter().zip(&clients).map(|(ledger, client)| ledger.publish(client)));
        let consuming = join_all(read.iter().zip(&clients).map(|(ledger, client)| ledger.consume(client)));
        let enough = confirmed() + random.random_range(1..200);
        tokio::select! {
            (broken, _) = async { tokio::join!(publishing, consuming) } => panic!("the broker has gone: {broken:?}"),
            () = until(|| (confirmed() >= enough).then_some(())) => drop(broker),
        }
    }

    let broker = Broker::start(leveret(data.path(), 2));
    for ledger in &ledgers {
        let mut last = None;
        broker.client().await.drain(&ledger.queue).await.iter().for_each(|data| ledger.note(data, &mut last));
        let (confirmed, received) = (ledger.confirmed.borrow(), ledger.received.borrow());
        assert!(!confirmed.is_empty());
        assert_eq!(confirmed.difference(&received).next(), None, "{} has lost a message", ledger.queue);
    }
}
