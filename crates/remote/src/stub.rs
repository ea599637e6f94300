//! The protocol's operations, as requests to the rank.

use std::collections::{BTreeMap, BTreeSet};

use gdbstub::arch::Registers;
use gdbstub::common::{Pid, Signal, Tid};
use gdbstub::stub::MultiThreadStopReason as Reason;
use gdbstub::target::ext::auxv::{Auxv, AuxvOps};
use gdbstub::target::ext::base::BaseOps;
use gdbstub::target::ext::base::multithread::*;
use gdbstub::target::ext::breakpoints::*;
use gdbstub::target::ext::exec_file::{ExecFile, ExecFileOps};
use gdbstub::target::ext::extended_mode::*;
use gdbstub::target::{Target, TargetError, TargetResult};
use rankscope_debug::{
    Access, Action, Answer, Breakpoint, BreakpointId, Cause, Loan, Motion, Place, Query, Refusal, Reply,
    Spot, State, Trigger,
};

use crate::registers::{Machine, Packet};
use crate::{Lender, signals};

/// A breakpoint's address, and for a watchpoint its length and kind.
type Point = (u64, Option<(u64, WatchKind)>);

/// Above any that Linux gives. LLDB looks the id up on its own machine, where the rank need not be.
const PROCESS: Pid = Pid::new(10_000_000).unwrap();

const SIGSEGV: i32 = 11;

#[derive(Default)]
struct Plan {
    /// The thread that is named, and whether it is to run one instruction.
    leader: Option<(u32, bool)>,
    named: u32,
    is_locked: bool,
    signals: Vec<(u32, i32)>,
}

pub struct Stub {
    lender: Box<dyn Lender>,
    points: BTreeMap<BreakpointId, Point>,
    /// The breakpoints that are not in code.
    unplaced: BTreeSet<BreakpointId>,
    plan: Plan,
    /// The thread that stopped last.
    current: u32,
}

fn number(tid: Tid) -> u32 {
    tid.get() as u32
}

fn part(bytes: &[u8], offset: u64, length: usize, into: &mut [u8]) -> usize {
    let rest = bytes.get(offset as usize..).unwrap_or_default();
    let length = rest.len().min(length).min(into.len());
    into[..length].copy_from_slice(&rest[..length]);
    length
}

impl Stub {
    pub fn borrow(lender: Box<dyn Lender>) -> Result<Self, Refusal> {
        let mut stub = Self {
            lender,
            points: BTreeMap::new(),
            unplaced: BTreeSet::new(),
            plan: Plan::default(),
            current: 1,
        };
        stub.ask(None, Action::Lend(Loan::Begin))?;
        stub.stop_reason()?;
        Ok(stub)
    }

    pub fn ask(&self, thread: Option<u32>, action: Action) -> Answer {
        // The frame that our own stop has selected may be gone once the other debugger has set registers.
        self.lender.ask(Place { thread, frame: Some(0) }, action)
    }

    fn bytes(&self, thread: Option<u32>, action: Action) -> TargetResult<Vec<u8>, Self> {
        if let Ok(Reply::Bytes(bytes)) = self.ask(thread, action) {
            Ok(bytes)
        } else {
            Err(TargetError::NonFatal)
        }
    }

    fn carry_out(&self, thread: Option<u32>, action: Action) -> TargetResult<(), Self> {
        self.ask(thread, action).map(drop).map_err(|_| TargetError::NonFatal)
    }

    /// None while the rank runs.
    pub fn stop_reason(&mut self) -> Result<Option<Reason<u64>>, Refusal> {
        let stop = match self.ask(None, Action::State)? {
            Reply::State(State::Running) => return Ok(None),
            Reply::State(State::Stopped(stop)) => stop,
            Reply::State(State::Exited(status)) => return Ok(Some(Reason::Exited(status as u8))),
            Reply::State(State::Killed(signal)) => {
                return Ok(Some(Reason::Terminated(signals::to_protocol(signal))));
            }
            _ => return Err(Refusal::Ended),
        };
        self.current = stop.thread;
        let tid = Tid::new(stop.thread as usize).ok_or(Refusal::Ended)?;
        let signal = |signal| Reason::SignalWithThread { tid, signal };
        Ok(Some(match stop.cause {
            Cause::Breakpoint { .. } => Reason::SwBreak(tid),
            Cause::Watchpoint { id, .. } => match self.points.get(&id) {
                Some(&(addr, Some((_, kind)))) => Reason::Watch { tid, kind, addr },
                _ => signal(Signal::SIGTRAP),
            },
            // GDB's calls return to a breakpoint on the stack, where no instruction may run.
            Cause::Signal(SIGSEGV) if self.is_in_breakpoint_outside_code(tid) => {
                self.ask(Some(stop.thread), Action::Lend(Loan::Deliver(0)))?;
                Reason::SwBreak(tid)
            }
            Cause::Signal(number) => signal(signals::to_protocol(number)),
            Cause::Interrupted | Cause::Failure(_) => signal(Signal::SIGINT),
            _ => signal(Signal::SIGTRAP),
        }))
    }

    fn is_in_breakpoint_outside_code(&mut self, tid: Tid) -> bool {
        let mut registers = Packet::default();
        self.read_registers(&mut registers, tid).is_ok()
            && self.points.iter().any(|(id, it)| *it == (registers.pc(), None) && self.unplaced.contains(id))
    }

    fn add(&mut self, point: Point) -> TargetResult<bool, Self> {
        let trigger = match point {
            (address, None) => Trigger::At(Spot::Address(address)),
            (address, Some((length, kind))) => Trigger::Watch {
                expression: format!("*(unsigned char *){address:#x}@{length}"),
                access: if kind == WatchKind::Write { Access::Change } else { Access::Any },
            },
        };
        let id = self.points.keys().last().map_or(1, |last| last + 1);
        let breakpoint = Breakpoint { may_wait: true, ..Breakpoint::new(id, trigger) };
        let Ok(Reply::Placed(places)) = self.ask(None, Action::Set(breakpoint)) else { return Ok(false) };
        self.points.insert(id, point);
        self.unplaced.extend(places.is_empty().then_some(id));
        Ok(true)
    }

    fn remove(&mut self, point: Point) -> TargetResult<bool, Self> {
        let Some((&id, _)) = self.points.iter().find(|(_, it)| **it == point) else { return Ok(false) };
        self.points.remove(&id);
        self.unplaced.remove(&id);
        Ok(self.ask(None, Action::Delete(id)).is_ok())
    }

    fn name_thread(&mut self, tid: Tid, signal: Option<Signal>, steps: bool) -> Result<(), Refusal> {
        self.plan.named += 1;
        if steps || self.plan.leader.is_none() {
            self.plan.leader = Some((number(tid), steps));
        }
        self.plan.signals.extend(signal.map(|signal| (number(tid), signals::from_protocol(signal))));
        Ok(())
    }
}

impl Target for Stub {
    type Arch = Machine;
    type Error = Refusal;

    fn base_ops(&mut self) -> BaseOps<'_, Machine, Refusal> {
        BaseOps::MultiThread(self)
    }

    fn support_breakpoints(&mut self) -> Option<BreakpointsOps<'_, Self>> {
        Some(self)
    }

    fn support_extended_mode(&mut self) -> Option<ExtendedModeOps<'_, Self>> {
        Some(self)
    }

    fn support_auxv(&mut self) -> Option<AuxvOps<'_, Self>> {
        Some(self)
    }

    fn support_exec_file(&mut self) -> Option<ExecFileOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadBase for Stub {
    fn read_registers(&mut self, registers: &mut Packet, tid: Tid) -> TargetResult<(), Self> {
        let bytes = self.bytes(Some(number(tid)), Action::Lend(Loan::Registers))?;
        *registers = Packet::from_kernel(&bytes).ok_or(TargetError::NonFatal)?;
        Ok(())
    }

    fn write_registers(&mut self, registers: &Packet, tid: Tid) -> TargetResult<(), Self> {
        let mut bytes = self.bytes(Some(number(tid)), Action::Lend(Loan::Registers))?;
        registers.store_in_kernel(&mut bytes).ok_or(TargetError::NonFatal)?;
        self.carry_out(Some(number(tid)), Action::Lend(Loan::SetRegisters(bytes)))
    }

    fn read_addrs(&mut self, address: u64, into: &mut [u8], _: Tid) -> TargetResult<usize, Self> {
        let bytes =
            self.bytes(None, Action::Ask(Query::ReadMemory { address, length: into.len() as u32 }))?;
        Some(part(&bytes, 0, bytes.len(), into)).filter(|&length| length > 0).ok_or(TargetError::NonFatal)
    }

    fn write_addrs(&mut self, address: u64, bytes: &[u8], _: Tid) -> TargetResult<(), Self> {
        self.carry_out(None, Action::Ask(Query::WriteMemory { address, bytes: bytes.to_vec() }))
    }

    fn list_active_threads(&mut self, list: &mut dyn FnMut(Tid)) -> Result<(), Refusal> {
        let Reply::Threads(mut threads) = self.ask(None, Action::Lend(Loan::Threads))? else { return Ok(()) };
        // A debugger that has just come selects the first.
        threads.sort_by_key(|thread| thread.number != self.current);
        threads.iter().filter_map(|thread| Tid::new(thread.number as usize)).for_each(list);
        Ok(())
    }

    fn support_resume(&mut self) -> Option<MultiThreadResumeOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadResume for Stub {
    fn resume(&mut self) -> Result<(), Refusal> {
        let Plan { leader, named, is_locked, signals } = std::mem::take(&mut self.plan);
        // The thread that stopped loses its signal unless the debugger names it again.
        let dropped = signals.iter().all(|(thread, _)| *thread != self.current).then_some((self.current, 0));
        for (thread, signal) in signals.into_iter().chain(dropped) {
            let _ = self.ask(Some(thread), Action::Lend(Loan::Deliver(signal)));
        }
        let motion = match leader {
            Some((_, one_instruction)) if is_locked && named == 1 => Motion::Alone { one_instruction },
            Some((_, true)) => Motion::StepInstruction,
            _ => Motion::Continue,
        };
        self.ask(leader.map(|(thread, _)| thread), Action::Resume(motion)).map(drop)
    }

    fn clear_resume_actions(&mut self) -> Result<(), Refusal> {
        self.plan = Plan::default();
        Ok(())
    }

    fn set_resume_action_continue(&mut self, tid: Tid, signal: Option<Signal>) -> Result<(), Refusal> {
        self.name_thread(tid, signal, false)
    }

    fn support_single_step(&mut self) -> Option<MultiThreadSingleStepOps<'_, Self>> {
        Some(self)
    }

    fn support_scheduler_locking(&mut self) -> Option<MultiThreadSchedulerLockingOps<'_, Self>> {
        Some(self)
    }
}

impl MultiThreadSingleStep for Stub {
    fn set_resume_action_step(&mut self, tid: Tid, signal: Option<Signal>) -> Result<(), Refusal> {
        self.name_thread(tid, signal, true)
    }
}

impl MultiThreadSchedulerLocking for Stub {
    fn set_resume_action_scheduler_lock(&mut self) -> Result<(), Refusal> {
        self.plan.is_locked = true;
        Ok(())
    }
}

impl Breakpoints for Stub {
    fn support_sw_breakpoint(&mut self) -> Option<SwBreakpointOps<'_, Self>> {
        Some(self)
    }

    fn support_hw_watchpoint(&mut self) -> Option<HwWatchpointOps<'_, Self>> {
        Some(self)
    }
}

impl SwBreakpoint for Stub {
    fn add_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.add((address, None))
    }

    fn remove_sw_breakpoint(&mut self, address: u64, _: usize) -> TargetResult<bool, Self> {
        self.remove((address, None))
    }
}

impl HwWatchpoint for Stub {
    fn add_hw_watchpoint(&mut self, address: u64, length: u64, kind: WatchKind) -> TargetResult<bool, Self> {
        self.add((address, Some((length, kind))))
    }

    fn remove_hw_watchpoint(
        &mut self,
        address: u64,
        length: u64,
        kind: WatchKind,
    ) -> TargetResult<bool, Self> {
        self.remove((address, Some((length, kind))))
    }
}

impl Auxv for Stub {
    fn get_auxv(&self, offset: u64, length: usize, into: &mut [u8]) -> TargetResult<usize, Self> {
        Ok(part(&self.bytes(None, Action::Lend(Loan::AuxiliaryVector))?, offset, length, into))
    }
}

impl ExecFile for Stub {
    fn get_exec_file(
        &self,
        _: Option<Pid>,
        offset: u64,
        length: usize,
        into: &mut [u8],
    ) -> TargetResult<usize, Self> {
        let Ok(Reply::Process { program, .. }) = self.ask(None, Action::Identify) else {
            return Err(TargetError::NonFatal);
        };
        Ok(part(program.as_bytes(), offset, length, into))
    }
}

/// Only for the process's id: the job is not the other debugger's to start or to kill.
impl ExtendedMode for Stub {
    fn run(&mut self, _: Option<&[u8]>, _: Args<'_, '_>) -> TargetResult<Pid, Self> {
        Err(TargetError::NonFatal)
    }

    fn attach(&mut self, _: Pid) -> TargetResult<(), Self> {
        Err(TargetError::NonFatal)
    }

    fn query_if_attached(&mut self, _: Pid) -> TargetResult<AttachKind, Self> {
        Ok(AttachKind::Attach)
    }

    fn kill(&mut self, _: Option<Pid>) -> TargetResult<ShouldTerminate, Self> {
        Ok(ShouldTerminate::Yes)
    }

    fn restart(&mut self) -> Result<(), Refusal> {
        Err(Refusal::because("only rankscope's prompt can start the job again"))
    }

    fn support_current_active_pid(&mut self) -> Option<CurrentActivePidOps<'_, Self>> {
        Some(self)
    }
}

impl CurrentActivePid for Stub {
    fn current_active_pid(&mut self) -> Result<Pid, Refusal> {
        Ok(PROCESS)
    }
}
