//! Reads the XML of memcheck and helgrind, and the complaints in Valgrind's plain log.

use rankscope_model::Location;
use rankscope_model::checker::{Access, Area, Cause, Checker, Error, Flaw, Object, Position, Role};

use crate::{Call, Told, between, hex, number, number_after};

/// The elements in `text`, each with its content. Valgrind writes no attributes, and nests no element in
/// one of the same name. A strict parser would refuse the XML of a process that still runs or was killed.
fn elements(mut text: &str) -> impl Iterator<Item = (&str, &str)> {
    std::iter::from_fn(move || {
        let (name, rest) = text.split_once('<')?.1.split_once('>')?;
        let (content, rest) = rest.split_once(&format!("</{name}>"))?;
        text = rest;
        Some((name, content))
    })
}

fn child<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    elements(text).find(|(it, _)| *it == name).map(|(_, content)| content)
}

fn plain(text: &str) -> String {
    let entities = [("&lt;", "<"), ("&gt;", ">"), ("&quot;", "\""), ("&apos;", "'"), ("&amp;", "&")];
    entities.iter().fold(text.trim().to_owned(), |text, (entity, letter)| text.replace(entity, letter))
}

fn call((_, frame): (&str, &str)) -> Call {
    let field = |name| child(frame, name).map(plain);
    let file = field("file").map(|file| match field("dir") {
        Some(folder) if !file.starts_with('/') => format!("{folder}/{file}"),
        _ => file,
    });
    let line = field("line").and_then(|it| it.parse().ok());
    let place = Location { file, line, function: field("fn"), module: field("obj"), ..Location::default() };
    Call { address: field("ip").and_then(|it| hex(&it)), place }
}

fn access(words: &str) -> Option<Access> {
    Some(Access { is_write: words.contains("write of size"), bytes: number_after(words, " of size ")? })
}

/// From "Address 0x4a42068 is 0 bytes after a block of size 40 alloc'd" and the like.
fn object(words: &str) -> Option<Object> {
    let rest = words.strip_prefix("Address ")?.split_once(" is ")?.1;
    let position = match number(rest) {
        Some(bytes) if rest.contains(" after ") => Position::After(bytes),
        Some(bytes) if rest.contains(" before ") => Position::Before(bytes),
        Some(bytes) => Position::Inside(bytes),
        None => Position::Unknown,
    };
    let area = match rest {
        _ if rest.contains("data symbol") => Area::Static,
        _ if rest.ends_with("'s stack") => Area::Stack,
        _ if rest.contains("block of size") && rest.ends_with("free'd") => Area::Freed,
        _ if rest.contains("block of size") && rest.ends_with("alloc'd") => Area::Heap,
        // Beyond the red zone, Valgrind has only its own allocator's idea of the blocks.
        _ if rest.ends_with("in arena \"client\"") => {
            return Some(Object { area: Area::Heap, name: None, bytes: None, position: Position::Unknown });
        }
        _ => return None,
    };
    let name = between(rest, "data symbol \"", "\"").map(variable_name);
    Some(Object { area, name, bytes: number_after(rest, "block of size "), position })
}

/// Compilers add a number to a function's static variables, and its module to a Fortran variable.
pub(crate) fn variable_name(symbol: &str) -> String {
    let name = rankscope_inspect::names::demangle_cpp(symbol).unwrap_or(symbol.to_owned());
    let name = rankscope_inspect::names::in_fortran(&name).map_or(&name[..], |(_, name)| name);
    name.split('.').rfind(|part| !part.starts_with(|it: char| it.is_ascii_digit())).unwrap_or(name).to_owned()
}

fn error(text: &str, checker: Checker) -> Option<Told> {
    let headline = child(text, "xwhat");
    let words = plain(child(text, "what").or_else(|| child(headline?, "text"))?);
    let flaw = match child(text, "kind")? {
        "InvalidRead" | "InvalidWrite" => Flaw::Access,
        "UninitCondition" | "UninitValue" => Flaw::Unset,
        "SyscallParam" | "ClientCheck" if words.to_lowercase().contains("uninitialised") => Flaw::Unset,
        "SyscallParam" | "ClientCheck" => Flaw::Access,
        "InvalidFree" => Flaw::InvalidFree,
        "MismatchedFree" => Flaw::MismatchedFree,
        "Race" => Flaw::Race,
        "LockOrder" => Flaw::LockOrder,
        kind if kind.starts_with("Leak_") => Flaw::Leak,
        // The crash that follows says it better.
        "InvalidJump" => return None,
        // Correct programs do this.
        "Misc" if words.contains("dubious") => return None,
        _ => Flaw::Other,
    };
    let amount = |name| headline.and_then(|it| number(child(it, name)?)).unwrap_or(0);
    let mut told = Told {
        error: Error {
            checker,
            flaw,
            access: access(&words).filter(|_| matches!(flaw, Flaw::Access | Flaw::Race)),
            leaked: (amount("leakedbytes"), amount("leakedblocks")),
            times: 1,
            words,
            ..Error::default()
        },
        id: child(text, "unique").unwrap_or_default().to_owned(),
        ..Told::default()
    };
    let mut role = None;
    for (name, content) in elements(text) {
        match name {
            "stack" if told.stack.is_empty() => told.stack = elements(content).map(call).collect(),
            "stack" => {
                told.others.extend(role.take().map(|role| (role, elements(content).map(call).collect())))
            }
            "auxwhat" | "xauxwhat" => {
                let words = plain(child(content, "text").unwrap_or(content));
                told.error.object = told.error.object.take().or_else(|| object(&words));
                role = match &words {
                    it if it.contains("conflicts with") => access(it).map(Role::OtherAccess),
                    it if it.ends_with("free'd") => Some(Role::Freed),
                    it if it.contains("alloc'd") || it.contains("heap allocation") => Some(Role::Allocated),
                    it if it.contains("stack allocation") => Some(Role::Declared),
                    it if it.starts_with("followed by") && flaw == Flaw::LockOrder => Some(Role::OtherLock),
                    _ => None,
                };
            }
            _ => {}
        }
    }
    // The origin of unset bytes comes last, and so does the established order of two locks.
    if matches!(flaw, Flaw::Unset | Flaw::LockOrder) {
        told.others.drain(..told.others.len().saturating_sub(1));
    }
    Some(told)
}

/// The errors that are complete, and how many bytes of `xml` they reach to.
pub fn errors(xml: &[u8], checker: Checker) -> (Vec<Told>, usize) {
    const END: &[u8] = b"</error>";
    let length = xml.windows(END.len()).rposition(|it| it == END).map_or(0, |start| start + END.len());
    let text = String::from_utf8_lossy(&xml[..length]);
    (text.split("<error>").skip(1).filter_map(|it| error(it, checker)).collect(), length)
}

/// How often each error has come, by its id. Valgrind tells that as the program ends.
pub fn counts(xml: &str) -> Vec<(&str, u64)> {
    let pairs = elements(between(xml, "<errorcounts>", "</errorcounts>").unwrap_or_default());
    pairs.filter_map(|(_, pair)| Some((child(pair, "unique")?, number(child(pair, "count")?)?))).collect()
}

/// What the plain log says has ended the process.
pub fn obstacle(log: &str) -> Option<Cause> {
    // With `ud2` a program traps on purpose.
    if let Some(bytes) =
        between(log, "unhandled instruction bytes:", "\n").filter(|it| !it.starts_with(" 0xF 0xB "))
    {
        let bytes = bytes.split_ascii_whitespace().filter_map(|it| u8::try_from(hex(it)?).ok());
        return Some(Cause::UnknownInstruction(bytes.take(15).collect()));
    }
    if log.contains("debuginfo reader") && log.contains("Giving up") {
        return Some(Cause::UnreadableDebugInfo);
    }
    let marks =
        ["the 'impossible' happened", "Fatal error at startup", "FATAL", "out of memory", "Assertion '"];
    let lines = log.lines().skip_while(|line| !marks.iter().any(|it| line.contains(it)));
    let bare =
        |line: &str| line.trim_start_matches(|it: char| it.is_ascii_digit() || "=- ".contains(it)).to_owned();
    let words: Vec<String> = lines.map(bare).filter(|it| !it.is_empty()).take(2).collect();
    (!words.is_empty()).then(|| Cause::GaveUp(words.join(" ").chars().take(400).collect()))
}
