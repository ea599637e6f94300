//! Answers the debugger's questions about one stopped process. It does not know whether that is live.

mod code;
mod complete;
mod condition;
mod examine;
mod locator;
mod mistakes;
mod prologue;
mod registers;
mod script;
mod source;
mod stack;
mod values;

use std::rc::Rc;

pub use condition::Condition;
pub use locator::{Locator, Placement};
pub use prologue::after_prologue;
use rankscope_debug::{Answer, Names, Place, Query, Refusal, Reply, Which};
use rankscope_inspect::Target;
use rankscope_inspect::stack::{Entry, is_scripted};
use rankscope_observe::{Observer, Thread};
pub use rankscope_values::debugging::{CallPlan, Kept};
use rankscope_values::{DeviceThread, Effort, Scope};
pub use stack::{inside, merging};
pub use values::{logged, plan_call, returned, watched};

/// A process of which no thread is running.
pub trait Halted {
    /// Its memory does not show breakpoints.
    fn target(&self) -> &Target;

    /// Each thread's number and name.
    fn threads(&self) -> Vec<(u32, String)>;

    /// Unwound when it is first asked for.
    fn thread(&self, number: u32) -> Option<Rc<Thread>>;

    /// The value history and the convenience variables.
    fn kept(&self) -> Option<&Kept> {
        None
    }

    /// The registers and memory of a thread that is on a GPU.
    fn device(&self, _thread: u32) -> Option<&dyn DeviceThread> {
        None
    }

    /// Changes a GPU's register from `offset` on. `frame` is an index in the backtrace.
    fn write_device_register(
        &self,
        _frame: usize,
        _name: &str,
        _offset: usize,
        _: &[u8],
    ) -> Result<(), Refusal> {
        Err(Refusal::because("this GPU thread cannot be changed"))
    }

    /// What has been read of the memory and the threads is forgotten.
    fn write_memory(&self, address: u64, bytes: &[u8]) -> Result<(), Refusal>;

    /// `register` is a DWARF number. Fewer bytes than it has leave its upper part as it is.
    fn write_register(&self, thread: u32, register: u16, bytes: &[u8]) -> Result<(), Refusal>;
}

/// A rank's selected thread, and an index among the entries of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub thread: u32,
    pub frame: u32,
}

impl Cursor {
    pub fn at(self, place: &Place) -> Self {
        let thread = place.thread.unwrap_or(self.thread);
        Self { thread, frame: place.frame.unwrap_or(if thread == self.thread { self.frame } else { 0 }) }
    }
}

/// One frame of one thread.
struct Standpoint<'a> {
    process: &'a dyn Halted,
    cursor: Cursor,
    thread: Rc<Thread>,
}

impl<'a> Standpoint<'a> {
    fn new(process: &'a dyn Halted, cursor: Cursor) -> Result<Self, Refusal> {
        let absent = || format!("there is no thread {}; `info threads` lists them", cursor.thread);
        let thread = process.thread(cursor.thread).ok_or_else(|| Refusal::because(absent()))?;
        match thread.stack.entries.len().saturating_sub(1) {
            last if cursor.frame as usize > last => {
                Err(Refusal::because(format!("there is no frame {}; the outermost is {last}", cursor.frame)))
            }
            _ => Ok(Self { process, cursor, thread }),
        }
    }

    fn target(&self) -> &'a Target {
        self.process.target()
    }

    fn index(&self) -> usize {
        self.cursor.frame as usize
    }

    fn entry(&self) -> Option<&Entry> {
        self.thread.stack.entries.get(self.index())
    }

    fn is_scripted(&self) -> bool {
        self.entry().is_some_and(|entry| is_scripted(&entry.frame))
    }

    fn scope(&self) -> Scope<'_> {
        let Thread { state, stack, .. } = &*self.thread;
        let scope = Scope::new(self.target(), state, stack, self.index(), Effort::Asked);
        match self.process.device(self.cursor.thread) {
            Some(device) => scope.on_device(device),
            None => scope.with_functions().with_kept(self.process.kept()),
        }
    }

    fn answer(&self, observer: &Observer, query: &Query) -> Answer {
        if let Some(answer) = self.is_scripted().then(|| script::answer(self, query)).flatten() {
            return answer;
        }
        let scope = &self.scope();
        match query {
            Query::Print { expression, format, number } => {
                values::print(scope, expression, *format, *number).map(Reply::Value)
            }
            Query::Holds(text) => values::holds(scope, text),
            Query::Assign(text) => values::assign(self, text),
            Query::TypeOf { expression, expanded } => values::type_of(scope, expression, *expanded),
            Query::Variables(Which::Registers) => Ok(registers::list(self, false)),
            Query::Variables(Which::AllRegisters) => Ok(registers::list(self, true)),
            Query::Variables(which) => values::variables(scope, *which),
            Query::Parts { expression, skip, most } => values::parts(scope, expression, *skip, *most),
            Query::Statistics(expression) => values::statistics(scope, expression, 0, u64::MAX),
            Query::StatisticsOfPart { expression, skip, most } => {
                values::statistics(scope, expression, *skip, *most)
            }
            Query::Elements { expression, skip, most } => values::elements(scope, expression, *skip, *most),
            Query::Examine { expression, count, format, size } => {
                examine::examine(self, expression, *count, *format, *size)
            }
            Query::ReadMemory { address, length } => {
                Ok(Reply::Bytes(scope.readable_bytes(*address, *length)))
            }
            Query::WriteMemory { address, bytes } => {
                self.process.write_memory(*address, bytes).map(|()| Reply::Done)
            }
            Query::Backtrace => Ok(stack::backtrace(self)),
            Query::Threads => Ok(stack::threads(self)),
            Query::Select(_) => Ok(stack::frame(self)),
            Query::Source { spot, before, after } => {
                source::list(observer, self, spot.as_ref(), *before, *after)
            }
            Query::Disassemble(spot) => code::of_function(self, spot.as_ref()),
            Query::InstructionsAt { address, skip, count } => {
                Ok(Reply::Instructions(code::around(self, *address, *skip, *count)))
            }
            Query::Locate(spot) => Ok(Reply::Placed(
                locator::require(self.target(), spot)?.into_iter().map(|it| it.location).collect(),
            )),
            Query::Complete { prefix, of: Names::Expressions } => Ok(complete::expressions(scope, prefix)),
            Query::Complete { prefix, of: Names::Locations } => {
                Ok(complete::locations(self.target(), prefix))
            }
            Query::Gpu(_) => Err(Refusal::because("this rank has no GPU threads to debug")),
        }
    }
}

pub fn answer(
    observer: &Observer,
    process: &dyn Halted,
    cursor: &mut Cursor,
    place: &Place,
    query: &Query,
) -> Answer {
    let mut here = Standpoint::new(process, cursor.at(place))?;
    if let Query::Select(selection) = query {
        here = stack::select(here, selection)?;
        *cursor = here.cursor;
    }
    here.answer(observer, query)
}
