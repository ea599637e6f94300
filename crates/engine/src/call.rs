//! Runs a function of the program in a stopped thread, and puts the thread back as it was.

use std::time::{Duration, Instant};

use rankscope_control::{Pid, ptrace};
use rankscope_debug::{Cause, Change, Refusal};
use rankscope_inquire::{CallPlan, Cursor, Halted};
use rankscope_inspect::abi::RED_ZONE;
use rankscope_inspect::dwarf::Die;
use rankscope_model::Signal;

use crate::arch::{self, SavedVectors};
use crate::halted::WHOLE_VECTOR_STATE;
use crate::process::Process;
use crate::thread::*;

/// Nothing is ever mapped here, so the return is a fault that needs no trap.
const RETURN_ADDRESS: u64 = 0x10;
/// The other threads stay where they are, unless the call takes so long that it may need one of them.
const TIME_ALONE: Duration = Duration::from_millis(300);

pub struct Call {
    pub thread: Pid,
    function: Option<Die>,
    stack_pointer: u64,
    words: Words,
    vectors: SavedVectors,
    result_at: Option<u64>,
    signal: Option<Pending>,
    passed: Option<u64>,
    cursor: Cursor,
    had_blocked_faults: bool,
}

/// Says whether they were blocked. A fault that is blocked makes the kernel drop the program's handler.
fn block_faults(thread: Pid, blocks: bool) -> bool {
    const FAULTS: u64 = 1 << (libc::SIGSEGV - 1);
    let Some(mask) = ptrace::swap_signal_mask(thread, u64::MAX) else { return false };
    ptrace::swap_signal_mask(thread, if blocks { mask | FAULTS } else { mask & !FAULTS });
    mask & FAULTS != 0
}

/// Whether a signal that ends a call is the function's own doing, and so goes away with it.
fn is_from_call(signal: Signal) -> bool {
    signal.is_fault() || matches!(signal, Signal::ABRT | Signal::PIPE)
}

impl Process {
    pub fn begin_call(&mut self, tid: Pid, cursor: Cursor, text: &str) -> Result<(), Refusal> {
        let unwound = self.thread(cursor.thread).ok_or(Refusal::Running)?;
        let scope = self.scope(&unwound, cursor.frame as usize);
        let plan = rankscope_inquire::plan_call(
            &scope,
            text,
            unwound.state.registers.sp().saturating_sub(RED_ZONE),
        )?;
        self.enter(tid, plan)
    }

    /// For a function that takes one number.
    pub fn begin_plain_call(&mut self, tid: Pid, address: u64, argument: u64) -> Result<(), Refusal> {
        let sp = self.threads.get(&tid).ok_or(Refusal::Ended)?.words().sp();
        let (stack_pointer, integers) = (sp.saturating_sub(RED_ZONE) & !15, vec![argument]);
        self.enter(tid, CallPlan { address, integers, stack_pointer, ..CallPlan::default() })
    }

    fn enter(&mut self, tid: Pid, plan: CallPlan) -> Result<(), Refusal> {
        let thread = self.threads.get_mut(&tid).ok_or(Refusal::Ended)?;
        let (words, vectors) = (thread.words(), SavedVectors::of(tid));
        let (entry, stack) = words.entering(&plan, RETURN_ADDRESS);
        self.space
            .code
            .write(entry.sp(), &stack)
            .map_err(|_| Refusal::because("the thread's stack has no room for a call"))?;
        let mut arguments = ptrace::vector_state(tid, WHOLE_VECTOR_STATE);
        for (register, bytes) in (arch::FIRST_VECTOR..).zip(&plan.vectors) {
            arch::store_vector(&mut arguments, register, bytes);
        }
        ptrace::set_vector_state(tid, &arguments).map_err(Refusal::because)?;
        thread.set_words(entry);
        let (signal, passed) = (thread.signal.take(), thread.passed.take());
        let (function, stack_pointer) = (plan.function, plan.stack_pointer);
        self.call = Some(Call {
            thread: tid,
            function,
            stack_pointer,
            words,
            vectors,
            result_at: plan.result_at,
            signal,
            passed,
            cursor: self.cursor,
            had_blocked_faults: block_faults(tid, false),
        });
        (self.alone, self.others_wait_until) = (Some(tid), Some(Instant::now() + TIME_ALONE));
        Ok(())
    }

    /// What the function that a held thread has just left has returned.
    pub fn returned(&mut self, tid: Pid, function: Option<Die>, result_at: Option<u64>) -> Option<String> {
        self.refresh();
        let thread = self.thread(self.threads.get(&tid)?.number()?)?;
        let scope = self.scope(&thread, 0);
        scope.returned(function, result_at)
    }

    pub fn has_call_returned(&mut self, tid: Pid, signal: i32) -> bool {
        let Some((call, thread)) = self.call.as_ref().zip(self.threads.get(&tid)) else { return false };
        let now = thread.words();
        if (call.thread, signal, now.pc(), now.sp())
            != (tid, libc::SIGSEGV, RETURN_ADDRESS, call.stack_pointer)
        {
            return false;
        }
        // With the caller's place, the value is shown in the caller's language.
        thread.assume_words(call.words.with_result_of(now));
        let value = self.returned(tid, call.function, call.result_at);
        self.stop(Cause::Returned(value), Some(tid));
        true
    }

    /// Puts a calling thread back, whether or not the call is through. Gives the selection from before.
    pub fn end_call(&mut self, cause: &Cause) -> Option<Cursor> {
        let tid = self.call.as_ref()?.thread;
        let later = self.threads.get(&tid)?.signal;
        let later = later.filter(|it| !is_from_call(Signal(it.number)) && self.policy(it.number).pass);
        let thread = self.threads.get_mut(&tid).filter(|thread| thread.is_held)?;
        let call = self.call.take()?;
        thread.set_words(call.words);
        call.vectors.restore(tid);
        if call.had_blocked_faults {
            block_faults(tid, true);
        }
        (thread.signal, thread.passed) = (call.signal.or(later), call.passed);
        if let Some(second) = call.signal.and(later) {
            thread.send(second);
        }
        if !matches!(cause, Cause::Returned(_)) {
            let remark = "the call was abandoned, and the thread is back where it was; locks that the call took stay taken";
            self.tell(Change::Remark(remark.to_owned()));
        }
        Some(call.cursor)
    }
}
