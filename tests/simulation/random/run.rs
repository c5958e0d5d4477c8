//! One seed's run: random actions, a calm now and then, and a reckoning at the end.

use rand::rngs::SmallRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::model::{Harm, Model, Order, Published, number_of};
use super::plan::{self, Dice, Route};
use super::session::Session;
use crate::harness::*;

const MAX_SESSIONS: usize = 5;
/// The files of an empty broker take less than this.
const EMPTY_DISK: u64 = 4096;

pub struct Run {
    random: SmallRng,
    broker: Simulation,
    model: Model,
    sessions: Vec<Session>,
    opened: usize,
    weights: Vec<(Action, u32)>,
    sizes: &'static [usize],
    /// The queues and exchanges that have been deleted since the last calm.
    deleted: Vec<Route>,
    /// The signal has been sent, and the disk will not fail.
    stopping: bool,
    dying: bool,
    /// The sessions that the stopping broker has closed.
    dismissed: Vec<Session>,
    verbose: bool,
}

#[derive(Debug, Clone, Copy)]
enum Action {
    Open,
    Publish,
    Resend,
    Consume,
    ConsumeWithoutAcks,
    ConsumeWithTimeout,
    Cancel,
    Get,
    Settle,
    StopReading,
    Leave,
    Purge,
    Delete,
    Browse,
    Replay,
    StallDisk,
    FillDisk,
    MendDisk,
    Calm,
    Stop,
    Crash,
}

/// Each run leaves some out and favours others, which reaches states that an even mix does not.
fn weights(random: &mut SmallRng) -> Vec<(Action, u32)> {
    use Action::*;
    let always = [(Open, 8), (Publish, 40), (Consume, 10), (Settle, 50), (MendDisk, 3)];
    let common = [(Resend, 10), (Get, 8), (Cancel, 3), (Leave, 4), (Calm, 3), (Crash, 3), (Stop, 1), (Replay, 3)];
    let rare = [ConsumeWithoutAcks, ConsumeWithTimeout, StopReading, Purge, Delete, Browse, StallDisk, FillDisk];
    let common = common.map(|(action, weight)| (action, weight * random.pick(&[0, 1, 1, 2])));
    let rare = rare.map(|action| (action, random.pick(&[0, 0, 2])));
    [&always[..], &common, &rare].concat()
}

impl Run {
    pub fn new(seed: u64, verbose: bool) -> Self {
        let mut random = SmallRng::seed_from_u64(!seed);
        let (setup, queues) = (plan::setup(seed, &mut random), plan::queues(&mut random));
        if verbose {
            println!("{setup:?}\n{queues:#?}");
        }
        let sizes: [&[usize]; 4] = [&[0], &[0, 100, 400], &[0, 100, 400], &[0, 0, 0, 100, 400, 2000, 9000, 70_000]];
        Self {
            broker: setup.start(),
            model: Model::new(queues),
            sessions: Vec::new(),
            opened: 0,
            weights: weights(&mut random),
            sizes: random.pick(&sizes),
            deleted: Vec::new(),
            stopping: false,
            dying: false,
            dismissed: Vec::new(),
            random,
            verbose,
        }
    }

    /// Returns the run's fingerprint.
    pub fn play(mut self) -> (u64, u64) {
        self.declare();
        let (broker, pace) = (self.broker.clone(), self.random.pick(&[3, 10, 40]));
        for _ in 0..self.random.random_range(20..160) {
            let action = self.weights.choose_weighted(&mut self.random, |it| it.1).expect("some have a weight").0;
            if self.verbose {
                println!("{} ms, {} messages: {action:?}", broker.now() % DAY, self.model.messages.len());
            }
            match action {
                Action::Calm => self.calm(),
                _ => broker.unnoticed(|| self.act(action)),
            }
            // A stopping broker gives its clients little time.
            let millis = if self.stopping { 0 } else { self.random.pick(&[0, 0, 0, 0, 1, 1, 5, 40]) };
            broker.run(self.random.random_range(0..pace), millis);
            self.listen();
            if !broker.is_running() {
                self.restart();
            }
        }
        self.reckon();
        broker.fingerprint()
    }

    fn act(&mut self, action: Action) {
        let Self { random, broker, model, sessions, deleted, .. } = self;
        if sessions.is_empty() || (matches!(action, Action::Open) && sessions.len() < MAX_SESSIONS) {
            self.opened += 1;
            sessions.push(Session::open(self.opened, broker, model, random));
        }
        let (at, place @ (queue, _)) = (random.random_range(0..sessions.len()), random.pick(&model.places()));
        let route = if random.one_in(2) { Route::Direct(queue) } else { random.pick(&Route::EXCHANGES) };
        let (session, is_there) = (&mut sessions[at], |queue| !deleted.contains(&Route::Direct(queue)));
        let is_stream = model.queues[queue].is_stream();
        match action {
            Action::Publish if !deleted.contains(&route) => {
                let (size, count) = (random.pick(self.sizes), random.pick(&[1, 1, 1, 2, 3, 12]));
                let like = Published {
                    session: 0,
                    route,
                    persistent: !random.one_in(4),
                    priority: random.pick(&[0, 0, 0, 2, 5]),
                    size,
                    has_id: route == Route::Deduplicated || random.one_in(3),
                    not_before: 0,
                    resent: false,
                };
                session.publish(like, if size > 9000 { count.min(3) } else { count }, broker.now(), model, random);
            }
            Action::Resend if deleted.is_empty() => {
                let recent = model.messages.len().saturating_sub(random.pick(&[1, 4, 12]))..model.messages.len();
                recent.for_each(|number| session.resend(number, model));
            }
            Action::Consume if is_there(queue) => session.consume(place, false, false, model, random),
            Action::ConsumeWithoutAcks if is_there(queue) => session.consume(place, true, false, model, random),
            Action::ConsumeWithTimeout if is_there(queue) => session.consume(place, false, true, model, random),
            Action::Cancel if !session.consumers.is_empty() => {
                session.cancel(random.random_range(0..session.consumers.len()))
            }
            Action::Get => session.get(is_there, model),
            Action::Settle => session.settle(model, random),
            Action::StopReading if random.random() => session.client.stop_reading(),
            Action::StopReading => session.client.resume_reading(),
            Action::Leave => {
                let session = sessions.swap_remove(at);
                session.abandon(model);
                match random.random_range(0..3) {
                    0 => session.client.close(),
                    1 => session.client.close_channel(),
                    _ => session.client.vanish_after(random.random_range(0..2000)),
                }
            }
            Action::Purge if is_there(queue) && !is_stream => {
                model.harm(queue, Harm::Loss);
                session.client.purge(model.name(place));
            }
            Action::Delete if !is_stream => {
                sessions.iter_mut().for_each(|session| session.doubt(model));
                let harmed: Vec<_> =
                    (0..model.queues.len()).filter(|&it| model.queues[it].routes.contains(&route)).collect();
                harmed.into_iter().for_each(|queue| model.harm(queue, Harm::Deletion));
                match route {
                    Route::Direct(queue) => sessions[at].client.delete(model.name((queue, 0))),
                    _ => sessions[at].client.delete_exchange(route.exchange()),
                }
                deleted.push(route);
            }
            Action::Browse => drop(broker.browse(model.name(place), random.random_range(0..10), 20)),
            Action::Replay if place.1 == 1 => _ = broker.replay(model.name(place), random.pick(&[None, Some(2)]), None),
            Action::StallDisk if random.random() => broker.stall_disk(),
            Action::StallDisk if broker.queue_id(model.name(place)).is_some() => {
                broker.stall_store_of(model.name(place))
            }
            Action::FillDisk if !self.stopping => broker.leave_free_on_disk(random.pick(&[0, KIB, 20 * KIB])),
            Action::MendDisk => broker.mend_disk(),
            Action::Stop => {
                self.stopping = true;
                broker.mend_disk();
                broker.signal_stop();
            }
            Action::Crash => {
                self.dying = true;
                match random.one_in(2) {
                    true => broker.die_after_disk_operations(random.random_range(0..20)),
                    false => broker.end(Ending::Kill),
                }
            }
            _ => {}
        }
    }

    fn listen(&mut self) {
        self.sessions.iter_mut().for_each(|session| session.listen(&mut self.model));
        let has_ended = |session: &mut Session| !session.client.is_connected() || session.client.close_code().is_some();
        for session in self.sessions.extract_if(.., has_ended) {
            let code = session.client.socket().close_code;
            assert!(code.is_none_or(|code| code == 320 && self.stopping), "a connection was closed with {code:?}");
            assert!(session.doubtful || self.stopping || self.dying, "a connection was dropped");
            match code {
                Some(_) => self.dismissed.push(session),
                None => {
                    session.abandon(&mut self.model);
                    self.broker.unnoticed(|| session.client.vanish());
                }
            }
        }
    }

    fn restart(&mut self) {
        let clean = self.stopping && !self.dying;
        let ending =
            if clean { Ending::Stop } else { self.random.pick(&[Ending::Kill, Ending::PowerCut, Ending::PowerCut]) };
        if self.verbose {
            println!("restarting after {ending:?}");
        }
        self.broker.end(ending);
        self.listen();
        for session in std::mem::take(&mut self.dismissed) {
            if clean && !session.transactional {
                self.model.synced(session.id);
            }
            session.abandon(&mut self.model);
        }
        self.model.restarted(clean);
        (self.stopping, self.dying) = (false, false);
        self.broker.mend_disk();
        self.broker.advance(self.random.pick(&[0, 0, SECOND]));
        self.broker.unnoticed(|| self.broker.start());
        if self.random.one_in(6) {
            self.broker.run(self.random.random_range(0..40), 0);
            self.dying = true;
            return self.restart();
        }
        self.declare();
    }

    fn declare(&mut self) {
        let client = self.broker.at_once(|| {
            let client = self.broker.connect();
            plan::declare(&client, &self.model.queues);
            client
        });
        assert!(!client.is_waiting(), "declaring has failed with {:?}", client.heard().closed);
        client.close();
        self.deleted.clear();
        self.model.calmed();
    }

    /// Takes all obstacles away, after which nobody may be left waiting.
    fn calm(&mut self) {
        if self.stopping || self.dying {
            self.broker.mend_disk();
            return self.restart();
        }
        self.sessions.iter().for_each(|session| session.client.resume_reading());
        self.broker.mend_disk();
        // The store notices at one tick that its write goes through, and at the next that there is room.
        for _ in 0..3 {
            self.broker.advance(if self.broker.total(|totals| totals.low_disk.into()) > 0 { 250 } else { 0 });
        }
        self.listen();
        self.broker.advance(5);
        self.sessions.iter().for_each(|session| self.model.synced(session.id));
        match self.deleted.is_empty() {
            true => self.model.calmed(),
            false => self.declare(),
        }
        self.listen();
        self.broker.advance(0);
        self.listen();
        for Session { id, client, .. } in &self.sessions {
            assert!(!client.is_waiting(), "session {id} waits for an answer");
            assert!(client.heard().unconfirmed.is_empty(), "session {id} waits for confirms");
            assert!(!client.socket().blocked, "session {id} is blocked");
        }
        self.model.places().into_iter().for_each(|place| self.check_at_rest(place));
    }

    fn check_at_rest(&self, place: (usize, usize)) {
        let (name, queue) = (self.model.name(place), &self.model.queues[place.0]);
        let report = self.broker.report(name);
        let ready = report.depth.ready.count;
        assert_eq!(self.broker.browse(name, ready / 2, u32::MAX).len() as u64, ready - ready / 2, "browsing {name}");

        let consumers =
            self.sessions.iter().flat_map(|session| (0..session.consumers.len()).map(move |at| (session, at)));
        let consumers = consumers.filter(|(it, at)| it.consumers[*at].place == place && !it.consumers[*at].cancelled);
        assert_eq!(consumers.clone().count() as u64, report.depth.consumers, "the consumers of {name}");
        let hungry: Vec<_> = consumers.filter(|(it, at)| it.has_room(*at)).map(|(it, at)| &it.consumers[at]).collect();
        if queue.is_stream() {
            let is_served = hungry.iter().all(|reader| reader.offset as u64 == ready);
            return assert!(is_served || queue.has_retention, "a reader of {name} is left waiting");
        }
        if self.sessions.iter().any(|session| session.doubtful) {
            return;
        }
        let held = self.sessions.iter().flat_map(|session| &session.held).filter(|held| held.place == place).count();
        assert_eq!(report.depth.taken.count, held as u64 + report.delayed, "the unacked messages of {name}");
        let stands_by =
            queue.single_active && place.1 == 0 && (held > 0 || hungry.len() as u64 != report.depth.consumers);
        assert!(ready == 0 || hungry.is_empty() || stands_by, "a consumer of {name} is left waiting");
    }

    /// Takes everything out, holds that against the model, and checks that nothing is left.
    fn reckon(&mut self) {
        self.calm();
        for session in &mut self.sessions {
            self.broker.at_once(|| (0..session.consumers.len()).for_each(|consumer| session.cancel(consumer)));
        }
        self.listen();
        for session in self.sessions.drain(..) {
            self.model.release(session.id);
            session.client.close();
        }
        self.broker.advance(MINUTE);
        let (broker, client) = (&self.broker, self.broker.connect());
        client.prefetch(1000, false);
        for place in self.model.places() {
            let name = self.model.name(place);
            client.consume_with(
                name,
                Consume { arguments: &[("x-stream-offset", "first".into())], ..Consume::default() },
            );
            let mut order = Order::new();
            for delivery in client.work() {
                self.model.delivered(place, &delivery, Some(0));
                self.model.check_order(place, &delivery, &mut order);
                self.model.found(place.0, number_of(&delivery));
            }
        }
        self.model.check_nothing_is_lost();

        self.model.queues.iter().filter(|queue| queue.is_stream()).for_each(|queue| client.delete(queue.names[0]));
        client.close();
        assert_eq!(broker.total(|it| it.depth.ready.bytes + it.depth.taken.bytes + it.depth.consumers + it.held), 0);
        assert_eq!(broker.total(|totals| totals.resident), 0, "bytes of messages are in memory");
        broker.advance(5 * SECOND);
        assert!(broker.is_asleep(), "an idle broker keeps working");

        broker.restart(self.random.pick(&[Ending::Stop, Ending::PowerCut]));
        assert_eq!(broker.total(|totals| totals.depth.ready.count + totals.depth.taken.count), 0, "messages are back");
        let client = broker.connect();
        self.model.places().into_iter().for_each(|place| client.delete(self.model.name(place)));
        Route::EXCHANGES.into_iter().for_each(|route| client.delete_exchange(route.exchange()));
        broker.restart(Ending::Stop);
        assert!(broker.disk().used_bytes() < EMPTY_DISK, "{} bytes are on disk", broker.disk().used_bytes());
    }
}
