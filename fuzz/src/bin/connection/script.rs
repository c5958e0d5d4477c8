//! An input as a list of steps. They end at a mark and have no lengths, so a mutation spoils no frame but its own.

use leveret::protocol::{Encode, Frame, FrameKind, Properties, frame};

const MARK: u8 = 0xCE;

/// The byte after a step has the client in its upper half and the channel in its lower, or is the step's amount.
#[derive(Clone, Copy)]
pub enum Step {
    Method,
    Header,
    Body,
    Raw,
    Vanish,
    /// Lets the broker take so many steps. Without that, frames arrive together.
    Run,
    Wait,
    /// Its payload makes the wall clock jump.
    Restart,
}

pub fn parse(script: &[u8]) -> impl Iterator<Item = (Step, u8, &[u8])> {
    use Step::*;
    script.split(|&byte| byte == MARK).filter_map(|step| {
        let (&[step, who], payload) = step.split_first_chunk()?;
        Some((*[Method, Header, Body, Raw, Vanish, Run, Wait, Restart].get(usize::from(step))?, who, payload))
    })
}

#[derive(Default, Clone)]
pub struct Script(pub Vec<u8>);

impl Script {
    pub fn step(mut self, step: Step, who: u8, payload: &[u8]) -> Self {
        self.0.extend([&[step as u8, who], payload, &[MARK]].concat());
        self
    }

    pub fn send(self, who: u8, method: impl Encode) -> Self {
        let mut payload = Vec::new();
        method.encode(&mut payload);
        self.step(Step::Method, who, &payload)
    }

    pub fn content(self, who: u8, properties: &[u8], body: &[u8]) -> Self {
        let mut header = Vec::new();
        frame::write_header(&mut header, 0, Properties::trusted(properties), body.len());
        let header = Frame::parse(&header, u32::MAX).unwrap().filter(|it| it.kind == FrameKind::Header).unwrap();
        self.step(Step::Header, who, header.payload).step(Step::Body, who, body)
    }

    /// For the cube of `root` milliseconds.
    pub fn wait(self, root: u8) -> Self {
        self.step(Step::Wait, root, &[])
    }
}
