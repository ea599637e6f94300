//! `MPI_Abort`, and the errors that MPI treats as fatal.

use rankscope_model::end::{End, Ending, MpiLibrary, MpiPhase};
use rankscope_model::{Finding, Kind, Observation, frame};

use crate::finding::{after, at_end};

/// The standard's error classes: their numbers in Open MPI and in MPICH, their name and their meaning.
const CLASSES: [(i32, i32, &str, &str); 26] = [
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
    // MPICH keeps the class in the low seven bits of a code.
    let class = CLASSES.iter().find(|(open_mpi, mpich, ..)| match library {
        MpiLibrary::OpenMpi => {
            *open_mpi == code && end.frames.iter().any(|it| it.function().contains("errors_are_fatal"))
        }
        MpiLibrary::Mpich => *mpich == code & 0x7f,
        MpiLibrary::Unknown => false,
    });
    let what = match (class, end.mpi) {
        (_, MpiPhase::Finalized) => ": it was called after MPI_Finalize".to_owned(),
        (Some((.., name, meaning)), _) => format!(": {meaning} (MPI_ERR_{name})"),
        (None, MpiPhase::Unused) if is_shared && !call.starts_with("MPI_Init") => {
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
