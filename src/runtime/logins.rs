//! The thread that checks passwords.
//!
//! Attempts take turns by address and user, so a storm of wrong ones delays only those that look like it.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::io;
use std::net::IpAddr;
use std::sync::{Arc, LazyLock, mpsc};

use ahash::HashMap;

use crate::topology::Password;

/// Beyond these, attempts at one user from one address fail unchecked.
const MAX_WAITING: usize = 4096;

pub struct Logins(mpsc::Sender<Attempt>);

struct Attempt {
    from: IpAddr,
    expected: Option<Password>,
    offered: Vec<u8>,
    answer: Box<dyn FnOnce(bool) + Send>,
}

/// An address, and the hash that is tried from it.
type Source = (IpAddr, Option<Arc<str>>);

#[derive(Default)]
struct Waiting {
    attempts: HashMap<Source, VecDeque<Attempt>>,
    turns: VecDeque<Source>,
}

impl Logins {
    pub fn spawn() -> io::Result<Self> {
        let (sender, attempts) = mpsc::channel();
        std::thread::Builder::new().name("logins".into()).spawn(move || {
            let mut waiting = Waiting::default();
            while let Ok(first) = attempts.recv() {
                waiting.add(first);
                while let Some(attempt) = waiting.next() {
                    attempt.check();
                    attempts.try_iter().for_each(|attempt| waiting.add(attempt));
                }
            }
        })?;
        Ok(Self(sender))
    }

    /// Without an `expected` password it fails, in the time that a wrong one would.
    pub fn verify(
        &self,
        from: IpAddr,
        expected: Option<Password>,
        offered: Vec<u8>,
        answer: impl FnOnce(bool) + Send + 'static,
    ) {
        self.0
            .send(Attempt { from, expected, offered, answer: Box::new(answer) })
            .expect("the thread outlives its sender");
    }
}

impl Attempt {
    fn check(self) {
        static NOBODY: LazyLock<Password> = LazyLock::new(|| Password::new(&rand::random::<u128>().to_string()));
        let password = self.expected.as_ref().unwrap_or_else(|| &NOBODY);
        // An earlier attempt of the same storm may have proven it by now.
        (self.answer)(password.recognises(&self.offered) || password.verify(&self.offered));
    }
}

impl Waiting {
    fn add(&mut self, attempt: Attempt) {
        match self.attempts.entry((attempt.from, attempt.expected.as_ref().map(|password| password.hash.clone()))) {
            Entry::Occupied(line) if line.get().len() >= MAX_WAITING => (attempt.answer)(false),
            Entry::Occupied(mut line) => line.get_mut().push_back(attempt),
            Entry::Vacant(line) => {
                self.turns.push_back(line.key().clone());
                line.insert([attempt].into());
            }
        }
    }

    fn next(&mut self) -> Option<Attempt> {
        let source = self.turns.pop_front()?;
        let line = self.attempts.get_mut(&source)?;
        let attempt = line.pop_front();
        match line.is_empty() {
            true => drop(self.attempts.remove(&source)),
            false => self.turns.push_back(source),
        }
        attempt
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_storm_at_one_user_does_not_delay_another() {
        let attempt = |user: &str| Attempt {
            from: [127, 0, 0, 1].into(),
            expected: Some(Password::public(user)),
            offered: user.into(),
            answer: Box::new(|_| ()),
        };
        let mut waiting = Waiting::default();
        ["stormed"; 100].into_iter().chain(["quiet"]).for_each(|user| waiting.add(attempt(user)));
        assert_eq!(std::iter::from_fn(|| waiting.next()).position(|attempt| attempt.offered == b"quiet"), Some(1));
    }
}
