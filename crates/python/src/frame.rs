//! The frames of a script, and the variables that each can see.

mod noted;

use std::collections::{HashMap, HashSet};

use rankscope_inspect::ThreadState;

use crate::code::Code;
use crate::interpreter::Interpreter;
use crate::layout::OBJECT_BODY;
use crate::object::{Kind, Object};
use crate::value::{Outcome, Problem, Value};

pub(crate) const MOST_FRAMES: usize = 200_000;
const OWNED_BY_GENERATOR: u64 = 1;
/// From this owner on, a frame runs no script: it marks where C entered the interpreter.
const OWNED_BY_INTERPRETER: u64 = 3;

#[derive(Clone, Copy)]
pub struct ScriptFrame<'a> {
    pub(crate) python: &'a Interpreter<'a>,
    /// A `PyFrameObject`, or from 3.11 on a `_PyInterpreterFrame`.
    pub(crate) address: u64,
    pub(crate) code: Code<'a>,
    /// Of the running instruction, in bytes.
    pub(crate) offset: i64,
    /// A traceback may state the line itself.
    pub(crate) stated_line: Option<u32>,
    /// An exception has left it, which deletes some variables and restores others.
    pub(crate) has_unwound: bool,
    /// An address in the native frame that is interpreting this one. 3.9 records none.
    pub stack_address: Option<u64>,
}

impl<'a> ScriptFrame<'a> {
    pub(crate) fn new(python: &'a Interpreter<'a>, address: u64) -> Option<Self> {
        let layout = python.layout;
        let code = Code::new(python.reference_at(python.member(address, layout.frame_code)?)?)?;
        let offset = match python.minor {
            9 => python.int(address, layout.frame_instruction)?.into(),
            10 => 2 * i64::from(python.int(address, layout.frame_instruction)?),
            _ => {
                let start = match python.int(address, layout.frame_copy_index) {
                    // In a free-threaded build each thread runs a copy of the instructions, listed after their number.
                    Some(index @ 1..) => python.word(
                        python
                            .pointer(code.0.address, layout.code_copies)?
                            .checked_add(8 + 8 * index as u64)?,
                    )?,
                    _ => python.member(code.0.address, layout.code_instructions)?,
                };
                python.pointer(address, layout.frame_instruction)?.wrapping_sub(start) as i64
            }
        };
        Some(Self {
            python,
            address,
            code,
            offset,
            stated_line: None,
            has_unwound: false,
            stack_address: None,
        })
    }

    /// Python's own tracebacks leave out frames that are still being set up, and its trampolines.
    fn is_incomplete(&self, owner: Option<u64>) -> bool {
        let first = self.python.int(self.code.0.address, self.python.layout.code_first_traceable);
        owner != Some(OWNED_BY_GENERATOR) && first.is_some_and(|first| self.offset < 2 * i64::from(first))
    }

    /// A number for each frame, equal for those on one line of one function. Instructions would not do:
    /// the interpreter changes them as a function warms up.
    pub fn line_keys(frames: &[Self]) -> Vec<u64> {
        let mut lines = HashMap::new();
        let key = |frame: &Self| {
            let code = frame.code.0.address;
            let line = *lines.entry((code, frame.offset)).or_insert_with(|| frame.line());
            // An address has 47 bits.
            code ^ u64::from(line.unwrap_or(0)).rotate_left(47)
        };
        frames.iter().map(key).collect()
    }

    pub fn function(&self) -> Option<String> {
        self.code.function()
    }

    pub fn file(&self) -> Option<String> {
        self.code.file()
    }

    pub fn line(&self) -> Option<u32> {
        self.stated_line.or_else(|| self.code.line_at(self.offset))
    }

    pub(crate) fn globals(&self) -> Option<Object<'a>> {
        self.python.object_in(self.address, self.python.layout.frame_globals)
    }

    /// Whether it runs the top level of a file that was started as the program.
    pub fn is_main_module(&self) -> bool {
        !self.code.is_function()
            && self.function().as_deref() == Some("<module>")
            && self.globals().and_then(|it| it.get("__name__")).is_some_and(|it| it.is_text("__main__"))
    }

    /// Whether it runs a lambda, a generator expression or, before 3.12, a comprehension.
    pub(crate) fn is_expression(&self) -> bool {
        self.code.is_function() && self.function().is_some_and(|name| name.ends_with('>'))
    }

    /// The variables in the frame's slots, with nothing for those that are not assigned.
    fn slots(&self) -> Vec<(String, Option<Object<'a>>)> {
        let Some(first) = self.python.member(self.address, self.python.layout.frame_slots) else {
            return Vec::new();
        };
        let read = |(slot, index): (crate::code::Slot, u64)| {
            let object = self.python.reference_at(first.wrapping_add(8 * index));
            match object.filter(|it| slot.is_cell && it.kind() == Kind::Cell) {
                Some(cell) => (slot.name, cell.field(OBJECT_BODY)),
                None => (slot.name, object),
            }
        };
        self.code.slots().into_iter().zip(0..).map(read).collect()
    }

    fn namespace(&self) -> Option<Object<'a>> {
        self.python
            .object_in(self.address, self.python.layout.frame_locals)
            .filter(|_| !self.code.is_function())
    }

    /// Its assigned variables; those of the module, at the top level. The caller bounds their number.
    pub(crate) fn variables(&self) -> impl Iterator<Item = (String, Object<'a>)> {
        let entries = self.namespace().and_then(Object::table).into_iter().flat_map(|table| table.entries());
        let slots = self.slots().into_iter().filter_map(|(name, object)| Some((name, object?)));
        slots.chain(entries.filter_map(|(name, object)| Some((name.name()?, object))))
    }

    pub(crate) fn slot(&self, name: &str) -> Option<Object<'a>> {
        self.slots().into_iter().find_map(|(it, object)| object.filter(|_| it == name))
    }

    pub(crate) fn look_up(&self, name: &str) -> Outcome<'a> {
        if let Some(object) = self.slot(name) {
            return Ok(Value::of(object));
        }
        if self.code.is_function() && self.code.slots().iter().any(|slot| slot.name == name) {
            return Err(Problem::Unassigned);
        }
        let found = [self.namespace(), self.globals()].into_iter().flatten().find_map(|dict| dict.get(name));
        found.map(Value::of).ok_or_else(|| Problem::NoSuchName(name.to_owned()))
    }
}

impl Interpreter<'_> {
    /// What a thread is running, from the innermost frame outwards.
    pub fn frames(&self, thread: &ThreadState) -> Vec<ScriptFrame<'_>> {
        self.thread_states(thread)
            .into_iter()
            .flat_map(|state| self.frames_of(state))
            .take(MOST_FRAMES)
            .collect()
    }

    fn frames_of(&self, state: u64) -> Vec<ScriptFrame<'_>> {
        let layout = self.layout;
        let mut innermost = self.pointer(state, layout.thread_frame);
        // In 3.10 and 3.11, each native call of the interpreter links one of these from its stack.
        let mut c_frame = self.pointer(state, layout.thread_c_frame);
        if matches!(self.minor, 11 | 12) {
            c_frame = innermost;
            innermost = c_frame.and_then(|it| self.pointer(it, layout.c_frame_current));
        }
        let (mut frames, mut placed, mut seen) = (Vec::<ScriptFrame>::new(), 0, HashSet::new());
        let addresses = self.list(innermost, layout.frame_previous).take(MOST_FRAMES);
        for address in addresses.take_while(|&address| seen.insert(address)) {
            let byte = |offset| self.number(self.member(address, offset)?, 1);
            let owner = byte(layout.frame_owner);
            let is_marker = owner >= Some(OWNED_BY_INTERPRETER);
            if !is_marker {
                frames.extend(ScriptFrame::new(self, address).filter(|frame| !frame.is_incomplete(owner)));
            }
            let stack_address = if self.minor == 10 || byte(layout.frame_is_entry) == Some(1) {
                let outer = c_frame.and_then(|it| self.pointer(it, layout.c_frame_previous));
                std::mem::replace(&mut c_frame, outer)
            } else {
                is_marker.then_some(address)
            };
            if stack_address.is_some() {
                frames[placed..].iter_mut().for_each(|frame| frame.stack_address = stack_address);
                placed = frames.len();
            }
        }
        frames
    }
}
