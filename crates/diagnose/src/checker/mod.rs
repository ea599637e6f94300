//! Findings from Valgrind's tools and from the compilers' sanitizers.

mod obstacle;
mod race;

use rankscope_model::checker::{Access, Area, Cause, Checker, Error, Flaw, Object, Position, Role};
use rankscope_model::report::OtherStack;
use rankscope_model::units::{Bytes, counted};
use rankscope_model::{Confidence, Finding, Frame, Kind, Location, Observation, Owner, RankSet, frame};

use self::obstacle::explain_obstacle;
use self::race::explain_race;
use crate::finding::{callee, is_same_line, relate, subject, user_location};

fn noun(access: Access) -> &'static str {
    if access.is_write { "write" } else { "read" }
}

/// "a heap block of 40 bytes", or "`grid` (16 bytes)".
fn object_phrase(object: &Object) -> String {
    let kind = match object.area {
        Area::Heap => "a heap block",
        Area::Freed => "a freed block",
        Area::Stack => "a variable on the stack",
        Area::Static => "a static variable",
    };
    match (&object.name, object.bytes.map(Bytes)) {
        (Some(name), Some(bytes)) => format!("`{name}` ({bytes})"),
        (Some(name), None) => format!("`{name}`"),
        (None, Some(bytes)) => format!("{kind} of {bytes}"),
        (None, None) => kind.to_owned(),
    }
}

fn bad_access(error: &Error) -> String {
    let verb = error.access.map_or("used", |it| if it.is_write { "wrote" } else { "read" });
    let to = if verb == "wrote" { " to" } else { "" };
    let Some(object) = &error.object else { return format!("{verb}{to} memory that is not the program's") };
    let it = object_phrase(object);
    match (object.area, object.position) {
        (Area::Freed, _) => format!("{verb}{to} {it}"),
        _ if error.words.contains("after-") => format!("{verb}{to} {it} after the end of its life"),
        (Area::Stack, Position::Unknown) => format!("{verb}{to} a part of the stack that is not in use"),
        (_, Position::Before(_)) => format!("{verb} before the start of {it}"),
        (_, Position::Unknown) => format!("{verb} outside any heap block"),
        _ => format!("{verb} past the end of {it}"),
    }
}

fn leaked(error: &Error) -> String {
    let (bytes, blocks) = error.leaked;
    let (most, each) = if error.ranks.len() > 1 { ("up to ", " each") } else { ("", "") };
    format!("leaked {most}{}{each}, in {}", Bytes(bytes), counted(blocks, "block"))
}

fn predicate(error: &Error) -> String {
    let (has, area) = (error.ranks.agree("has", "have"), error.object.as_ref().map(|it| it.area));
    match error.flaw {
        Flaw::Access => bad_access(error),
        Flaw::Unset if error.words.starts_with("Conditional") => {
            "branched on a value that was never set".to_owned()
        }
        Flaw::Unset if error.words.starts_with("Syscall") => {
            "gave the system bytes that were never set".to_owned()
        }
        Flaw::Unset => "used a value that was never set".to_owned(),
        Flaw::InvalidFree if area == Some(Area::Freed) => "freed a block twice".to_owned(),
        Flaw::InvalidFree => "freed an address at which no heap block starts".to_owned(),
        Flaw::MismatchedFree => "released a block in a way that does not match its allocation".to_owned(),
        Flaw::Leak => leaked(error),
        Flaw::Race => {
            let object = error
                .object
                .as_ref()
                .map(|it| Object { bytes: it.bytes.filter(|_| it.name.is_none()), ..it.clone() });
            format!(
                "{has} a data race{}",
                object.map(|it| format!(" on {}", object_phrase(&it))).unwrap_or_default()
            )
        }
        Flaw::LockOrder => "took two locks in both orders, which can deadlock".to_owned(),
        Flaw::Arithmetic | Flaw::Other if error.checker == Checker::Undefined => {
            format!("{has} undefined behaviour: {}", error.words)
        }
        Flaw::Arithmetic | Flaw::Other => format!("{has} an error: {}", error.words),
    }
}

fn role_name(role: Role) -> String {
    match role {
        Role::Allocated => "allocated".to_owned(),
        Role::Freed => "freed".to_owned(),
        Role::Declared => "in the frame of".to_owned(),
        Role::OtherAccess(access) => format!("other {}", noun(access)),
        Role::OtherLock => "other order".to_owned(),
    }
}

fn distance(error: &Error) -> Option<String> {
    let what = error
        .access
        .map_or("the address".to_owned(), |it| format!("the {} of {}", noun(it), Bytes(it.bytes)));
    Some(match error.object.as_ref()?.position {
        Position::After(0) if error.access.is_some() => format!("{what} reaches just past the end"),
        Position::After(bytes) => format!("{what} is {} past the end", Bytes(bytes)),
        Position::Before(bytes) => format!("{what} is {} before the start", Bytes(bytes)),
        Position::Inside(bytes) if error.flaw == Flaw::Access || bytes > 0 => {
            format!("{what} is at offset {bytes}")
        }
        _ => return None,
    })
}

fn check_name(checker: Checker) -> String {
    if checker == Checker::Helgrind { "threads" } else { checker.name() }.to_owned()
}

fn explain(error: &Error, seen: &Observation) -> Finding {
    let is_inferred = error.checker == Checker::Helgrind || error.flaw == Flaw::LockOrder;
    let inner = &error.frames[..frame::user_frame(&error.frames).unwrap_or(error.frames.len())];
    let library = inner.iter().find(|it| it.owner == Owner::Library).map(|it| it.location.clone());
    let mut finding = Finding {
        kind: error.kind(),
        ranks: error.ranks.clone(),
        summary: format!("{} {}", subject(&error.ranks, seen), predicate(error)),
        confidence: if is_inferred { Confidence::Likely } else { Confidence::Proven },
        check: Some(check_name(error.checker)),
        location: user_location(&error.frames).or(library.clone()),
        frames: error.frames.clone(),
        source: error.source.clone(),
        original: error.original.clone(),
        ..Finding::default()
    };
    relate(&mut finding, "in library", library.filter(|_| inner.len() < error.frames.len()));
    for (role, frames) in &error.others {
        let is_same_access = |it: &Location| {
            matches!(role, Role::OtherAccess(_)) && is_same_line(Some(it), finding.location.as_ref())
        };
        let place = user_location(frames).filter(|it| !is_same_access(it));
        relate(&mut finding, &role_name(*role), place);
        finding.stacks.push(OtherStack { role: role_name(*role), frames: frames.clone() });
    }
    let name = |frame: &Frame| {
        frame.function().trim_start_matches("__interceptor_").trim_start_matches("__asan_").to_owned()
    };
    let inside =
        callee(&error.frames).filter(|it| !it.inlined && matches!(error.flaw, Flaw::Access | Flaw::Unset));
    finding.evidence.extend(inside.map(|it| format!("it happened inside {}", name(it))));
    match error.flaw {
        Flaw::Race => explain_race(&mut finding, error),
        Flaw::Access | Flaw::InvalidFree => finding.evidence.extend(distance(error)),
        Flaw::Unset => {
            let origin =
                error.others.first().and_then(|(role, frames)| Some((*role, user_location(frames)?)));
            finding.evidence.extend(origin.map(|(role, place)| match role {
                Role::Declared => format!("the value comes from a local variable of the function at {place}"),
                _ => format!("the value comes from the heap block that was allocated at {place}"),
            }));
        }
        Flaw::Leak => {
            finding
                .evidence
                .push("nothing pointed to what this line allocated as the program ended".to_owned());
            if error.leaked.1 == 1 && error.frames.last().is_some_and(Frame::is_fortran) {
                finding.confidence = Confidence::Likely;
                finding
                    .evidence
                    .push("it is harmless if it is an allocatable of the main program".to_owned());
            }
        }
        _ => {}
    }
    let times = match (error.times, error.ranks.len()) {
        _ if error.flaw == Flaw::Leak => String::new(),
        (..=1, _) => String::new(),
        (times, 1) => format!(" {times} times"),
        (times, _) => format!(" up to {times} times in a rank"),
    };
    let is_told =
        matches!(error.flaw, Flaw::Leak | Flaw::Race | Flaw::Arithmetic | Flaw::Other | Flaw::LockOrder);
    let words = if is_told { String::new() } else { format!(": {}", error.words) };
    finding.evidence.push(format!("{} reported it{times}{words}", error.checker.name()));
    finding
}

/// Takes the place and the values of a failure that is the checker's doing.
fn absorb(finding: &mut Finding, failure: Finding) {
    if finding.location.is_none() {
        (finding.location, finding.frames, finding.source) =
            (failure.location, failure.frames, failure.source);
    } else if is_same_line(finding.location.as_ref(), failure.location.as_ref()) {
        (finding.variables, finding.compared) = (failure.variables, failure.compared);
    }
}

/// Whether `failure` is only the way in which a sanitizer has ended a process for what it found.
fn is_sanitizers_exit(failure: &Finding, seen: &Observation) -> bool {
    let reporting = |is_fatal: bool| -> RankSet {
        let errors = seen.checkers.errors.iter().filter(|it| !it.checker.is_valgrind());
        errors
            .filter(|it| !is_fatal || matches!(it.checker, Checker::Address | Checker::Memory))
            .map(|it| &it.ranks)
            .collect()
    };
    let is_sanitizers = |frame: &Frame| {
        ["__sanitizer", "__ubsan", "__lsan", "__tsan", "__asan"]
            .iter()
            .any(|it| frame.function().starts_with(it))
            || ["libasan", "liblsan", "libtsan", "libubsan"]
                .iter()
                .any(|it| frame.module_name().starts_with(it))
    };
    let is_by_sanitizer = failure.frames.iter().all(|it| it.owner == Owner::Runtime)
        || failure.frames.iter().any(is_sanitizers);
    matches!(failure.kind, Kind::Exit | Kind::Abort) && failure.ranks.is_within(&reporting(!is_by_sanitizer))
}

pub fn add_to(findings: &mut Vec<Finding>, seen: &Observation) {
    let mut found: Vec<Finding> = seen.checkers.errors.iter().map(|error| explain(error, seen)).collect();
    for failure in findings.extract_if(.., |it| is_sanitizers_exit(it, seen)) {
        let is_here = |it: &&mut Finding| it.ranks.intersects(&failure.ranks) && it.kind != Kind::Leak;
        found.iter_mut().filter(is_here).for_each(|it| absorb(it, failure.clone()));
    }
    let mut obstacles = Vec::new();
    for (obstacle, ranks) in &seen.checkers.obstacles {
        let mut finding = explain_obstacle(obstacle, ranks, seen);
        let is_fallout = |it: &mut Finding| {
            it.ranks.is_within(ranks)
                && match obstacle.cause {
                    Cause::UnknownInstruction(_) => it.kind == Kind::IllegalInstruction,
                    Cause::UnreadableDebugInfo | Cause::GaveUp(_) => {
                        matches!(it.kind, Kind::Exit | Kind::LaunchFailure | Kind::Killed)
                    }
                    _ => false,
                }
        };
        let fallout: Vec<_> = findings.extract_if(.., is_fallout).collect();
        // A program may try an instruction to see whether it works.
        let is_survived = matches!(obstacle.cause, Cause::UnknownInstruction(_)) && fallout.is_empty();
        fallout.into_iter().for_each(|failure| absorb(&mut finding, failure));
        obstacles.extend((!is_survived).then_some(finding));
    }
    // A process that is cut short has had no time to free anything, and a crash says more than its last access.
    let has_failed = findings.iter().any(|it| it.check.is_none());
    let is_crash = |it: &Finding| {
        let is_same = |crash: &Finding| is_same_line(crash.location.as_ref(), it.location.as_ref());
        it.kind == Kind::RuntimeError
            && findings.iter().any(|crash| crash.kind == Kind::Segfault && is_same(crash))
    };
    found.retain(|it| !(is_crash(it) || (has_failed && it.kind == Kind::Leak)));
    let failed: RankSet = findings.iter().filter(|it| it.check.is_none()).map(|it| &it.ranks).collect();
    let (mut before, after): (Vec<_>, Vec<_>) = found.into_iter().partition(|it| {
        it.ranks.intersects(&failed)
            && matches!(
                it.kind,
                Kind::HeapOverflow
                    | Kind::UseAfterFree
                    | Kind::InvalidFree
                    | Kind::Uninitialized
                    | Kind::DataRace
            )
    });
    if let Some(first) = before.first_mut() {
        first.evidence.push("this may be the cause of the failure that follows".to_owned());
    }
    findings.splice(..0, before);
    findings.extend(after.into_iter().chain(obstacles));
}
