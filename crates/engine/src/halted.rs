//! A rank whose threads are held, as `inquire` reads it and as the user is told of it.

use std::rc::Rc;

use rankscope_control::{Pid, ptrace};
use rankscope_debug::{Cause, Change, Refusal, State, Stop};
use rankscope_inquire::{Cursor, Halted, Kept, inside, merging};
use rankscope_inspect::registers::{FLAGS, IN_USER_REGS};
use rankscope_inspect::{Stack, Target};
use rankscope_model::frame;
use rankscope_observe::Thread;
use rankscope_values::{Effort, Scope};

use crate::arch::{DWARF_FLAGS, store_vector};
use crate::position::Position;
use crate::process::{Phase, Process};

/// More than any processor saves.
pub const WHOLE_VECTOR_STATE: usize = 64 << 10;

/// The innermost entry, unless it has no line or `prefers_user` and it is a library's.
pub fn users_entry(stack: &Stack, prefers_user: bool) -> usize {
    let has_line = stack.entries.first().is_some_and(|entry| entry.frame.location.line.is_some());
    if has_line && !prefers_user { 0 } else { frame::user_frame(&stack.frames()).unwrap_or(0) }
}

impl Process {
    /// Shows the line that stepping goes by, where several have one address.
    fn align_with_stepping(&self, tid: Pid, stack: &mut Stack, pc: u64) {
        let Some(innermost) =
            stack.entries.first_mut().filter(|it| it.physical == 0 && it.source.line.is_some())
        else {
            return;
        };
        if let Some(line) = Position::of(&self.space.target, pc).and_then(|position| position.line()) {
            let location = &mut innermost.frame.location;
            (location.file, location.line) = (Some(line.file.path.clone()), Some(line.line));
            innermost.source.line = Some(line);
        }
        let inlined = stack.entries.iter().take_while(|entry| entry.frame.inlined).count();
        stack.entries.drain(..self.hidden_in(tid, pc).min(inlined));
    }

    pub fn hidden_in(&self, tid: Pid, pc: u64) -> usize {
        self.hidden
            .filter(|&(thread, address, _)| (thread, address) == (tid, pc))
            .map_or(0, |(.., count)| count)
    }

    /// After a call, the selection is `caller`'s again.
    pub fn announce_stop(&mut self, cause: Cause, thread: Option<Pid>, caller: Option<Cursor>) {
        let chosen =
            thread.and_then(|it| self.threads.get(&it)).into_iter().chain(self.numbered(self.cursor.thread));
        let number =
            chosen.chain(self.own_threads()).filter(|it| it.is_held).find_map(|it| it.number()).unwrap_or(1);
        let unwound = self.thread(caller.map_or(number, |it| it.thread));
        let stack = unwound.as_ref().map(|thread| &thread.stack);
        let depth = match cause {
            Cause::Stepped | Cause::Returned(_) => None,
            Cause::Breakpoint { .. } | Cause::OutOfScope(_) => stack.map(|it| users_entry(it, false)),
            _ => stack.map(|it| users_entry(it, true)),
        };
        self.cursor = caller.unwrap_or(Cursor { thread: number, frame: depth.unwrap_or(0) as u32 });
        let (frames, depth) = (stack.map(Stack::frames).unwrap_or_default(), self.cursor.frame as usize);
        let (frame, inside) = (frames.get(depth).cloned().unwrap_or_default(), inside(&frames, depth));
        let frame = if self.shows_instructions { frame } else { merging(frame) };
        let stop =
            Stop { cause, thread: self.cursor.thread, frame, depth: self.cursor.frame, inside, gpu: None };
        let stop = self.stop_with_gpus(stop);
        self.phase = Phase::Stopped(stop.clone());
        self.tell(Change::Became(State::Stopped(stop)));
    }

    pub fn scope<'a>(&'a self, thread: &'a Thread, entry: usize) -> Scope<'a> {
        Scope::new(&self.space.target, &thread.state, &thread.stack, entry, Effort::Asked)
            .with_kept(Some(&self.kept))
    }

    fn forget_reads(&self) {
        self.space.target.memory.forget();
        self.unwound.borrow_mut().clear();
    }
}

impl Halted for Process {
    fn target(&self) -> &Target {
        &self.space.target
    }

    fn kept(&self) -> Option<&Kept> {
        Some(&self.kept)
    }

    fn threads(&self) -> Vec<(u32, String)> {
        let name = |tid: Pid| tid.read("comm").unwrap_or_default().trim_end().to_owned();
        let mut all: Vec<_> =
            self.own_threads().filter_map(|it| Some((it.number()?, name(it.tid)))).collect();
        all.sort();
        all
    }

    fn thread(&self, number: u32) -> Option<Rc<Thread>> {
        let thread = self.numbered(number).filter(|thread| thread.is_held)?;
        let unwind = || {
            let mut unwound = Thread::new(&self.space.target, thread.state(), thread.tid == self.pid)
                .unfolded(&self.space.target);
            self.align_with_stepping(thread.tid, &mut unwound.stack, thread.words().pc());
            Rc::new(unwound)
        };
        Some(self.unwound.borrow_mut().entry(number).or_insert_with(unwind).clone())
    }

    fn write_memory(&self, address: u64, bytes: &[u8]) -> Result<(), Refusal> {
        self.forget_reads();
        self.has_written.set(true);
        self.space
            .code
            .write(address, bytes)
            .map_err(|_| Refusal::because(format!("cannot write memory at {address:#x}")))
    }

    fn write_register(&self, thread: u32, register: u16, bytes: &[u8]) -> Result<(), Refusal> {
        let refused = || Refusal::because("this register cannot be changed");
        let thread = self.numbered(thread).filter(|thread| thread.is_held).ok_or(Refusal::Running)?;
        self.forget_reads();
        let word = IN_USER_REGS.get(usize::from(register)).copied();
        let Some(index) = word.or((Some(register) == DWARF_FLAGS).then_some(FLAGS)) else {
            let mut area = ptrace::vector_state(thread.tid, WHOLE_VECTOR_STATE);
            store_vector(&mut area, register, bytes).ok_or_else(refused)?;
            return ptrace::set_vector_state(thread.tid, &area).map_err(Refusal::because);
        };
        let (before, mut value) = (thread.words(), thread.words().0[index].to_le_bytes());
        value.get_mut(..bytes.len()).ok_or_else(refused)?.copy_from_slice(bytes);
        let after = before.with(index, u64::from_le_bytes(value));
        thread.set_words(if after.pc() == before.pc() { after } else { after.moved_to(after.pc()) });
        Ok(())
    }
}
