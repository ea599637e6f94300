//! Programs that give up: assertions, uncaught exceptions, and complaints of the C library.

use rankscope_model::end::{End, Sender};
use rankscope_model::{Finding, Frame, Kind, Observation, Owner, Signal};

use crate::finding::{after, at_end, relate, user_location};

const HEAP_WORDS: [&str; 7] =
    ["free()", "malloc", "realloc()", "corrupt", "munmap_chunk", "double free", "tcache"];

fn runtime_frames(frames: &[Frame]) -> impl Iterator<Item = &str> {
    frames.iter().take_while(|frame| frame.owner == Owner::Runtime).map(Frame::function)
}

pub fn is_in_allocator(frames: &[Frame]) -> bool {
    let names = ["malloc", "free", "calloc", "realloc", "_int_malloc", "_int_free", "malloc_consolidate"];
    runtime_frames(frames).any(|function| names.contains(&function))
}

fn assertion(message: &str) -> Option<&str> {
    message
        .split_once("Assertion `")
        .or(message.split_once("Assertion '"))?
        .1
        .rsplit_once("' failed")
        .map(|it| it.0)
}

/// The type and message of a C++ exception that has ended the program.
fn exception(end: &End) -> Option<(String, Option<String>)> {
    let words = &end.last_words;
    // The first is libstdc++'s way of saying it; libc++ says it in a way that the probe does not see.
    if let Some(rest) = after(words, "terminate called after throwing an instance of '") {
        let what = after(words, "what():").map(str::to_owned);
        return Some((rest.trim_end_matches('\'').to_owned(), what));
    }
    let is_terminating =
        runtime_frames(&end.frames).any(|name| name.contains("terminate") || name.contains("__cxa_throw"));
    let thrown =
        end.thrown.as_ref().filter(|_| is_terminating && !words.contains("without an active exception"))?;
    Some((thrown.type_name.clone(), thrown.message.clone()))
}

fn uncaught(end: &End, seen: &Observation, type_name: &str, message: Option<&str>) -> Finding {
    let message = message
        .map(str::trim_end)
        .filter(|text| !text.is_empty() && *text != type_name)
        .map(|text| format!(": {text}"));
    let what = if type_name.is_empty() { "exception" } else { type_name };
    at_end(
        Kind::Exception,
        end,
        seen,
        &format!("ended with an uncaught {what}{}", message.unwrap_or_default()),
    )
}

pub fn uncaught_in_script(end: &End, seen: &Observation) -> Finding {
    let thrown = end.thrown.clone().unwrap_or_default();
    let mut finding = uncaught(end, seen, &thrown.type_name, thrown.message.as_deref());
    if seen.size > 1 {
        let advice = "unless the script is run with `python -m mpi4py`, the other ranks now wait for ever";
        finding.advice.push(advice.to_owned());
    }
    finding
}

pub fn explain(end: &End, sender: &Sender, seen: &Observation) -> Finding {
    if matches!(sender, Sender::Process { .. }) {
        return crate::stop::explain_signal(end, Signal::ABRT, sender, seen);
    }
    if let Some((type_name, message)) = exception(end) {
        let mut finding = uncaught(end, seen, &type_name, message.as_deref());
        let thrown = end.thrown.as_ref().filter(|it| it.type_name == type_name || it.type_name.is_empty());
        let elsewhere = |site: &rankscope_model::Location| {
            finding.location.as_ref().is_none_or(|it| it.offset != site.offset)
        };
        if let Some((thrown, site)) =
            thrown.and_then(|it| Some((it, user_location(&it.frames).filter(elsewhere)?)))
        {
            let given_up = finding.location.replace(site);
            relate(&mut finding, "terminated", given_up);
            (finding.frames, finding.source) = (thrown.frames.clone(), thrown.source.clone());
            finding.evidence.push(
                "it was thrown here, and then met a `noexcept`, a rethrow or a thread's start".to_owned(),
            );
        }
        return finding;
    }
    if let Some(finding) = crate::exit::runtime_error(end, seen) {
        return finding;
    }
    let aborted = |what: &str| at_end(Kind::Abort, end, seen, &format!("aborted: {what}"));
    let words = &end.last_words;
    match end.abort_message.as_deref() {
        Some(message) if assertion(message).is_some() => {
            aborted(&format!("assertion `{}` failed", assertion(message).unwrap_or("")))
        }
        Some(message) if HEAP_WORDS.iter().any(|word| message.contains(word)) => {
            let mut finding = aborted(&format!("the heap is damaged or misused (\"{message}\")"));
            finding.evidence.push(
                "the allocator noticed it on this line; the mistake itself may be an earlier one".to_owned(),
            );
            let advice = "look for a block freed twice or written past its end; `--check memory` or -fsanitize=address stops at the mistake itself";
            finding.advice.push(advice.to_owned());
            finding
        }
        Some(message) if message.contains("stack smashing") => {
            let mut finding =
                aborted("smashed stack: something wrote past the end of a local array of this function");
            finding.advice.push(
                "-fsanitize=address, or -fcheck=bounds in Fortran, stops at the write itself".to_owned(),
            );
            finding
        }
        Some(message) => aborted(message.trim_matches(['*', ' '])),
        None if words.contains("pure virtual method called") => aborted("a pure virtual method was called"),
        None if words.contains("without an active exception") => {
            aborted("std::terminate with no exception, as when a std::thread is destroyed without a join")
        }
        None => at_end(Kind::Abort, end, seen, "called abort"),
    }
}
