//! Finds the outermost loop that a thread goes round, with the processor's breakpoints.
//!
//! Samples cannot tell: nearly all fall into the innermost loop, however often that ends.

use rankscope_control::Pid;
use rankscope_control::tripwire::Tripwire;
use rankscope_inspect::Target;
use rankscope_model::Owner;
use rankscope_observe::Thread;

use super::machine::{self, MachineLoop};

const MOST_FRAMES: usize = 12;

/// A loop, by the entry of the stack that it is written in and the lines that repeat or leave it.
pub struct Candidate {
    pub entry: usize,
    pub lines: Vec<u32>,
    head: u64,
}

pub struct Trips {
    thread: Pid,
    /// From the innermost outwards.
    candidates: Vec<Candidate>,
    armed: Vec<(usize, Tripwire)>,
    outermost: Option<usize>,
    /// Whether this machine has let us set any.
    pub works: bool,
}

/// Functions may have been inlined into the loop, and the loop's own into others.
fn place(target: &Target, thread: &Thread, physical: usize, found: &MachineLoop) -> Option<Candidate> {
    let sources = |&jump: &u64| target.binary_at(jump).map(|(binary, address)| binary.source_frames(address));
    let jumps: Vec<_> = found.jumps.iter().filter_map(sources).collect();
    let entries = thread.stack.entries.iter().enumerate();
    let mut entries = entries.filter(|(_, it)| it.physical == physical && it.frame.owner == Owner::User);
    entries.find_map(|(entry, it)| {
        let line_in = |frames: &std::rc::Rc<[rankscope_inspect::dwarf::SourceFrame]>| {
            let own = frames.iter().find(|frame| frame.scopes.first() == it.source.scopes.first());
            own.map(|frame| frame.line.map_or(0, |line| line.line)).or(frames.is_empty().then_some(0))
        };
        let mut lines: Vec<u32> = jumps.iter().map(line_in).collect::<Option<_>>()?;
        lines.retain(|&line| line != 0);
        Some(Candidate { entry, lines, head: found.head })
    })
}

impl Trips {
    pub fn start(target: &Target, thread: &Thread, tid: Pid) -> Self {
        let is_native = |it: &&rankscope_inspect::stack::Entry| it.frame.location.module.is_some();
        let users = thread.stack.entries.iter().filter(is_native).filter(|it| it.frame.owner == Owner::User);
        let mut frames: Vec<usize> = users.map(|it| it.physical).collect();
        frames.dedup();
        let of_frame = |physical: usize| {
            let frame = thread.stack.backtrace.frames.get(physical).filter(|it| !it.guessed);
            let loops = frame.map(|it| machine::around(target, it.address())).unwrap_or_default();
            loops.into_iter().rev().filter_map(move |it| place(target, thread, physical, &it))
        };
        let candidates = frames.into_iter().take(MOST_FRAMES).flat_map(of_frame).collect();
        let mut trips = Self { thread: tid, candidates, armed: Vec::new(), outermost: None, works: false };
        trips.update();
        trips
    }

    /// There are only four breakpoints, so they move outwards as loops are seen to repeat.
    pub fn update(&mut self) {
        let tripped = self.armed.iter().filter(|(_, wire)| wire.has_tripped()).map(|(index, _)| *index);
        self.outermost = self.outermost.max(tripped.max());
        self.armed.retain(|(index, _)| Some(*index) > self.outermost);
        let first = self.armed.last().map(|(index, _)| *index).or(self.outermost).map_or(0, |it| it + 1);
        let unarmed = self.candidates.iter().enumerate().skip(first);
        self.armed
            .extend(unarmed.map_while(|(index, it)| Some((index, Tripwire::set(self.thread, it.head)?))));
        self.works |= !self.armed.is_empty();
    }

    pub fn outermost(&self) -> Option<&Candidate> {
        self.candidates.get(self.outermost?)
    }
}
