//! A GPU thread as a stopped process with one thread, so that the host's code answers for its values.

use std::rc::Rc;

use rankscope_debug::*;
use rankscope_inquire::{Cursor, Halted};
use rankscope_inspect::dwarf::Die;
use rankscope_inspect::{Target, ThreadState};
use rankscope_model::{Frame, Owner, frame};
use rankscope_values::{DeviceThread, Effort, Scope};

use crate::thread::Thread;

pub const NO_KERNEL: &str =
    "no kernel is running on the GPU; stop in one with `break KERNEL` or `catch launch`";
const NO_VARIABLES: &str = "only GPU code that was compiled with `nvcc -G` describes its variables";

pub struct View<'a> {
    pub thread: Thread<'a>,
    unwound: Rc<rankscope_observe::Thread>,
}

impl<'a> View<'a> {
    /// Leaves out the `hidden` innermost frames.
    pub fn new(thread: Thread<'a>, hidden: usize) -> Self {
        let mut stack = thread.stack();
        stack.entries.drain(..hidden.min(stack.entries.len().saturating_sub(1)));
        let unwound = rankscope_observe::Thread { state: ThreadState::default(), is_main: false, stack };
        Self { thread, unwound: Rc::new(unwound) }
    }

    pub fn id(&self) -> GpuThread {
        self.thread.warp.who(self.thread.lane).id
    }

    pub fn frames(&self) -> Vec<Frame> {
        self.unwound.stack.frames()
    }

    /// The index of a frame among the machine's, and its instruction.
    pub fn machine_frame(&self, frame: u32) -> Result<(usize, u64), Refusal> {
        let entry = self.unwound.stack.entries.get(frame as usize);
        let physical = entry.ok_or_else(|| Refusal::because(format!("there is no frame {frame}")))?.physical;
        Ok((physical, self.thread.path[physical]))
    }

    /// The user's innermost frame, and the function that it is waiting for.
    pub fn users_frame(&self) -> (usize, Option<String>) {
        let frames = self.frames();
        let depth = frame::user_frame(&frames).unwrap_or(0);
        let called = frames[..depth].last().filter(|it| it.owner != Owner::User);
        (depth, called.and_then(|it| it.location.function.clone()))
    }

    /// With `is_exact` it has the instruction too.
    pub fn stop(&self, cause: Cause, is_exact: bool) -> Stop {
        let (depth, inside) = match cause {
            Cause::Interrupted | Cause::Failure(_) | Cause::Signal(_) => self.users_frame(),
            _ => (0, None),
        };
        let (mut frame, pc) = (self.frames().swap_remove(depth), self.thread.path[0]);
        if let Some(function) = self.thread.gpus.code.function_at(pc).filter(|_| is_exact && depth == 0) {
            let distance = Some(pc - function.range.start);
            (frame.location.offset, frame.location.function_offset) = (distance, distance);
        }
        Stop { cause, thread: GPU_THREAD, frame, depth: depth as u32, inside, gpu: Some(self.id()) }
    }

    fn scope(&self) -> Scope<'_> {
        Scope::new(self.target(), &self.unwound.state, &self.unwound.stack, 0, Effort::Asked)
            .on_device(&self.thread)
    }

    /// That of a frame which a call has made.
    pub fn function(&self, frame: usize) -> Option<Die> {
        self.unwound.stack.entries.get(frame).filter(|it| !it.frame.inlined)?.source.scopes.first().copied()
    }

    pub fn returned(&self, function: Die) -> Option<String> {
        rankscope_inquire::returned(&self.scope(), Some(function))
    }

    pub fn visit(
        &self,
        breakpoint: BreakpointId,
        hit: u64,
        expressions: &[String],
        with_stack: bool,
        remark: Option<String>,
    ) -> Visit {
        let scope = self.scope();
        Visit {
            breakpoint,
            hit,
            thread: GPU_THREAD,
            location: self.frames().swap_remove(0).location,
            values: expressions.iter().map(|it| rankscope_inquire::logged(&scope, it)).collect(),
            frames: if with_stack { self.frames() } else { Vec::new() },
            remark,
            gpu: Some(self.id()),
        }
    }

    /// `frame` is asked in place of the one that is `selected`, which the query may change.
    pub fn ask(&self, selected: &mut u32, frame: Option<u32>, query: &Query) -> Answer {
        let mut cursor = Cursor { thread: GPU_THREAD, frame: *selected };
        let (observer, place) = (self.thread.gpus.code.observer, Place { thread: None, frame });
        let answer = rankscope_inquire::answer(observer, self, &mut cursor, &place, query);
        *selected = cursor.frame;
        let is_undescribed = std::ptr::eq(self.target(), &self.thread.gpus.bare);
        match (query, answer) {
            (Query::Variables(_), _) if is_undescribed => Err(Refusal::because(NO_VARIABLES)),
            (Query::Print { .. } | Query::Holds(_) | Query::Assign(_), Err(why)) if is_undescribed => {
                Err(Refusal::because(format!("{why}; {NO_VARIABLES}")))
            }
            (_, answer) => answer,
        }
    }
}

impl Halted for View<'_> {
    fn target(&self) -> &Target {
        self.thread.gpus.target_at(self.thread.path[0])
    }

    fn threads(&self) -> Vec<(u32, String)> {
        vec![(GPU_THREAD, self.id().to_string())]
    }

    fn thread(&self, number: u32) -> Option<Rc<rankscope_observe::Thread>> {
        (number == GPU_THREAD).then(|| self.unwound.clone())
    }

    fn device(&self, _: u32) -> Option<&dyn DeviceThread> {
        Some(&self.thread)
    }

    fn write_memory(&self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        let Thread { gpus, warp, lane, .. } = &self.thread;
        let (space, within) = gpus.resolve(warp, *lane, address);
        gpus.write(space, within, bytes)
            .map_err(|why| Refusal::because(format!("cannot write to {address:#x}: {why}")))
    }

    fn write_register(&self, _: u32, _: u16, _: &[u8]) -> Result<(), Refusal> {
        Err(Refusal::because("a GPU has no such register"))
    }

    fn write_device_register(
        &self,
        frame: usize,
        name: &str,
        offset: usize,
        bytes: &[u8],
    ) -> Result<(), Refusal> {
        let copies = self.scope().copies_of_register(frame, name);
        let mut all = std::iter::once(name).chain(copies.iter().map(String::as_str));
        all.try_for_each(|it| self.thread.set_register(frame, it, offset, bytes))
    }
}
