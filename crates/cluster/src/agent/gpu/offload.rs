//! Reads libgomp's complaints about data that is not on the device.

use rankscope_inspect::Target;
use rankscope_model::end::{End, Ending};
use rankscope_model::gpu_host::{AbsentData, History};
use rankscope_observe::{Subject, Thread};

const ABSENT: [&str; 4] = ["!acc_is_present", "not mapped", "wasn't mapped", "not a mapped block"];
const PARTLY_PRESENT: [&str; 3] = ["object when [", "object when only [", "outside mapped block"];

/// The numbers in the message, each with whether it is an address.
fn numbers(message: &str) -> impl Iterator<Item = (bool, u64)> {
    message.split(|letter: char| !letter.is_ascii_alphanumeric()).filter_map(|word| {
        match word.strip_prefix("0x") {
            Some(digits) => Some((true, u64::from_str_radix(digits, 16).ok()?)),
            None => Some((false, word.parse().ok()?)),
        }
    })
}

/// Adds what was missing, if libgomp has ended the process for that. `thread` is the one that exits.
pub fn add_absent_data(target: &Target, thread: &Thread, mut end: End) -> End {
    let last_line = end.last_words.trim_end().lines().next_back().unwrap_or("");
    let Some(message) =
        last_line.strip_prefix("libgomp: ").filter(|_| end.ending == Ending::Exit { status: 1 })
    else {
        return end;
    };
    let is_partly_present = PARTLY_PRESENT.iter().any(|words| message.contains(words));
    if !is_partly_present && !ABSENT.iter().any(|words| message.contains(words)) {
        return end;
    }
    let (address, bytes) = match numbers(message).collect::<Vec<_>>()[..] {
        [(true, start), (true, after), ..] => (Some(start), after.checked_sub(start)),
        [(true, start), (false, bytes), ..] => (Some(start), Some(bytes)),
        [(true, start)] => (Some(start), None),
        _ => (None, None),
    };
    let subject = Subject { rank: end.ranks.first().unwrap_or(rankscope_model::Rank(0)), target };
    let lines = end.source.as_ref().map_or(&[][..], |source| &source.lines);
    let variable =
        address.and_then(|address| rankscope_observe::mapped_variable(subject, thread, lines, address));
    let absent = AbsentData { message: message.to_owned(), bytes, variable, is_partly_present };
    end.gpu_history.get_or_insert_with(Box::<History>::default).absent = Some(absent);
    end
}
