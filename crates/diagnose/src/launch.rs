//! Jobs that never properly start.

use rankscope_model::end::{End, MpiLibrary, StartFailure};
use rankscope_model::observation::{Launcher, Mismatch};
use rankscope_model::units::file_name;
use rankscope_model::{Finding, Kind, Observation, RankSet};

use crate::finding::subject;

pub fn explain(end: &End, failure: &StartFailure, seen: &Observation) -> Finding {
    let program = &end.program;
    let mut evidence = Vec::new();
    let (why, advice) = match failure {
        StartFailure::NoProgram if program.ends_with('\r') => (
            format!("the script that starts {} has Windows line endings", program.trim_end()),
            "convert it, as with `dos2unix`",
        ),
        StartFailure::ByteOrderMark => {
            (format!("{program} has a byte order mark before its `#!`"), "remove that, as with `dos2unix`")
        }
        StartFailure::NoProgram if program.contains('/') => {
            (format!("{program} does not exist"), "check the path, and that every node sees it")
        }
        StartFailure::NoProgram => (
            format!("there is no {program} in PATH"),
            "load its module, or write ./ before a program in this folder",
        ),
        StartFailure::NotExecutable => (
            format!("{program} may not be executed"),
            "run `chmod +x` on it, and check that its file system is not noexec",
        ),
        StartFailure::NoInterpreter(name) if name.ends_with('\r') => {
            (format!("{program} has Windows line endings"), "convert it, as with `dos2unix`")
        }
        StartFailure::NoInterpreter(name) => (
            format!("{program} needs the interpreter {name}, which does not exist"),
            "correct its first line, or build it on this system",
        ),
        StartFailure::Loader(complaint) => {
            let missing: Vec<&str> =
                complaint.lines().filter_map(|line| line.strip_suffix(" => not found")).collect();
            if missing.is_empty() {
                evidence.extend(complaint.lines().map(|line| format!("the loader says: {line}")));
                (
                    format!("{program} does not fit the libraries that are installed"),
                    "load the modules that it was built with",
                )
            } else {
                let advice = "load the modules that it was built with, add the folder to LD_LIBRARY_PATH, or link with -Wl,-rpath";
                (format!("the loader cannot find {}, which {program} needs", missing.join(", ")), advice)
            }
        }
        StartFailure::Other(why) => {
            (format!("{}: {why}", file_name(program)), "its own messages, above, may say more")
        }
    };
    let is_whole_job = end.ranks.len() >= seen.size.into();
    let who = if is_whole_job { "the job".to_owned() } else { subject(&end.ranks, seen) };
    Finding {
        kind: Kind::LaunchFailure,
        ranks: end.ranks.clone(),
        summary: format!("{who} could not start: {why}"),
        evidence,
        advice: vec![advice.to_owned()],
        ..Finding::default()
    }
}

pub fn explain_mismatch(mismatch: &Mismatch, ranks: &RankSet) -> Finding {
    let launcher = match mismatch.launcher {
        Launcher::OpenMpi => "Open MPI's",
        Launcher::Pmi => "one that speaks PMI, such as MPICH's or Intel MPI's",
    };
    let library = match mismatch.library {
        MpiLibrary::OpenMpi => "Open MPI",
        MpiLibrary::Mpich => "MPICH or a relative of it",
        MpiLibrary::Unknown => "another MPI",
    };
    let path = mismatch.library_path.as_ref().map(|path| format!(" ({path})")).unwrap_or_default();
    Finding {
        kind: Kind::LaunchFailure,
        ranks: ranks.clone(),
        summary: "the launcher and the MPI library do not match: every process is rank 0 of 1".to_owned(),
        evidence: vec![format!("the launcher is {launcher}"), format!("the program uses {library}{path}")],
        advice: vec![
            "start it with the mpirun that belongs to the mpicc which built it, or build it again".to_owned(),
        ],
        ..Finding::default()
    }
}
