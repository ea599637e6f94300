//! Ranks that leave by `exit`, `STOP` or a return from `main`, and the errors of Fortran runtimes.

use rankscope_model::end::{End, MpiLibrary, MpiPhase};
use rankscope_model::units::file_name;
use rankscope_model::{Finding, Kind, Observation};

use crate::finding::{after, at_end};

/// How gfortran, LLVM flang and Intel's compilers begin their messages.
const RUNTIME_ERRORS: [&str; 5] = [
    "Fortran runtime error:",
    "Error allocating",
    "Operating system error:",
    "fatal Fortran runtime error",
    "forrtl: ",
];

fn calls(end: &End, stem: &str) -> bool {
    end.frames
        .iter()
        .take_while(|frame| frame.owner != rankscope_model::Owner::User)
        .any(|it| it.function().contains(stem))
}

pub fn runtime_error(end: &End, seen: &Observation) -> Option<Finding> {
    let (marker, rest) =
        RUNTIME_ERRORS.iter().find_map(|marker| Some((marker, after(&end.last_words, marker)?)))?;
    let message = if marker.starts_with("Error") { format!("{marker} {rest}") } else { rest.to_owned() };
    let mut finding =
        at_end(Kind::RuntimeError, end, seen, &format!("ended with a Fortran runtime error: {message}"));
    if finding.location.as_ref().is_none_or(|location| location.line.is_none()) {
        finding.evidence.extend(
            after(&end.last_words, "At line ").map(|place| format!("the runtime places it at line {place}")),
        );
    }
    Some(finding)
}

fn usual_meaning(status: i32) -> Option<&'static str> {
    match status {
        126 => Some("shells give status 126 for a command that cannot be executed"),
        127 => Some(
            "shells give status 127 for a command that is not found, and the loader for a missing symbol",
        ),
        _ => None,
    }
}

pub fn explain(end: &End, status: i32, seen: &Observation) -> Finding {
    if calls(end, "errors_are_fatal") || crate::mpi::has_fatal_message(end) {
        return crate::mpi::explain(end, status, MpiLibrary::Unknown, seen);
    }
    if let Some(finding) = runtime_error(end, seen).filter(|_| status != 0) {
        return finding;
    }
    let has_returned = !end.frames.is_empty()
        && rankscope_model::frame::user_frame(&end.frames).is_none()
        && calls(end, "__libc_start");
    let stop_text = |marker| {
        after(&end.last_words, marker).filter(|text| !text.is_empty()).map(|text| format!(" {text}"))
    };
    let how = match () {
        () if calls(end, "_gfortran_error_stop") => {
            format!("ran ERROR STOP{}", stop_text("ERROR STOP").unwrap_or_default())
        }
        () if calls(end, "_gfortran_stop") || calls(end, "StopStatement") => {
            format!("ran STOP{} (exit status {status})", stop_text("STOP").unwrap_or_default())
        }
        () if calls(end, "_gfortran_") && status != 0 && !calls(end, "_gfortran_exit") => {
            return at_end(
                Kind::RuntimeError,
                end,
                seen,
                &format!("was ended by the Fortran runtime, with status {status}"),
            );
        }
        () if has_returned => format!("returned {status} from main"),
        () => format!("exited with status {status}"),
    };
    let is_starting = |frame: &rankscope_model::Frame| frame.function().starts_with("MPI_Init");
    let others_are_starting = seen.stacks.to_vec().iter().any(|stack| stack.frames.iter().any(is_starting));
    let when = match end.mpi {
        MpiPhase::Running => " without calling MPI_Finalize",
        MpiPhase::Starting => " inside MPI_Init",
        MpiPhase::Finalized => " after MPI_Finalize",
        MpiPhase::Unused if status == 0 && others_are_starting => {
            " without calling MPI_Init, in which the others wait for it"
        }
        MpiPhase::Unused if status == 0 => " before the others, which were then ended",
        MpiPhase::Unused => "",
    };
    let kind = if end.mpi == MpiPhase::Starting { Kind::LaunchFailure } else { Kind::Exit };
    let mut finding = at_end(kind, end, seen, &format!("{how}{when}"));
    if finding.location.is_none() {
        finding.evidence.push(format!("the program is {}", file_name(&end.program)));
        finding.evidence.extend(usual_meaning(status).map(str::to_owned));
        finding.frames.clear();
    }
    if end.mpi == MpiPhase::Running && end.ranks.len() < seen.size.into() {
        finding.advice.push(
            "to end all ranks on an error, call MPI_Abort; otherwise every rank must call MPI_Finalize"
                .to_owned(),
        );
    }
    finding
}
