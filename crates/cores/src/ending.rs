//! How the process in a core ended, if it did.

use rankscope_inspect::ThreadState;
use rankscope_inspect::fault::{self, Raised, Surroundings};
use rankscope_model::end::{End, Ending, Moment, Sender, Thrown};
use rankscope_model::{Rank, Signal, frame};
use rankscope_observe::{Observer, Subject, Thread};

use crate::exception;
use crate::format::SignalInfo;
use crate::read::Core;
use crate::remarks::SavedEnd;
use crate::signal_frame::{self, SignalFrame};

const SIGSTOP: Signal = Signal(19);

/// Cores have no clock, and copying changes their files' times. So ends are put in order by whether
/// another rank's end can have brought them about.
const CERTAIN_CAUSE: Moment = Moment(0);
pub const OWN_DOING: Moment = Moment(1);
const POSSIBLE_FALLOUT: Moment = Moment(2);

pub struct Failure {
    /// As it was at the fault, before any handler ran.
    pub thread: Thread,
    pub ending: Ending,
    after_handler: Option<Ending>,
    caveat: Option<&'static str>,
}

pub fn unwind(core: &Core, state: &ThreadState) -> Thread {
    let mut thread = Thread::new(&core.target, state.clone(), core.is_main(state));
    // A stack that is not in the core is not thereby damaged. After an overflow, it is above the pointer.
    let sp = state.registers.sp();
    let home = core.target.maps.all().iter().find(|mapping| mapping.end > sp && mapping.writable);
    thread.stack.backtrace.damaged &=
        home.is_none_or(|it| core.dump.has(sp.max(it.start)) && core.dump.has(it.end - 1));
    thread
}

fn saved_end(core: &Core) -> Option<&SavedEnd> {
    core.notes.remarks.as_ref()?.end.as_ref()
}

/// `None` for a snapshot: a debugger's own ways of stopping a process are no failure of it.
fn fatal_signal(core: &Core) -> Option<Signal> {
    let signal = Signal(core.notes.signal);
    let is_debuggers = core.notes.is_from_gdb && matches!(signal, Signal::TRAP | Signal::INT);
    (signal.0 != 0 && signal != SIGSTOP && !is_debuggers).then_some(signal)
}

fn signalled(core: &Core, signal: Signal, info: Option<SignalInfo>) -> Ending {
    let sender = match info.map(SignalInfo::sender) {
        None => Sender::Unknown,
        Some(None) => Sender::Kernel,
        Some(Some(pid)) if pid == core.notes.pid => Sender::Itself,
        Some(Some(0)) => Sender::Unknown,
        Some(Some(pid)) => Sender::Process { pid, name: None },
    };
    Ending::Signalled { signal, sender }
}

impl Failure {
    fn new(thread: Thread, ending: Ending) -> Self {
        Self { thread, ending, after_handler: None, caveat: None }
    }

    fn fault(core: &Core, thread: Thread, raised: Raised) -> Self {
        let stack_limit = core.notes.remarks.as_ref().and_then(|remarks| remarks.stack_limit);
        let around = Surroundings { stack_limit, ..Surroundings::default() };
        let fault = fault::examine(&core.target, raised, &thread.state.registers, &thread.stack, &around);
        Self::new(thread, Ending::Fault(fault))
    }

    /// The fault whose handler the thread is still in.
    fn being_handled(core: &Core, thread: &Thread, fatal: Signal) -> Option<Self> {
        let frames = SignalFrame::running(&core.target, &thread.stack);
        let (frame, raised) = frames.iter().find_map(|frame| Some((frame, frame.fault(fatal)?)))?;
        Some(Self::fault(core, unwind(core, &frame.interrupted(&thread.state)), raised))
    }

    pub fn find(core: &Core) -> Option<Self> {
        let first = core.threads().first()?;
        if let Some(ending) = saved_end(core).and_then(SavedEnd::ending) {
            return Some(Self::new(unwind(core, first), ending));
        }
        match fatal_signal(core) {
            Some(signal) => Some(Self::by_signal(core, unwind(core, first), signal)),
            None => Self::in_snapshot(core),
        }
    }

    /// Some handlers wait for a debugger, and some hang.
    fn in_snapshot(core: &Core) -> Option<Self> {
        let mut threads = core.threads().iter().map(|state| unwind(core, state));
        let failure = threads.find_map(|thread| Self::being_handled(core, &thread, Signal::default()))?;
        let caveat = "the core was taken while a handler of this fault ran; the program may have survived it";
        Some(Self { caveat: Some(caveat), ..failure })
    }

    fn by_signal(core: &Core, thread: Thread, signal: Signal) -> Self {
        let info = core.notes.signal_info.filter(|info| info.number == signal.0);
        let ending = signalled(core, signal, info);
        if let Some(original) = Self::being_handled(core, &thread, signal) {
            let is_raised_again = original.ending.signal() == Some(signal);
            return Self { after_handler: (!is_raised_again).then_some(ending), ..original };
        }
        if let Some(info) = info.filter(|info| signal.is_fault() && info.code > 0) {
            return Self::fault(core, thread, Raised { signal, code: info.code, address: info.detail });
        }
        if !matches!(ending, Ending::Signalled { sender: Sender::Itself, .. }) {
            return Self::new(thread, ending);
        }
        let is_at_fault = signal.is_fault() && signal_frame::is_at_fault(&thread.state);
        let left = SignalFrame::just_left(core, &thread.state, is_at_fault);
        if let Some(raised) =
            left.as_ref().and_then(|frame| frame.fault(signal)).filter(|it| it.signal == signal)
        {
            return Self::fault(core, thread, raised);
        }
        if is_at_fault && left.is_none() && core.loss().is_some() {
            let caveat = "a handler raised the signal again, and the address of the fault is in the lost part of the core";
            let ending = Ending::Signalled { signal, sender: Sender::Unknown };
            return Self { caveat: Some(caveat), ..Self::new(thread, ending) };
        }
        // A signal from outside may have been raised again in the same way.
        let mut frames = SignalFrame::running(&core.target, &thread.stack).into_iter().chain(left);
        match frames.find(|frame| frame.info.number == signal.0 && frame.info.sender().is_some()) {
            Some(frame) => Self::new(
                unwind(core, &frame.interrupted(&thread.state)),
                signalled(core, signal, Some(frame.info)),
            ),
            None => Self::new(thread, ending),
        }
    }

    fn precedence(&self, core: &Core) -> Moment {
        match &self.ending {
            Ending::Fault(_) => CERTAIN_CAUSE,
            _ if saved_end(core).is_some() => CERTAIN_CAUSE,
            Ending::Signalled { sender: Sender::Process { .. }, .. } => POSSIBLE_FALLOUT,
            // MPI libraries abort when they lose a peer.
            ending if ending.is_crash() && frame::mpi_call(&self.thread.stack.frames()).is_none() => {
                OWN_DOING
            }
            _ => POSSIBLE_FALLOUT,
        }
    }

    /// Enough to tell whether two ranks ended alike.
    pub fn outline(&self, core: &Core) -> End {
        End {
            at: self.precedence(core),
            ending: self.ending.clone(),
            program: core.target.program.clone(),
            frames: self.thread.stack.frames(),
            ..End::default()
        }
    }

    /// With the source and the values.
    pub fn describe(&self, observer: &Observer, core: &Core, rank: Rank) -> End {
        let subject = Subject { rank, target: &core.target };
        let may_be_script = matches!(self.ending, Ending::Exit { .. } | Ending::MpiAbort { .. });
        let uncaught =
            may_be_script.then(|| rankscope_observe::uncaught_exception(observer, subject, &self.thread));
        let mut end =
            uncaught.flatten().unwrap_or_else(|| observer.end(subject, &self.thread, self.ending.clone()));
        end.after_handler = self.after_handler.clone().map(Box::new);
        end.caveats.extend(self.caveat.map(str::to_owned));
        if let Some(thrown) = exception::uncaught(&core.target, &self.thread) {
            end.thrown = Some(Thrown { frames: end.frames.clone(), source: end.source.clone(), ..thrown });
        }
        if let Some(saved) = saved_end(core) {
            saved.complete(&mut end);
        }
        end
    }
}
