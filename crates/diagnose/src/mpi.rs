//! `MPI_Abort`, and the errors that MPI treats as fatal.

use rankscope_model::end::{End, Ending, MpiLibrary, MpiPhase};
use rankscope_model::units::Bytes;
use rankscope_model::waits::Call;
use rankscope_model::{Finding, Kind, Observation, frame};

use crate::finding::{after, at_end, relate};

/// The standard's error classes: their numbers in Open MPI and in MPICH, their name and their meaning.
const CLASSES: [(i32, i32, &str, &str); 31] = [
    (20, 20, "ACCESS", "the file may not be accessed in this way"),
    (21, 21, "AMODE", "invalid access mode"),
    (41, 36, "NO_SPACE", "no space left"),
    (44, 39, "QUOTA", "quota exceeded"),
    (45, 40, "READ_ONLY", "the file is read-only"),
    (1, 1, "BUFFER", "invalid buffer"),
    (2, 2, "COUNT", "invalid count"),
    (3, 3, "TYPE", "invalid or uncommitted datatype"),
    (4, 4, "TAG", "invalid tag"),
    (5, 5, "COMM", "invalid communicator"),
    (6, 6, "RANK", "invalid rank"),
    (7, 19, "REQUEST", "invalid request"),
    (8, 7, "ROOT", "invalid root"),
    (9, 8, "GROUP", "invalid group"),
    (10, 9, "OP", "invalid operation"),
    (11, 10, "TOPOLOGY", "invalid topology"),
    (12, 11, "DIMS", "invalid dimensions"),
    (13, 12, "ARG", "invalid argument"),
    (15, 14, "TRUNCATE", "message truncated"),
    (16, 15, "OTHER", "an error of no listed class"),
    (17, 16, "INTERN", "internal error of the library"),
    (18, 17, "IN_STATUS", "one of the requests failed"),
    (26, 52, "DISP", "invalid displacement"),
    (34, 28, "INFO", "invalid info object"),
    (35, 32, "IO", "input or output error"),
    (39, 34, "NO_MEM", "out of memory"),
    (42, 37, "NO_SUCH_FILE", "no such file"),
    (47, 50, "RMA_SYNC", "wrong synchronisation of a window"),
    (49, 51, "SIZE", "invalid size"),
    (53, 45, "WIN", "invalid window"),
    (68, 55, "RMA_RANGE", "access outside the window"),
];

fn class_of(code: i32, library: MpiLibrary) -> Option<&'static (i32, i32, &'static str, &'static str)> {
    // MPICH keeps the class in the low seven bits of a code.
    CLASSES.iter().find(|(open_mpi, mpich, ..)| match library {
        MpiLibrary::OpenMpi => *open_mpi == code,
        MpiLibrary::Mpich => *mpich == code & 0x7f,
        MpiLibrary::Unknown => false,
    })
}

/// "invalid rank (MPI_ERR_RANK)"
pub fn error_name(code: i32, library: MpiLibrary) -> String {
    class_of(code, library)
        .map_or(format!("code {code}"), |(.., name, meaning)| format!("{meaning} (MPI_ERR_{name})"))
}

fn is_in(end: &End, function: &str) -> bool {
    end.frames.iter().any(|frame| frame.function() == function)
}

pub fn is_library_error(end: &End) -> bool {
    matches!(end.ending, Ending::MpiAbort { .. }) && !is_in(end, "MPI_Abort")
}

/// MPICH without a launcher, or outside `MPI_Init` and `MPI_Finalize`, just says so and exits.
pub fn has_fatal_message(end: &End) -> bool {
    frame::mpi_call(&end.frames).is_some() && end.mpi != MpiPhase::Starting
}

/// MPICH aborts a communicator by telling its other members to exit with the same code. They do so
/// without a word, in whatever call they are.
pub fn has_followed(end: &End, aborter: &End) -> bool {
    let has_aborted = |it: &End| is_in(it, "MPI_Abort") || it.last_words.contains("Fatal error in ");
    let (Ending::Exit { status }, Ending::Exit { status: code } | Ending::MpiAbort { code, .. }) =
        (&end.ending, &aborter.ending)
    else {
        return false;
    };
    *status as u8 == *code as u8 && has_fatal_message(end) && !has_aborted(end) && has_aborted(aborter)
}

pub fn explain(end: &End, code: i32, library: MpiLibrary, seen: &Observation) -> Finding {
    if is_in(end, "MPI_Abort") {
        return at_end(Kind::MpiAbort, end, seen, &format!("called MPI_Abort with code {code}"));
    }
    let call = frame::mpi_call(&end.frames).map_or("an MPI call", |index| end.frames[index].function());
    let speaks_as_mpich = library == MpiLibrary::Unknown && end.last_words.contains("Fatal error in ");
    let library = if speaks_as_mpich { MpiLibrary::Mpich } else { library };
    // The probe cannot see `MPI_Init` in an MPI that is linked in statically.
    let is_shared =
        end.frames.iter().any(|it| it.is_mpi_call() && it.location.module.as_ref() != Some(&end.program));
    let is_from_handler = end.frames.iter().any(|it| it.function().contains("errors_are_fatal"));
    let class = class_of(code, library).filter(|_| library != MpiLibrary::OpenMpi || is_from_handler);
    // A call before `MPI_Init` or after `MPI_Finalize` ends with 1, or with Open MPI 5's `MPI_ERR_UNKNOWN`.
    // A session may be used at those times, and its errors have codes of their own.
    let is_refused = code == 1 || (code == 14 && is_from_handler);
    let what = match (class, end.mpi) {
        (_, MpiPhase::Finalized) if is_refused => ": it was called after MPI_Finalize".to_owned(),
        (Some(_), _) => format!(": {}", error_name(code, library)),
        (None, MpiPhase::Unused) if is_refused && is_shared && !call.starts_with("MPI_Init") => {
            ": it seems to be called before MPI_Init".to_owned()
        }
        _ => String::new(),
    };
    let kind = if end.mpi == MpiPhase::Starting { Kind::LaunchFailure } else { Kind::MpiError };
    let mut finding = at_end(kind, end, seen, &format!("met a fatal error in {call}{what}"));
    let details = end
        .last_words
        .rsplit_once("error stack:")
        .and_then(|(_, stack)| stack.lines().rfind(|line| line.contains(": ")));
    let details = details
        .and_then(|line| Some(line.split_once(": ")?.1.trim()))
        .or_else(|| after(&end.last_words, "Fatal error in "));
    finding.evidence.extend(details.map(|text| format!("the library says: {text}")));
    if class.is_some_and(|class| class.2 == "TRUNCATE") {
        finding.advice.push(
            "the sender sent more than this buffer holds: compare the count and type on both sides"
                .to_owned(),
        );
    }
    finding
}

/// What a negative 32-bit number was before it wrapped, unless it is so near 0 that it is rather a slip.
fn unwrapped(number: i64) -> Option<i64> {
    (i64::from(i32::MIN)..-1 << 16).contains(&number).then_some(number + (1 << 32))
}

fn add_wrapping(finding: &mut Finding, what: &str, number: i64, advice: &str) {
    if let Some(meant) = unwrapped(number) {
        finding
            .evidence
            .push(format!("{what} is {number}, which is what {meant} becomes when it overflows 32 bits"));
        finding.advice.push(advice.to_owned());
    }
}

fn size(call: &Call) -> String {
    let bytes = call.bytes.map(|bytes| format!(" ({})", Bytes(bytes))).unwrap_or_default();
    format!("{}{bytes}", call.amount().unwrap_or_default())
}

/// What the record says of the call in which a rank has failed, and of an error before.
pub fn add_mishap(finding: &mut Finding, end: &End, seen: &Observation) {
    const LARGE: &str = "an `int` holds less than 2^31: move the data in pieces, as a larger datatype, or with MPI 4's `_c` functions";
    let Some((rank, mishap)) = seen.mishaps.iter().find(|(rank, _)| end.ranks.contains(**rank)) else {
        return;
    };
    let whose = if end.ranks.len() > 1 { format!("on rank {rank}, ") } else { String::new() };
    if let Some(call) = mishap.call.as_ref().filter(|_| !is_in(end, "MPI_Abort") && !end.ending.is_sudden()) {
        finding
            .evidence
            .extend((call.to_string() != call.function).then(|| format!("{whose}the call was {call}")));
        add_wrapping(finding, "its count", call.count.unwrap_or(0), LARGE);
        add_wrapping(
            finding,
            "one of its counts or displacements",
            mishap.negative_entry.unwrap_or(0),
            LARGE,
        );
        add_wrapping(
            finding,
            "its offset",
            call.offset.unwrap_or(0),
            "compute the offset in MPI_Offset or MPI_Aint from the first factor on",
        );
        if let Some(bytes) = call.bytes.filter(|&bytes| bytes >= 1 << 31) {
            finding
                .evidence
                .push(format!("that is {}, past 2^31 bytes, where some libraries overflow", Bytes(bytes)));
        }
    }
    for overflow in &mishap.overflows {
        let (send, receive) = (&overflow.send, &overflow.receive);
        finding.evidence.push(format!(
            "rank {} sent {} with {}{}, but {}{} has room for only {}",
            overflow.sender,
            size(send),
            send.function,
            send.at(),
            receive.function,
            receive.at(),
            size(receive)
        ));
        relate(finding, "sent", send.location.clone());
        if receive.location.as_ref().map(|it| it.line) != finding.location.as_ref().map(|it| it.line) {
            relate(finding, "receive", receive.location.clone());
        }
    }
    if let Some((held, count, maker)) = &mishap.hoard {
        finding.evidence.push(format!(
            "{whose}{held} communicators, windows and files have not been freed; {} of them were made by {}{}",
            if count * 2 >= *held { count.to_string() } else { format!("at least {count}") }, maker.function, maker.at()
        ));
        finding.advice.push(
            "a library has only so many: free each when it has served, or make it once and keep it"
                .to_owned(),
        );
        relate(finding, "leaked", maker.location.clone());
    }
    if let Some(call) = &mishap.earlier_error {
        let error = error_name(call.error.unwrap_or(0), mishap.library);
        finding.evidence.push(format!("{whose}before this, {call}{} returned an error: {error}", call.at()));
        add_wrapping(finding, "its count", call.count.unwrap_or(0), LARGE);
        add_wrapping(
            finding,
            "its offset",
            call.offset.unwrap_or(0),
            "compute the offset in MPI_Offset or MPI_Aint from the first factor on",
        );
        relate(finding, "returned an error", call.location.clone());
    }
}

#[cfg(test)]
mod tests {
    use rankscope_model::{Frame, Location, Owner, Rank};

    use super::*;

    fn exit_in(function: &str, rank: u32, status: i32, last_words: &str) -> End {
        let location = Location { function: Some(function.to_owned()), ..Default::default() };
        End {
            ranks: Rank(rank).into(),
            ending: Ending::Exit { status },
            frames: vec![Frame { location, owner: Owner::Runtime, ..Default::default() }],
            mpi: MpiPhase::Running,
            last_words: last_words.to_owned(),
            ..Default::default()
        }
    }

    fn summaries(ends: Vec<End>) -> Vec<String> {
        let seen = Observation { size: 3, ends, ..Default::default() };
        crate::diagnose(&seen).into_iter().map(|it| it.summary).collect()
    }

    #[test]
    fn ranks_that_an_abort_takes_along_are_not_blamed() {
        let aborter = exit_in("MPI_Send", 1, 6, "Fatal error in internal_Send: Invalid rank");
        assert_eq!(
            summaries(vec![exit_in("MPI_Barrier", 0, 6, ""), aborter, exit_in("MPI_Recv", 2, 9, "")]),
            [
                "rank 1 of 3 met a fatal error in MPI_Send: invalid rank (MPI_ERR_RANK)",
                "rank 2 of 3 met a fatal error in MPI_Recv"
            ]
        );
    }

    #[test]
    fn an_error_in_a_session_is_neither_early_nor_late() {
        for mpi in [MpiPhase::Unused, MpiPhase::Finalized] {
            let end = End { mpi, ..exit_in("MPI_Send", 1, 6, "") };
            assert_eq!(summaries(vec![end]), ["rank 1 of 3 met a fatal error in MPI_Send"]);
        }
    }
}
