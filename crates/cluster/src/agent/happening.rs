//! From what the probe or the tracer saw of a thread to an account of how its process ended.

use rankscope_control::{Pid, procfs};
use rankscope_inspect::fault::{self, FloatTrap, Raised, Surroundings};
use rankscope_inspect::registers::{VECTOR_STATE_BYTES, vectors_from_signal_frame};
use rankscope_inspect::{Registers, Stack, Target, ThreadState, names};
use rankscope_model::end::{End, Ending, FailedAllocation, MpiLibrary, MpiPhase, Sender, Thrown};
use rankscope_model::{Owner, Signal};
use rankscope_observe::{Observer, Subject, Thread};
use rankscope_record::layout::{Event, Head, THROWS, event, handler};
use rankscope_record::message::SENT_BY_KERNEL;

use super::processes::Process;
use super::{gpu, record};

/// A failed allocation that is older than this has probably been dealt with.
const RECENT_NS: u64 = 10_000_000_000;

#[derive(Clone, Debug)]
pub struct Happening {
    pub what: What,
    pub state: ThreadState,
    /// Where the thread's vector registers are saved, or 0.
    vectors_at: u64,
    /// The probe's own short unwinding, for when the process cannot be read.
    trace: Vec<u64>,
}

#[derive(Clone, Copy, Debug)]
pub enum What {
    Fault(Raised),
    Sent { signal: Signal, sender: i32 },
    Exit(i32),
    MpiAbort(i32),
}

impl What {
    /// `detail` is the address of a fault, or the pid of a sender.
    pub fn signal(number: i32, code: i32, detail: u64) -> Self {
        match Signal(number) {
            signal if code > 0 && signal.is_fault() => Self::Fault(Raised { signal, code, address: detail }),
            signal => Self::Sent { signal, sender: if code > 0 { SENT_BY_KERNEL } else { detail as i32 } },
        }
    }
}

impl Happening {
    pub fn traced(what: What, state: ThreadState) -> Self {
        Self { what, trace: vec![state.registers.pc()], state, vectors_at: 0 }
    }

    pub fn recorded(event: &Event) -> Option<Self> {
        let registers = Registers::from_signal_context(&event.registers);
        let (what, registers) = match event.kind {
            event::SIGNAL => (What::signal(event.number, event.si_code, event.address_or_sender), registers),
            event::EXIT => (What::Exit(event.number), registers.preserved()),
            event::MPI_ABORT => (What::MpiAbort(event.number), registers.preserved()),
            _ => return None,
        };
        let state = ThreadState {
            tid: event.tid,
            registers,
            thread_pointer: Some(event.thread_pointer),
            ..Default::default()
        };
        Some(Self { what, state, vectors_at: event.vector_state, trace: event.trace.addresses().to_vec() })
    }
}

pub fn sender(pid: i32, receiver: i32) -> Sender {
    match pid {
        SENT_BY_KERNEL => Sender::Kernel,
        0 => Sender::Unknown,
        _ if pid == receiver => Sender::Itself,
        _ => Sender::Process { pid, name: Pid(pid).stat().map(|stat| stat.name) },
    }
}

pub fn mpi_library(head: &Head) -> MpiLibrary {
    rankscope_mpi::library_of(&head.mpi)
}

pub fn mpi_phase(head: &Head) -> MpiPhase {
    rankscope_mpi::phase_of(&head.mpi)
}

/// One process under examination.
pub struct Examination<'a> {
    observer: &'a Observer,
    process: &'a Process,
    pub head: Head,
    pub target: Target,
    is_live: bool,
}

impl<'a> Examination<'a> {
    /// Reads the process itself if it is held and may be read, and otherwise only its record.
    pub fn new(observer: &'a Observer, process: &'a Process, is_held: bool) -> Self {
        let context = &observer.context;
        let live = is_held.then(|| process.pid().living_thread().target(context)).flatten();
        let is_live = live.is_some();
        let target = live
            .or_else(|| Some(process.record.as_ref()?.remains(context, &process.program, &process.folder)));
        let target = target.unwrap_or_else(|| Target::without_memory(context, Vec::new(), &process.program));
        let head = process.record.as_ref().map_or(bytemuck::Zeroable::zeroed(), record::RecordFile::head);
        Self { observer, process, head, target, is_live }
    }

    pub fn subject(&self) -> Subject<'_> {
        Subject { rank: self.process.rank(), target: &self.target }
    }

    pub fn thread(&self, happening: &Happening) -> Thread {
        // The plain exit of a system's tool is recorded without its thread.
        let (mut state, is_main) =
            (happening.state.clone(), [0, self.process.pid].contains(&happening.state.tid));
        if !self.is_live {
            let backtrace = rankscope_inspect::unwind::Backtrace::from_addresses(&happening.trace);
            return Thread { stack: Stack::new(&self.target, backtrace, is_main), state, is_main };
        }
        if happening.vectors_at != 0 {
            state.vector_state = vectors_from_signal_frame(
                self.target.memory.some_bytes(happening.vectors_at, VECTOR_STATE_BYTES),
            );
        }
        Thread::new(&self.target, state, is_main)
    }

    fn ending(&self, what: What) -> Ending {
        match what {
            What::Fault(raised) => {
                Ending::Fault(rankscope_model::fault::Fault { signal: raised.signal, ..Default::default() })
            }
            What::Sent { signal, sender: pid } => {
                Ending::Signalled { signal, sender: sender(pid, self.process.pid) }
            }
            What::Exit(status) => Ending::Exit { status },
            What::MpiAbort(code) => Ending::MpiAbort { code, library: mpi_library(&self.head) },
        }
    }

    fn describe(&self, happening: &Happening, thread: &Thread) -> End {
        let What::Fault(raised) = happening.what else {
            return self.observer.end(self.subject(), thread, self.ending(happening.what));
        };
        let around = Surroundings {
            stack_limit: self.process.pid().stack_limit(),
            cpu_flags: (raised.signal == Signal::ILL).then(procfs::cpu_flags).flatten(),
            heap_blocks: self
                .process
                .record
                .as_ref()
                .map(record::RecordFile::heap_blocks)
                .unwrap_or_default(),
            is_live: self.is_live,
        };
        self.observer.fault(self.subject(), thread, raised, &around)
    }

    /// The last fault that went to a handler of the program's.
    fn handled_fault(&self) -> Option<Happening> {
        self.process.handled_fault.clone().or_else(|| Happening::recorded(&self.head.fault))
    }

    /// Whether `last` happened in the handler of `fault`, or is that handler's raising it again.
    fn follows_from(&self, last: &Happening, thread: &Thread, fault: &Happening) -> bool {
        let at = &fault.state.registers;
        let depth = match self.is_live {
            true => thread.stack.backtrace.position_of(at),
            false => last.trace.iter().position(|&address| address == at.pc()),
        };
        let is_raised = matches!(last.what, What::Sent { sender, .. } if sender == self.process.pid);
        last.state.tid == fault.state.tid && depth.is_some_and(|depth| depth > 0 || is_raised)
    }

    /// The fault whose handler led to `last`, or else `last` itself.
    pub fn origin(&self, last: &Happening) -> Happening {
        self.handled_fault()
            .filter(|fault| self.follows_from(last, &self.thread(last), fault))
            .unwrap_or(last.clone())
    }

    pub fn explain(&self, last: &Happening) -> End {
        let thread = self.thread(last);
        let handled = self.handled_fault();
        let Some(fault) = handled.as_ref().filter(|fault| self.follows_from(last, &thread, fault)) else {
            let is_repeat = |it: &&Happening| it.state.registers.pc() == last.state.registers.pc();
            let end = self.describe(last, &thread);
            let end = self.complete(end, last.state.tid, handled.as_ref().filter(|it| !is_repeat(it)));
            return gpu::add_absent_data(&self.target, &thread, end);
        };
        self.through_handler(fault, self.ending(last.what))
    }

    fn through_handler(&self, fault: &Happening, outcome: Ending) -> End {
        let examined = self
            .process
            .suspect
            .clone()
            .filter(|(time, _)| *time == self.head.fault.time_ns && !self.is_live);
        let end = examined.map_or_else(|| self.alone(fault), |(_, end)| end);
        End { after_handler: (outcome.signal() != end.ending.signal()).then(|| Box::new(outcome)), ..end }
    }

    fn alone(&self, fault: &Happening) -> End {
        self.complete(self.describe(fault, &self.thread(fault)), fault.state.tid, None)
    }

    /// The fault that is about to go to a handler, in case that is the last we hear of the process.
    pub fn suspect(&self) -> Option<(u64, End)> {
        Some((self.head.fault.time_ns, self.alone(&self.handled_fault()?)))
    }

    /// For a process that ended without a word, in the way that the kernel tells.
    pub fn explain_silence(&self, ending: Ending) -> End {
        // A handler that has jumped out of a fault looks as if it still ran.
        let may_be_handlers = ending.is_crash() || matches!(ending, Ending::Exit { status: 1.. });
        let handled = self.handled_fault();
        match &handled {
            Some(fault) if self.head.handler == handler::RUNNING && may_be_handlers => {
                self.through_handler(fault, ending)
            }
            _ => {
                let end = End {
                    ranks: self.process.rank().into(),
                    ending,
                    program: self.process.program.clone(),
                    ..End::default()
                };
                self.complete(end, 0, handled.as_ref())
            }
        }
    }

    /// Adds what the record knows of the time before.
    pub fn complete(&self, mut end: End, tid: i32, survived: Option<&Happening>) -> End {
        let stack = |addresses: &[u64]| Stack::of_addresses(&self.target, addresses);
        end.mpi = mpi_phase(&self.head);
        end.last_words = record::last_words(&self.head.errors);
        end.last_output = record::last_words(&self.head.output);
        if matches!(end.ending, Ending::Exit { .. } | Ending::MpiAbort { .. })
            && let Some(unwritten) = rankscope_inspect::runtime::unwritten_output(&self.target)
        {
            // The probe may have seen parts of it. An empty line keeps them from running into it.
            end.last_output = format!("{}\n\n{unwritten}", end.last_output);
        }
        end.earlier_fault =
            survived.and_then(|it| Some((self.ending(it.what).signal()?, stack(&it.trace).frames())));
        let failure = &self.head.failed_allocation;
        if failure.bytes != 0 && rankscope_record::now_ns().saturating_sub(failure.time_ns) < RECENT_NS {
            end.failed_allocation = Some(FailedAllocation {
                bytes: failure.bytes,
                frames: stack(failure.trace.addresses()).frames(),
            });
        }
        let throw = &self.head.throws[tid as usize % THROWS];
        if tid != 0 && throw.tid == tid as u64 && end.ending.signal() == Some(Signal::ABRT) {
            let type_name =
                self.target.memory.c_string(throw.type_name, 1024).map(|name| names::of_type_info(&name));
            let (site, known) = (stack(throw.trace.addresses()), end.thrown.take().unwrap_or_default());
            let source = self.observer.excerpt(&self.target, &site);
            end.thrown = Some(Thrown {
                type_name: type_name.unwrap_or(known.type_name),
                frames: site.frames(),
                source,
                ..known
            });
        }
        let is_replaced = std::fs::read_link(self.process.pid().path("exe"))
            .is_ok_and(|it| it.as_os_str() != end.program.as_str());
        if self.is_live
            && is_replaced
            && !self.process.pid().is_valgrind()
            && std::path::Path::new(&end.program).exists()
        {
            let name = rankscope_model::units::file_name(&end.program);
            end.caveats.push(format!(
                "{name} has been rebuilt since the job started; these lines are those of the one that ran"
            ));
        }
        if !self.is_live && end.ending.is_crash() {
            end.caveats.push(match end.frames.is_empty() {
                true if self.process.record.is_none() => "the probe was not active in this process, so the place is unknown",
                true => "no handler could run, as when the signal is blocked or comes before `main`, so the place is unknown",
                false => "the process could not be read as it ended, so this rests on the probe's short trace alone",
            }.to_owned());
        }
        gpu::complete(self.observer, self.process, &self.target, end)
    }

    pub fn is_aborting(&self, happening: &Happening) -> bool {
        let frames = self.thread(happening).stack.frames();
        frames
            .iter()
            .take_while(|frame| frame.owner == Owner::Runtime)
            .any(|frame| frame.function() == "abort")
    }

    pub fn judge_float_trap(&self, happening: &Happening) -> FloatTrap {
        fault::judge_float_trap(&self.target, &happening.state.registers, &self.thread(happening).stack)
    }
}
