//! The exception that has ended a script.

use rankscope_inspect::ThreadState;
use rankscope_model::units::file_name;

use crate::frame::{MOST_FRAMES, ScriptFrame};
use crate::interpreter::Interpreter;
use crate::layout::{
    TRACEBACK_FRAME, TRACEBACK_INSTRUCTION, TRACEBACK_LINE, TRACEBACK_NEXT, TYPE_DICT, TYPE_STR,
};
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

/// As a traceback names it: with its module, unless that is the script or `builtins`.
fn class_name(exception: Object) -> String {
    let name = exception.class_name();
    let class = exception.class().filter(|class| class.is_heap_type() && !name.contains('.'));
    let module = class.and_then(|class| class.field(TYPE_DICT)?.get("__module__")?.name());
    match module.filter(|it| !matches!(it.as_str(), "__main__" | "builtins")) {
        Some(module) => format!("{module}.{name}"),
        None => name,
    }
}

/// The built-in class whose `__str__` the exception has, if it has that of any.
fn worded_by(exception: Object) -> Option<String> {
    let own = exception.class()?.word(TYPE_STR)?;
    let sharing = exception.lineage().filter(|it| !it.is_heap_type() && it.word(TYPE_STR) == Some(own));
    sharing.last()?.type_name()
}

/// The verdict is made before Python prints the message, and we run none of its code.
fn in_place_of_message(exception: Object, arguments: Object) -> String {
    const ELSEWHERE: &str = "Python's traceback has its message";
    let has_arguments = arguments.length() != Some(0);
    let facts = match has_arguments {
        true => render::listed(arguments),
        false => render::attributes(exception),
    };
    match (facts.as_str(), has_arguments) {
        ("()", _) => ELSEWHERE.to_owned(),
        (_, true) => format!("its arguments are {facts}, and {ELSEWHERE}"),
        (_, false) => format!("its attributes are {facts}, and {ELSEWHERE}"),
    }
}

/// What `str()` gives, for the classes whose way of doing that we know.
fn message(exception: Object) -> Option<String> {
    let shown = |object| render::full(&Value::of(object));
    let text = |object: Object| object.of_kind(Kind::Str)?.text(LONGEST_MESSAGE);
    let member = |name| exception.members().find(|(it, _)| it == name).map(|(_, member)| member);
    let arguments =
        exception.python.object_in(exception.address, exception.python.layout.exception_arguments)?;
    let plain = || match (arguments.length()?, arguments.item(0)?) {
        (1, only) => Some(text(only).unwrap_or_else(|| shown(only))).filter(|it| !it.is_empty()),
        _ => Some(shown(arguments)),
    };
    let of_system = || {
        let files = [(": ", "filename"), (" -> ", "filename2")].into_iter();
        let files: String =
            files.filter_map(|(mark, it)| Some(format!("{mark}{}", shown(member(it)?)))).collect();
        Some(format!("[Errno {}] {}{files}", shown(member("errno")?), text(member("strerror")?)?))
    };
    let of_syntax = || {
        let (file, line) = (text(member("filename")?)?, shown(member("lineno")?));
        Some(format!("{} ({}, line {line})", text(member("msg")?)?, file_name(&file)))
    };
    match worded_by(exception).as_deref() {
        Some("KeyError") if arguments.length() == Some(1) => arguments.item(0).map(shown),
        Some("BaseException" | "KeyError" | "ImportError") => plain(),
        Some("OSError") => of_system().or_else(plain),
        Some("SyntaxError") => of_syntax().or_else(plain),
        _ => Some(in_place_of_message(exception, arguments)),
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
    let cause = format!("(after {}{detail})", class_name(first));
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
        Some(Exception { type_name: class_name(exception), message: message_with_cause(exception), frames })
    }
}
