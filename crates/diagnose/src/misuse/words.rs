//! What each kind of misuse is, in words.

use super::{at, location};
use rankscope_model::misuse::{Call, Flaw, Misuse};
use rankscope_model::units::{Bytes, ordinal};

fn side(is_written: bool) -> &'static str {
    if is_written { "receive" } else { "send" }
}

/// A finding's words. The predicate follows the ranks.
pub struct Words {
    pub predicate: String,
    pub facts: Vec<String>,
    pub advice: &'static str,
}

fn words(predicate: String, facts: impl IntoIterator<Item = Option<String>>, advice: &'static str) -> Words {
    Words { predicate, facts: facts.into_iter().flatten().collect(), advice }
}

/// Of the flaws that lie between ranks.
pub fn mismatch(misuse: &Misuse, own: &Call) -> Option<Words> {
    let (name, other) = (&own.function, misuse.calls.last()?);
    let peer = other.ranks.phrase();
    // Where no side is the odd one, the subject is both.
    let is_tie = misuse.ranks.intersects(&other.ranks) && own.ranks != other.ranks;
    Some(match &misuse.flaw {
        Flaw::Types { element, own, other, is_collective } => words(
            match (is_collective, is_tie) {
                (false, _) => format!("received as {own} what was sent as {other}"),
                (_, true) => format!("gave {name} different types, {own} and {other}"),
                _ => format!("gave {name} {own} where {peer} gave {other}"),
            },
            [(*element > 0)
                .then(|| format!("the types first differ in the {} element", ordinal(element + 1)))],
            "MPI converts nothing, so the bytes are misread: give both sides the same basic types",
        ),
        Flaw::Truncated { sent, room } => words(
            format!(
                "received a message of {} with a count that holds {}, which truncates it",
                Bytes(*sent),
                Bytes(*room)
            ),
            [],
            "make the receiver's count at least the sender's; MPI_Probe and MPI_Get_count tell a message's size",
        ),
        Flaw::Counts { own, other } => words(
            match is_tie {
                true => format!("gave {name} different counts, of {} and of {}", Bytes(*own), Bytes(*other)),
                false => format!(
                    "gave {name} a count of {} where {peer} gave one of {}",
                    Bytes(*own),
                    Bytes(*other)
                ),
            },
            [],
            "in a collective, exactly as much must be sent as is expected; a count is for one rank, not for all",
        ),
        Flaw::Roots { own, other } => words(
            match is_tie {
                true => format!("gave {name} different roots, {own} and {other}"),
                false => format!("gave {name} root {own} where {peer} gave root {other}"),
            },
            [],
            "all members must name the same root, by its rank in that communicator",
        ),
        Flaw::Reductions { own, other } => words(
            match is_tie {
                true => format!("gave {name} different operations, {own} and {other}"),
                false => format!("gave {name} the operation {own} where {peer} gave {other}"),
            },
            [],
            "all members must give the same operation, or the result depends on the library's algorithm",
        ),
        Flaw::ReductionFunctions => words(
            match is_tie {
                true => format!("gave {name} user-defined operations with different functions"),
                false => {
                    format!("gave {name} a user-defined operation with another function than {peer} gave")
                }
            },
            [],
            "all members must give the same operation: compare what each has passed to MPI_Op_create",
        ),
        Flaw::Collectives { number, communicator } => words(
            match is_tie {
                true => format!("called different collectives, {name} and {}", other.function),
                false => format!("called {name} where {peer} called {}", other.function),
            },
            [Some(format!("for each it is the {} collective on {communicator}", ordinal(*number)))],
            "all members must call the same collectives in the same order: look for one under a condition",
        ),
        Flaw::Skipped { number, communicator } => words(
            match (is_tie, misuse.ranks.intersects(&own.ranks)) {
                (true, true) => format!("disagreed on a collective: {peer} never called {name}"),
                (_, true) => format!("called {name}, a collective that {peer} never called"),
                _ => format!("never called the collective {name} that {} called", own.ranks.phrase()),
            },
            [Some(format!("it is the {} collective on {communicator}", ordinal(*number)))],
            "every member must call a collective, also those that have nothing to give or to get",
        ),
        _ => return None,
    })
}

/// Of a buffer that was taken away or touched too early.
pub fn buffer(misuse: &Misuse, own: &Call) -> Option<Words> {
    let (name, with) = (&own.function, |role: &str| misuse.calls.iter().find(|it| it.role == role));
    let allocated = with("allocated").map(|it| format!("the buffer was allocated{}", at(it)));
    let is_at_call =
        |it: &Call| location(&it.place).zip(location(&own.place)).is_some_and(|(a, b)| a.is_same_line(&b));
    let is_fortran = location(&own.place).is_some_and(|it| it.is_fortran());
    Some(match &misuse.flaw {
        Flaw::Changed { from, to, size } => words(
            format!("changed the buffer of {name} while it was in flight"),
            [
                with("completed").map(|it| format!("it changed before {}{} gave it back", it.function, at(it))),
                Some(format!("the first change is within bytes {from} to {} of the {size} that are sent", to.saturating_sub(1))),
                allocated,
            ],
            "MPI may read the buffer until then, so the receiver gets old or new values by chance: wait first, or send a copy",
        ),
        Flaw::Freed { is_written } if is_fortran && with("freed").is_some_and(is_at_call) => words(
            format!("gave {name} an array temporary, which was freed while the {} was in flight", side(*is_written)),
            [Some("the compiler copies a section that is not contiguous, or an expression, and frees the copy as the call returns".to_owned())],
            "pass a contiguous array, or the section's first element with a derived datatype",
        ),
        Flaw::Freed { is_written } => words(
            format!("freed the {} buffer of {name} while it was in flight", side(*is_written)),
            [with("freed").map(|it| format!("it was freed{}", at(it))), allocated],
            "keep the buffer until MPI_Wait, or a test that succeeds, has completed the request",
        ),
        Flaw::Temporary { is_written } | Flaw::Returned { is_written, is_frame_gone: false } if is_fortran => words(
            format!("seemingly gave {name} an array temporary, which was gone while the {} was in flight", side(*is_written)),
            [Some("the buffer is on the stack but in no variable: the compiler copies a section that is not contiguous, or an expression, for the time of the call".to_owned())],
            "pass a contiguous array, or the section's first element with a derived datatype",
        ),
        Flaw::Returned { is_written, is_frame_gone: false } => words(
            format!("gave {name} a {} buffer on the stack, whose block ended while it was in flight", side(*is_written)),
            [with("noticed").map(|it| format!("the array was gone by {}{}", it.function, at(it)))],
            "complete the request inside the block that declares the array",
        ),
        Flaw::Written { byte } => words(
            format!("changed the receive buffer of {name} while it was in flight"),
            [
                with("noticed").map(|it| format!("by {}{}, its byte {byte} had changed twice, and MPI writes it once", it.function, at(it))),
                allocated,
            ],
            "the message may arrive at any moment, so which value stays is chance: fill the buffer before the call, or after the wait",
        ),
        Flaw::Returned { is_written, .. } => words(
            format!("gave {name} a {} buffer on the stack, whose function returned while it was in flight", side(*is_written)),
            [with("noticed").map(|it| format!("the frame was gone by {}{}", it.function, at(it)))],
            "complete the request before the function returns, or use a buffer that outlives it",
        ),
        Flaw::Overlap { is_written, other_is_written } => words(
            format!("gave {name} a {} buffer that overlaps that of a {} in flight", side(*is_written), side(*other_is_written)),
            [with("in flight").map(|it| format!("the other is that of {}{}, which had not been completed", it.function, at(it)))],
            "only sends may share bytes: complete the earlier request first, or give each its own buffer",
        ),
        Flaw::Aliased { are_both_received: true } => words(
            format!("gave {name} displacements at which the parts of its receive buffer overlap"),
            [],
            "no byte may be received twice: compare each displacement with the count before it",
        ),
        Flaw::Aliased { .. } => words(
            format!("gave {name} send and receive buffers that overlap"),
            [],
            if name.contains("endrecv") {
                "aliased buffers are not allowed: use MPI_Sendrecv_replace, or two buffers"
            } else {
                "aliased buffers are not allowed: use MPI_IN_PLACE, or two buffers"
            },
        ),
        Flaw::Overrun { is_written, needed, available, variable } => words(
            format!("gave {name} a {} buffer that is smaller than its count", side(*is_written)),
            [
                Some(format!(
                    "the count and datatype span {needed} bytes, but {} ends after {available}",
                    variable.as_ref().map_or("its heap block".to_owned(), |name| format!("`{name}`"))
                )),
                allocated,
            ],
            "a count is in elements of the datatype, not in bytes: check both against the buffer's own type and length",
        ),
        _ => return None,
    })
}

pub fn protocol(misuse: &Misuse, own: &Call) -> Option<Words> {
    let (name, other) = (&own.function, misuse.calls.get(1));
    let tell = |start: &str| other.map(|it| format!("{start} {}{}", it.function, at(it)));
    Some(match &misuse.flaw {
        Flaw::NeverReceived { by } => words(
            format!("sent a message that {} never received", by.phrase()),
            [],
            "every message must be received before MPI_Finalize: compare the tag, the destination and the number of receives",
        ),
        Flaw::ReliesOnBuffering => words(
            format!("would deadlock in {name} if the library did not buffer the message"),
            [],
            "larger messages, or another library, will hang here: use MPI_Sendrecv, or post the receives first with MPI_Irecv",
        ),
        Flaw::ReliesOnLooseCollective => words(
            format!("would deadlock in {name} if the library made it wait for all members"),
            [],
            "any collective may synchronise: give all ranks one order of collectives and blocking messages",
        ),
        Flaw::Argument(what) => words(format!("called {name} with an invalid argument: {what}"), [], ""),
        Flaw::Error { name: class, meaning } => words(
            format!("called {name} wrongly: it returned {class}, for {meaning}"),
            [Some("the error was returned to the program, and did not end it".to_owned())],
            "",
        ),
        Flaw::LostRequest { .. } if name.contains("probe") => words(
            format!("never received the message that {name} had taken"),
            [tell("it was still open at")],
            "receive it with MPI_Mrecv",
        ),
        Flaw::LostRequest { is_certain } => words(
            format!("never completed the request of {name}"),
            [
                tell("the request was lost, and still open at"),
                (!is_certain).then(|| {
                    "the library gave several requests one handle, so the lost one may be another of them"
                        .to_owned()
                }),
            ],
            "each request needs a wait, a test that succeeds, or MPI_Request_free: look for a handle that is overwritten",
        ),
        Flaw::ThreadLevel { level, is_concurrent: true } => words(
            format!("called MPI from two threads at once, but has only {level}"),
            [other.map(|it| format!("{name} began while another thread was in {}{}", it.function, at(it)))],
            "ask MPI_Init_thread for MPI_THREAD_MULTIPLE and check what it provides, or put the calls under one lock",
        ),
        Flaw::ThreadLevel { level, .. } => words(
            format!("called {name} from a thread other than the main one, at the thread level {level}"),
            [other.map(|it| format!("the main thread initialised MPI{}", at(it)))],
            "ask MPI_Init_thread for MPI_THREAD_SERIALIZED or MPI_THREAD_MULTIPLE, and check what it provides",
        ),
        Flaw::Restarted => words(
            format!("gave {name} a request that was still active"),
            [tell("the request is that of")],
            "only a persistent request can be started, and only once its last start has been completed",
        ),
        Flaw::NotFinalized => words(
            "ended without calling MPI_Finalize".to_owned(),
            [],
            "call it on every path to the end: other launchers take this for a failure, and messages may be lost",
        ),
        _ => return None,
    })
}
