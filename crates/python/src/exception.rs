//! The exception that has ended a script.

use rankscope_inspect::ThreadState;

use crate::frame::{MOST_FRAMES, ScriptFrame};
use crate::interpreter::Interpreter;
use crate::layout::{TRACEBACK_FRAME, TRACEBACK_INSTRUCTION, TRACEBACK_LINE, TRACEBACK_NEXT};
use crate::object::{Kind, Object};
use crate::render;
use crate::value::Value;

const LONGEST_MESSAGE: usize = 1000;
const MOST_CAUSES: usize = 16;

pub struct Exception<'a> {
    pub type_name: String,
    pub message: Option<String>,
    /// Its traceback, from the frame that raised it outwards.
    pub frames: Vec<ScriptFrame<'a>>,
}

fn inherits(object: Object, name: &str) -> bool {
    object.lineage().any(|class| !class.is_heap_type() && class.type_name().as_deref() == Some(name))
}

/// What `str()` gives for the built-in exceptions. A class's own `__str__` cannot be run.
fn message(exception: Object) -> Option<String> {
    let shown = |object| render::full(&Value::of(object));
    let text = |object: Object| object.of_kind(Kind::Str)?.text(LONGEST_MESSAGE);
    let member = |name| exception.members().find(|(it, _)| it == name).map(|(_, member)| member);
    if let Some((number, reason)) = member("errno").zip(member("strerror").and_then(text)) {
        let file = member("filename").map(|file| format!(": {}", shown(file))).unwrap_or_default();
        return Some(format!("[Errno {}] {reason}{file}", shown(number)));
    }
    let arguments =
        exception.python.object_in(exception.address, exception.python.layout.exception_arguments)?;
    match (arguments.length()?, arguments.item(0)?) {
        (1, key) if inherits(exception, "KeyError") => Some(shown(key)),
        (1, only) => Some(text(only).unwrap_or_else(|| shown(only))).filter(|it| !it.is_empty()),
        _ => Some(shown(arguments)),
    }
}

/// The exception's message, and the first of those that led to it.
fn message_with_cause(exception: Object) -> Option<String> {
    let (python, layout) = (exception.python, exception.python.layout);
    let earlier = |it: &Object| {
        // `raise ... from None` sets the flag that follows the cause.
        let is_hidden =
            python.number(python.member(it.address, layout.exception_cause)?.checked_add(8)?, 1)? != 0;
        let context = || python.object_in(it.address, layout.exception_context).filter(|_| !is_hidden);
        python.object_in(it.address, layout.exception_cause).or_else(context)?.of_kind(Kind::Exception)
    };
    let Some(first) = std::iter::successors(earlier(&exception), earlier).take(MOST_CAUSES).last() else {
        return message(exception);
    };
    let detail = message(first).map(|it| format!(": {it}")).unwrap_or_default();
    let cause = format!("(after {}{detail})", first.class_name());
    Some(message(exception).map_or(cause.clone(), |own| format!("{own} {cause}")))
}

impl<'a> Interpreter<'a> {
    fn traceback_frame(&'a self, entry: Object) -> Option<ScriptFrame<'a>> {
        let object = entry.word(TRACEBACK_FRAME)?;
        let data =
            if self.minor >= 11 { self.pointer(object, self.layout.frame_object_data)? } else { object };
        let int = |offset| Some(self.number(entry.at(offset), 4)? as i32);
        let mut frame = ScriptFrame::new(self, data)?;
        // The frame itself has moved on, through its `finally` blocks.
        frame.offset = int(TRACEBACK_INSTRUCTION)?.into();
        frame.has_unwound = true;
        frame.stated_line = u32::try_from(int(TRACEBACK_LINE)?).ok().filter(|&line| line != 0);
        Some(frame)
    }

    /// Whether a prompt is there to go on after an exception, or will be.
    fn is_interactive(&self) -> bool {
        let inspect = self.sys("flags").and_then(|flags| flags.members().find(|(name, _)| name == "inspect"));
        self.sys("ps1").is_some() || inspect.is_some_and(|(_, value)| value.integer() != Some(0))
    }

    /// The exception that has left the outermost frame of the program, if `main_thread` is past that.
    /// An interrupt is none: it is told as the signal that it is.
    pub fn uncaught_exception(&'a self, main_thread: &ThreadState) -> Option<Exception<'a>> {
        let exception = self.sys("last_value")?.of_kind(Kind::Exception)?;
        if self.is_interactive() || inherits(exception, "KeyboardInterrupt") {
            return None;
        }
        let first = self.object_in(exception.address, self.layout.exception_traceback)?;
        let outermost = self.traceback_frame(first.of_kind(Kind::Traceback)?)?;
        // Test runners and consoles also set `sys.last_value`, but their frames have callers or still run.
        let has_caller = self.pointer(first.word(TRACEBACK_FRAME)?, self.layout.frame_object_back).is_some();
        let is_running = self.frames(main_thread).iter().any(|frame| frame.address == outermost.address);
        let is_program = outermost.is_main_module() || outermost.function()? == "_run_module_as_main";
        if has_caller || is_running || !is_program {
            return None;
        }
        let entries =
            std::iter::successors(Some(first), |entry| entry.field(TRACEBACK_NEXT)).take(MOST_FRAMES);
        let mut frames: Vec<_> = entries.filter_map(|entry| self.traceback_frame(entry)).collect();
        frames.reverse();
        Some(Exception { type_name: exception.class_name(), message: message_with_cause(exception), frames })
    }
}
