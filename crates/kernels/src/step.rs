//! Moves one thread by lines or instructions, while all other warps stand still.
//!
//! The driver takes as long for one instruction as for any number, so a warp runs to the next trap.
//! That call ignores barriers, and does not return from a loop that waits for another warp. So barriers
//! and backward branches have traps too, and after some turns of a loop the whole GPU runs instead.

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use rankscope_cuda::code::BARRIER;
use rankscope_cuda::cubin::{INSTRUCTION_SIZE, Symbol};
use rankscope_cuda::{Fields, owners};
use rankscope_inspect::dwarf::Die;
use rankscope_model::{Frame, Owner};

use crate::gpus::{Gpus, Who};
use crate::places;
use crate::thread::Thread;

/// Each takes 30 ms.
const MOST_TURNS: u32 = 16;

/// An instruction that a warp must not run into unwatched.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Hazard {
    Barrier,
    /// Waits for other blocks.
    ClusterBarrier,
    Loop,
    /// The driver would wait a quarter of a second for a warp that has ended.
    Exit,
}

/// The opcodes are the same from sm_70 on.
fn hazard(instruction: Fields) -> Option<Hazard> {
    let is_backwards = instruction.u32(8) >> 17 & 1 != 0;
    match instruction.u16(0) & 0x1ff {
        opcode if BARRIER.contains(&opcode) => Some(Hazard::Barrier),
        0x1c7 => Some(Hazard::ClusterBarrier),
        0x147 if is_backwards => Some(Hazard::Loop),
        // Jumps through a register or to an absolute address.
        0x149 | 0x14a | 0x14c => Some(Hazard::Loop),
        0x14d => Some(Hazard::Exit),
        _ => None,
    }
}

pub enum Goal {
    /// With `after`, not at this address or before it.
    Line {
        enters_calls: bool,
        after: Option<u64>,
    },
    Instruction {
        enters_calls: bool,
    },
    /// From this function, unless it is inlined or not described.
    Return(Option<Die>),
    /// Or the frame's return.
    Reach {
        addresses: Vec<u64>,
        in_callees: bool,
    },
}

/// What to do next.
pub enum Move {
    /// So many inlined functions that start here are not entered yet.
    Arrived { hidden: usize },
    /// One instruction.
    Single,
    /// The same, without any traps: other warps have to catch up.
    Barrier,
    /// This warp, to one of these.
    Alone(BTreeSet<u64>),
    /// All warps, until any is at one of these.
    Together(BTreeSet<u64>),
}

/// How a stack stands to the frame that is stepped.
enum Relation {
    Left,
    /// In the frame, on its line or another, or so many frames inside it.
    Within {
        is_other_line: bool,
        deeper: usize,
    },
}

pub struct Stride {
    pub who: Who,
    pub goal: Goal,
    /// From the outermost frame to the one that is stepped.
    base: Vec<Frame>,
    /// The number of the machine's frames among those.
    depth: usize,
    /// The thread's instruction and depth at the start, until it has been seen elsewhere.
    start: Option<(u64, usize)>,
    turns: u32,
    /// The frames at an address, from the outermost inwards.
    frames: HashMap<u64, Rc<[Frame]>>,
    /// The hazards of a module's functions and of the thread's kernel.
    hazards: Option<HashMap<u64, Hazard>>,
    bodies: Option<Vec<u64>>,
}

fn is_same_line(one: &Frame, other: &Frame) -> bool {
    (one.location.line, &one.location.file) == (other.location.line, &other.location.file)
}

fn depth_of(frames: &[Frame]) -> usize {
    frames.iter().filter(|it| !it.inlined).count()
}

/// The functions that the thread may come to.
fn reachable(thread: &Thread) -> Vec<Symbol> {
    let entry = thread.gpus.grid(&thread.warp).entry;
    let all = thread.gpus.code.cubin_at(thread.path[0]).into_iter().flat_map(places::loaded_functions);
    all.filter(|it| {
        !it.is_kernel || it.range.start == entry || thread.path.iter().any(|pc| it.range.contains(pc))
    })
    .collect()
}

impl Stride {
    /// `skipped` is the number of frames inside the one that is to be stepped.
    pub fn new(thread: &Thread, goal: Goal, skipped: usize) -> Self {
        let mut stride = Self {
            who: thread.warp.who(thread.lane),
            goal,
            base: Vec::new(),
            depth: 0,
            start: Some((thread.path[0], thread.path.len())),
            turns: 0,
            frames: HashMap::new(),
            hazards: None,
            bodies: None,
        };
        let mut base = stride.stack(thread.gpus, &thread.path);
        base.truncate(base.len().saturating_sub(skipped).max(1));
        stride.rest_on(base);
        stride
    }

    fn rest_on(&mut self, base: Vec<Frame>) {
        (self.depth, self.base) = (depth_of(&base), base);
    }

    pub fn has_line(&self) -> bool {
        self.base.last().is_some_and(|it| it.location.line.is_some())
    }

    pub fn is_outermost(&self) -> bool {
        self.base.len() == 1
    }

    fn stack(&mut self, gpus: &Gpus, path: &[u64]) -> Vec<Frame> {
        let read = |pc| {
            let mut frames: Vec<_> = gpus.code.frames_at(pc).into_iter().rev().map(|(it, _)| it).collect();
            owners::assign(frames.iter_mut(), &gpus.code.observer.context.my_code);
            frames.into()
        };
        path.iter().rev().flat_map(|&pc| self.frames.entry(pc).or_insert_with(|| read(pc)).to_vec()).collect()
    }

    /// The number of outer frames that are the same calls as in the base.
    fn shared(&self, stack: &[Frame]) -> usize {
        let pairs = || self.base.iter().zip(stack);
        let same_functions = pairs().take_while(|(one, other)| one.function() == other.function()).count();
        same_functions.min(1 + pairs().take_while(|(one, other)| is_same_line(one, other)).count())
    }

    fn relation(&self, stack: &[Frame]) -> Relation {
        let level = self.base.len();
        if self.shared(stack) < level {
            return Relation::Left;
        }
        let (then, now) = (&self.base[level - 1], &stack[level - 1]);
        let is_other_line = now.location.line.is_some() && !is_same_line(then, now);
        Relation::Within { is_other_line, deeper: stack.len() - level }
    }

    /// Whether to stop with this stack where a line starts, and how many frames to hide.
    fn stops_at_line(&self, stack: &[Frame]) -> Option<usize> {
        let is_users = |it: &Frame| it.owner == Owner::User && it.location.line.is_some();
        let hidden = |level: usize| Some(stack.len() - level).filter(|_| depth_of(stack) <= self.depth);
        match (&self.goal, self.relation(stack)) {
            (Goal::Instruction { .. }, _) => None,
            (_, Relation::Left) => hidden(self.shared(stack).max(1)),
            (Goal::Line { .. }, Relation::Within { is_other_line: true, .. }) => hidden(self.base.len()),
            (Goal::Line { enters_calls: true, .. }, Relation::Within { deeper: 1.., .. }) => {
                stack.last().is_some_and(is_users).then_some(0)
            }
            _ => None,
        }
    }

    fn arrival(&mut self, thread: &Thread) -> Option<usize> {
        let (gpus, pc) = (thread.gpus, thread.path[0]);
        let stack = self.stack(gpus, &thread.path);
        let (relation, depth) = (self.relation(&stack), thread.path.len());
        let has_left = matches!(relation, Relation::Left);
        let after = match &self.goal {
            Goal::Instruction { enters_calls } => return (*enters_calls || depth <= self.depth).then_some(0),
            Goal::Return(_) => return has_left.then_some(0),
            Goal::Reach { addresses, in_callees } => {
                return (has_left || addresses.contains(&pc) && (*in_callees || depth <= self.depth))
                    .then_some(0);
            }
            Goal::Line { after, .. } => after.filter(|_| !has_left),
        };
        let (cubin, function) = gpus.code.cubin_at(pc).zip(gpus.code.function_at(pc))?;
        let starts_line =
            pc >= places::body(cubin, &function) && places::line_starts(cubin, &function).contains(&pc);
        if let Some(hidden) =
            self.stops_at_line(&stack).filter(|_| starts_line && after.is_none_or(|it| pc > it))
        {
            return Some(hidden);
        }
        // In the middle of another line, that line is the one to get out of.
        if has_left || matches!(relation, Relation::Within { is_other_line: true, .. }) {
            self.rest_on(stack[..self.shared(&stack).max(1)].to_vec());
        }
        None
    }

    /// Where the thread may arrive.
    fn ends(&mut self, thread: &Thread) -> BTreeSet<u64> {
        let (gpus, path) = (thread.gpus, &thread.path);
        let own = path.len().saturating_sub(self.depth);
        let after_call = |index: usize| path.get(index).map(|it| it + INSTRUCTION_SIZE);
        let mut ends: BTreeSet<u64> = after_call(own + 1).into_iter().collect();
        match &self.goal {
            Goal::Instruction { .. } if own > 0 || thread.is_in_driver => ends.extend(after_call(own)),
            Goal::Instruction { .. } => _ = ends.insert(path[0]),
            Goal::Reach { addresses, .. } => ends.extend(addresses),
            Goal::Line { enters_calls: true, .. } => {
                let bodies = self.bodies.take().unwrap_or_else(|| {
                    let cubin = gpus.code.cubin_at(path[0]);
                    let called = reachable(thread).into_iter().filter(|it| !it.is_kernel);
                    let mut bodies: Vec<u64> =
                        called.filter_map(|it| Some(places::body(cubin?, &it))).collect();
                    bodies.retain(|&pc| {
                        self.stack(gpus, &[pc])
                            .last()
                            .is_some_and(|it| it.location.line.is_some() && it.owner == Owner::User)
                    });
                    bodies
                });
                ends.extend(self.bodies.insert(bodies).iter());
            }
            _ => {}
        }
        if let Some((cubin, function)) = gpus.code.cubin_at(path[own]).zip(gpus.code.function_at(path[own])) {
            let mut there = path[own..].to_vec();
            for start in places::line_starts(cubin, &function) {
                there[0] = start;
                let stack = self.stack(gpus, &there);
                ends.extend(self.stops_at_line(&stack).map(|_| start));
            }
        }
        ends
    }

    pub fn next(&mut self, thread: &Thread) -> Move {
        let is_running = thread.warp.is_active(thread.lane);
        self.start.take_if(|start| *start != (thread.path[0], thread.path.len()));
        let may_arrive = is_running && self.start.is_none() && !thread.is_in_driver;
        if let Some(hidden) = may_arrive.then(|| self.arrival(thread)).flatten() {
            return Move::Arrived { hidden };
        }
        let mut ends = self.ends(thread);
        let hazards = self.hazards.get_or_insert_with(|| {
            let cubin = thread.gpus.code.cubin_at(thread.path[0]);
            let all = reachable(thread).into_iter().filter_map(|it| Some(cubin?.instructions(&it))).flatten();
            all.filter_map(|(pc, instruction)| Some((pc, hazard(instruction)?))).collect()
        });
        let is_single = matches!(self.goal, Goal::Instruction { .. }) && is_running && self.start.is_some();
        let here = hazards.get(&thread.warp.pc()).copied();
        self.turns += u32::from(here == Some(Hazard::Loop));
        if here == Some(Hazard::ClusterBarrier) {
            self.turns = MOST_TURNS + 1;
            ends.extend(is_single.then_some(thread.path[0] + INSTRUCTION_SIZE));
        }
        match here {
            _ if self.turns > MOST_TURNS => Move::Together(ends),
            Some(Hazard::Barrier) => Move::Barrier,
            Some(_) => {
                // A branch may lead to itself.
                self.start.take_if(|_| is_running);
                Move::Single
            }
            None if is_single => Move::Single,
            None => {
                ends.extend(hazards.keys());
                Move::Alone(ends)
            }
        }
    }
}
