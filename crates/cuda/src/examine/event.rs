//! What kind of thing happened at a stop.

use rankscope_model::frame;
use rankscope_model::gpu::{Access, Event, Flaw, Space, Verb};
use rankscope_sass::{self as sass, Effect, Instruction, exception};

use super::Examination;
use crate::stops::{Source, Stop};
use crate::thread::Thread;

fn access(access: sass::Access, flaw: Flaw) -> Access {
    let verb = match access.direction {
        sass::Direction::Read => Verb::Read,
        sass::Direction::Write => Verb::Write,
        sass::Direction::Atomic => Verb::Atomic,
    };
    let space = match access.space {
        sass::Space::Generic | sass::Space::Global => Space::Generic,
        sass::Space::Shared => Space::Shared,
        sass::Space::Local => Space::Local,
        sass::Space::Constant => Space::Constant,
    };
    Access { verb, space, bytes: access.bytes, flaw }
}

/// For a stop that is no [plain event](Examination::plain_event). `found` is what the guilty thread shows.
pub fn of_instruction(instruction: Option<&Instruction>, found: Option<sass::Flaw>, exception: u32) -> Event {
    let flaw = match found {
        Some(sass::Flaw::Null) => Flaw::Null,
        _ if exception == exception::MISALIGNED => Flaw::Misaligned,
        _ => Flaw::Invalid,
    };
    match instruction.map(Instruction::effect) {
        Some(Effect::Access(it)) => Event::Access(access(it, flaw)),
        Some(_) => Event::Instruction,
        None if flaw == Flaw::Null => Event::Access(Access { flaw, ..Access::default() }),
        None => Event::Reported,
    }
}

impl Examination<'_> {
    /// The user's line, where it is known to be the one that was compiled.
    fn line_of_source(&self) -> Option<&str> {
        let line = self.end.frames[frame::user_frame(&self.end.frames)?].location.line?;
        let source = self.end.source.as_ref().filter(|source| source.warning.is_none())?;
        source.lines.get(line.checked_sub(source.first_line)? as usize).map(String::as_str)
    }

    /// What the driver's code was called for. Only the source tells, unless the module calls just one.
    fn driver_function(&self, path: &[u64]) -> String {
        let cubin = path.iter().find_map(|&pc| self.code.cubin_at(pc));
        let is_imported = |name: &&str| cubin.is_some_and(|it| it.imports(name));
        let imported = ["free", "malloc", "vprintf"].into_iter().filter(is_imported);
        let mut names: Vec<&str> = imported.map(|name| name.trim_start_matches('v')).collect();
        let is_called =
            |name: &&str| self.line_of_source().is_some_and(|it| it.contains(&format!("{name}(")));
        if names.iter().any(is_called) {
            names.retain(is_called);
        }
        names.join(" or ")
    }

    fn condition(&self, path: &[u64]) -> Option<String> {
        let is_helper = |pc: u64| self.code.function_at(pc).is_none_or(|it| it.name.contains("__assert"));
        let call = path.iter().copied().find(|&pc| !is_helper(pc))?;
        self.code.cubin_at(call)?.assertion(call, self.line_of_source())
    }

    /// The event, unless it takes the instruction to tell. `path` is the stack at the stop.
    pub(super) fn plain_event(&self, stop: &Stop, path: &[u64], thread: Option<&Thread>) -> Option<Event> {
        // Before sm_90, code compiled with -G checks the stack itself, and traps.
        let may_have_overflowed =
            stop.usual_exception() == exception::OUT_OF_RANGE || stop.source == Source::Trap;
        let has_overflowed = stop.usual_exception() == exception::STACK_OVERFLOW
            || (may_have_overflowed && thread.is_some_and(Thread::has_left_its_stack));
        let is_code = |pc: &u64| self.code.function_at(*pc).is_some();
        Some(match path {
            _ if stop.usual_exception() == exception::ASSERTION => {
                Event::Assertion { condition: self.condition(path) }
            }
            _ if has_overflowed => Event::StackOverflow,
            _ if stop.source == Source::Trap => Event::Trap,
            _ if stop.source == Source::DriverCall => {
                Event::InDriver { function: self.driver_function(path) }
            }
            [pc, ..] if !is_code(pc) && thread.is_some_and(|it| it.lane.in_driver) => {
                Event::InDriver { function: self.driver_function(path) }
            }
            [pc, call, ..] if !is_code(pc) && is_code(call) => Event::BadCall { target: Some(*pc) },
            _ if stop.usual_exception() == exception::INVALID_PC => Event::BadCall { target: None },
            _ => return None,
        })
    }
}
