//! Reads the reports of the sanitizers that come with GCC and Clang.

use rankscope_model::Location;
use rankscope_model::checker::{Access, Area, Checker, Error, Flaw, Object, Position, Role};

use crate::valgrind::variable_name;
use crate::{Call, Told, between, hex, number, number_after};

const MOST_ORIGINAL_LINES: usize = 120;
const MOST_CALLS: usize = 256;

/// From `solver.c:12` or `solver.c:12:5`.
fn source_place(text: &str) -> Option<Location> {
    let (rest, last) = text.rsplit_once(':')?;
    let (file, line) =
        rest.rsplit_once(':').filter(|(_, it)| it.parse::<u32>().is_ok()).unwrap_or((rest, last));
    Some(Location { file: Some(file.to_owned()), line: Some(line.parse().ok()?), ..Location::default() })
}

/// `#1 0x55b7 in main /src/a.c:12:13`, or ThreadSanitizer's `#1 main /src/a.c:12 (app+0x1242)`.
fn call(line: &str) -> Option<Call> {
    let (depth, rest) = line.trim().strip_prefix('#')?.split_once(' ')?;
    depth.parse::<u32>().ok()?;
    let mut rest = rest.split(" (BuildId: ").next()?.trim();
    let address = rest.split(' ').next().and_then(hex);
    if address.is_some() {
        rest = rest.split_once(' ').map_or("", |(_, rest)| rest.trim_start());
        rest = rest.strip_prefix("in ").unwrap_or(rest);
    }
    let in_module = || {
        let (before, inside) = rest.strip_suffix(')')?.rsplit_once('(')?;
        let (module, offset) = inside.rsplit_once('+')?;
        Some((before.trim_end(), module.to_owned(), hex(offset)?))
    };
    let (rest, module, offset) = in_module().map_or((rest, None, None), |(a, b, c)| (a, Some(b), Some(c)));
    let source = rest.rsplit_once(' ').and_then(|(function, last)| Some((function, source_place(last)?)));
    let (function, place) = source.unwrap_or((rest.trim_end_matches(" <null>"), Location::default()));
    let function = Some(function.to_owned()).filter(|it| !it.is_empty() && !it.starts_with(['<', '(']));
    Some(Call { address, place: Location { function, module, offset, ..place } })
}

/// The error that starts at this line, if one does.
fn headline(line: &str) -> Option<Error> {
    let error = |checker, flaw, words: &str| Error {
        checker,
        flaw,
        words: words.to_owned(),
        times: 1,
        ..Error::default()
    };
    if let Some((_, words)) = line.split_once(": runtime error: ") {
        let is_arithmetic =
            ["overflow:", "division", "shift", "negation of", "outside the range of representable"]
                .iter()
                .any(|it| words.contains(it));
        return Some(error(
            Checker::Undefined,
            if is_arithmetic { Flaw::Arithmetic } else { Flaw::Other },
            words,
        ));
    }
    if let Some(amount) = line.strip_prefix("Direct leak of ").or(line.strip_prefix("Indirect leak of ")) {
        let leaked = (number(amount)?, number_after(amount, " in ")?);
        return Some(Error { leaked, ..error(Checker::Leak, Flaw::Leak, line) });
    }
    let (tool, words) =
        line.split_once("ERROR: ").or(line.split_once("WARNING: "))?.1.split_once("Sanitizer: ")?;
    let ends = [" on address", " on 0x", " on unknown", " (pid=", " at pc", " in thread", ": memory ranges"];
    let words = ends.iter().fold(words, |words, end| words.split(end).next().unwrap_or(words));
    let has = |marks: &[&str]| marks.iter().any(|it| words.contains(it));
    let flaw = match () {
        // The probe has seen a crash too, and knows more of it. Each leak has its own headline.
        () if line.contains("unknown address") || has(&["stack-overflow", "detected memory leaks"]) => {
            return None;
        }
        () if has(&["data race"]) => Flaw::Race,
        () if has(&["lock-order"]) => Flaw::LockOrder,
        () if has(&["uninitialized"]) => Flaw::Unset,
        () if has(&["double-free", "attempting free", "bad-free"]) => Flaw::InvalidFree,
        () if has(&["alloc-dealloc-mismatch", "new-delete-type-mismatch"]) => Flaw::MismatchedFree,
        () if has(&["buffer-overflow", "buffer-underflow", "use-after", "unknown-crash"]) => Flaw::Access,
        () => Flaw::Other,
    };
    let checker = match tool {
        "Address" | "HWAddress" => Checker::Address,
        "Thread" => Checker::Thread,
        "Leak" => Checker::Leak,
        "Memory" => Checker::Memory,
        _ => Checker::Undefined,
    };
    Some(error(checker, flaw, words))
}

fn access(line: &str) -> Option<Access> {
    let lower = line.trim().to_lowercase();
    let (verb, rest) = lower.split_once(" of size ")?;
    let is_write = verb.ends_with("write");
    (is_write || verb.ends_with("read")).then_some(Access { is_write, bytes: number(rest)? })
}

fn object(line: &str) -> Option<Object> {
    let name = || between(line, "'", "'").filter(|it| !matches!(*it, "<null>" | "??")).map(variable_name);
    if line.contains("<== Memory access") {
        let (start, end) = (number_after(line, "[")?, number_after(line, ", ")?);
        let position = match number_after(line, "at offset ")? {
            at if at < start => Position::Before(start - at),
            at if at >= end => Position::After(at - end),
            at => Position::Inside(at - start),
        };
        return Some(Object { area: Area::Stack, name: name(), bytes: end.checked_sub(start), position });
    }
    let rest = line.split_once(" is located ").or(line.split_once("Location is "))?.1;
    let position = match number(rest) {
        Some(bytes) if rest.contains("to the right") || rest.contains("bytes after") => {
            Position::After(bytes)
        }
        Some(bytes) if rest.contains("to the left") || rest.contains("bytes before") => {
            Position::Before(bytes)
        }
        Some(bytes) => Position::Inside(bytes),
        None => Position::Unknown,
    };
    let region = || number(rest.split_once("-byte region")?.0.rsplit(' ').next()?);
    let area = match rest {
        _ if rest.contains("stack of") || rest.contains("([stack]") => Area::Stack,
        _ if rest.contains("global") => Area::Static,
        _ if rest.contains("heap block") || rest.contains("-byte region") => Area::Heap,
        _ => return None,
    };
    Some(Object { area, name: name(), bytes: region().or(number_after(rest, " of size ")), position })
}

fn role(line: &str) -> Option<Role> {
    match line.trim() {
        it if it.starts_with("Previous ") && it.contains(" of size ") => access(it).map(Role::OtherAccess),
        it if it.starts_with("freed by") => Some(Role::Freed),
        it if it.contains("allocated by") || it.contains("heap allocation") => Some(Role::Allocated),
        it if it.ends_with("in frame") || it.contains("in the stack frame") => Some(Role::Declared),
        it if it.contains("acquired here while holding") => Some(Role::OtherLock),
        _ => None,
    }
}

fn report(error: Error, lines: &[&str]) -> Told {
    let mut told = Told { error, ..Told::default() };
    let mut previous = "";
    for run in lines.chunk_by(|a, b| call(a).is_some() && call(b).is_some()) {
        let calls: Vec<Call> = run.iter().filter_map(|line| call(line)).take(MOST_CALLS).collect();
        if calls.is_empty() {
            previous = run[0];
            let error = &mut told.error;
            error.access = error.access.or(access(previous).filter(|_| told.stack.is_empty()));
            // A stack is named first, and then the variable in it.
            if error.object.as_ref().is_none_or(|it| it.area == Area::Stack && it.name.is_none()) {
                error.object = object(previous).or(error.object.take());
            }
        } else if told.stack.is_empty() {
            told.stack = calls;
        } else if let Some(role) = role(previous) {
            told.others.push((role, calls));
        }
    }
    let error = &mut told.error;
    let is_freed =
        told.others.iter().any(|(role, _)| *role == Role::Freed) || error.words == "heap-use-after-free";
    if is_freed {
        let unknown = Object { area: Area::Freed, name: None, bytes: None, position: Position::Unknown };
        error.object = Some(Object { area: Area::Freed, ..error.object.take().unwrap_or(unknown) });
        // ThreadSanitizer calls the release a write.
        told.others
            .iter_mut()
            .filter(|it| matches!(it.0, Role::OtherAccess(_)))
            .for_each(|it| it.0 = Role::Freed);
    }
    if told.stack.is_empty() {
        let place = lines[0].split_once(": runtime error: ").and_then(|(place, _)| source_place(place));
        told.stack.extend(place.map(|place| Call { address: None, place }));
    }
    let shown = lines.iter().take_while(|it| !it.starts_with("Shadow bytes") && !it.starts_with("======"));
    error.original =
        Some(shown.take(MOST_ORIGINAL_LINES).copied().collect::<Vec<_>>().join("\n").trim().to_owned());
    told
}

/// A log, taken apart.
#[derive(Default)]
pub struct Contents {
    pub errors: Vec<Told>,
    /// The lines in which a sanitizer says that it cannot work.
    pub complaints: Vec<String>,
    /// The bytes that need not be read again.
    pub length: usize,
}

/// Unless `is_whole`, the last report is left for later if more of it may come.
pub fn read(log: &[u8], is_whole: bool) -> Contents {
    let mut lines: Vec<&[u8]> = log.split_inclusive(|&byte| byte == b'\n').collect();
    lines.pop_if(|line| !is_whole && !line.ends_with(b"\n"));
    let texts: Vec<_> = lines.iter().map(|line| String::from_utf8_lossy(line)).collect();
    let texts: Vec<&str> = texts.iter().map(|line| line.trim_end()).collect();
    let starts: Vec<(usize, Error)> =
        texts.iter().enumerate().filter_map(|(index, line)| Some((index, headline(line)?))).collect();
    let ends: Vec<usize> = starts.iter().skip(1).map(|(start, _)| *start).chain([texts.len()]).collect();
    let (mut contents, mut read) = (Contents::default(), texts.len());
    for ((start, error), end) in starts.into_iter().zip(ends) {
        let lines = &texts[start..end];
        let is_last = |line: &&str| line.starts_with("SUMMARY: ") || line.contains("DEADLYSIGNAL");
        // These two end with their one stack.
        let is_short = matches!(error.checker, Checker::Undefined | Checker::Leak);
        let length = lines.iter().position(|line| is_last(line) || (is_short && line.is_empty()));
        match length {
            None if end == texts.len() && !is_whole => read = start,
            _ => contents.errors.push(report(error, &lines[..length.unwrap_or(lines.len()).max(1)])),
        }
    }
    let is_complaint = |line: &&&str| {
        ["fatal error", "FATAL", "CHECK failed", "failed to allocate"].iter().any(|it| line.contains(it))
    };
    let bare = |line: &&str| line.trim_start_matches(|it: char| it.is_ascii_digit() || it == '=').to_owned();
    contents.complaints = texts[..read].iter().filter(is_complaint).take(3).map(bare).collect();
    contents.length = lines[..read].iter().map(|line| line.len()).sum();
    contents
}
