//! Small jobs under the real `rankscope run`. Each ends with a failure that its report must show.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use rankscope_cluster::probe_file;
use rankscope_model::{Kind, Report};

use super::trial::{self, Ran, Scratch};
use super::{Answer, Grade};
use crate::commands::doctor::{PATIENT_FLAG, PATIENT_STATUS, PATIENT_WORDS};

/// It fails after `MPI_Finalize`, so that the MPI library removes its own files.
const MPI_PROGRAM: &str = r#"#include <mpi.h>
#include <stdio.h>
#include <sys/utsname.h>
int main(int argc, char **argv) {
  int rank;
  struct utsname node;
  MPI_Init(&argc, &argv);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  if (rank == 1 && uname(&node) == 0) {
    printf("rank 1 runs on %s\n", node.nodename);
    fflush(stdout);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  MPI_Finalize();
  return rank == 1 ? 3 : 0;
}
"#;

/// Open MPI 4 and 5 otherwise refuse two ranks on one core.
const OVERSUBSCRIBE: [(&str, &str); 2] =
    [("OMPI_MCA_rmaps_base_oversubscribe", "1"), ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe")];

/// A folder inside the one where `run` would put the probe, and why those before it were refused.
pub fn place() -> (Option<Scratch>, Vec<String>) {
    let mut refusals = Vec::new();
    for folder in probe_file::folders() {
        match Scratch::inside(&folder, |name| fs::remove_file(probe_file::install_in(&folder, name)?)) {
            Ok(scratch) => return (Some(scratch), refusals),
            Err(error) => refusals.push(format!("not in {}: {error}", folder.display())),
        }
    }
    (None, refusals)
}

pub fn own_path() -> PathBuf {
    env::current_exe().unwrap_or("rankscope".into())
}

fn watch(scratch: &Scratch, job: &[&OsStr]) -> Result<(Ran, Report), String> {
    let mut command = Command::new(own_path());
    command.args(["run", "--no-settings", "--output", "report.json", "--"]).args(job);
    // Under `srun rankscope doctor` the job would count as a rank of that step.
    if rankscope_cluster::is_inside_launcher() {
        command.env_clear();
    }
    command.current_dir(&scratch.path).env("RANKSCOPE_CACHE", &scratch.path).envs(OVERSUBSCRIBE);
    let ran = trial::run(&mut command).map_err(|mishap| mishap.to_string())?;
    let saved = fs::read(scratch.path.join("report.json")).unwrap_or_default();
    let report = serde_json::from_slice(&saved).map_err(|_| ran.complaint())?;
    Ok((ran, report))
}

/// How a trial job went.
enum Sight {
    /// Its failure was reported. It ran on this other node, if on any.
    Seen(Option<String>),
    /// It ran well on this other node, and was not reported.
    Beyond(String),
    Failed(String),
}

impl Sight {
    /// The program has written `words`, and then the name of its node.
    fn of(ran: &Ran, report: &Report, words: &str, rank: &str) -> Self {
        let host = ran.output.lines().find_map(|line| Some(line.split_once(words)?.1.trim().to_owned()));
        let Some(host) = host else { return Self::Failed(ran.complaint()) };
        let is_seen = report.job.status == Some(PATIENT_STATUS)
            && report.findings.iter().any(|it| it.kind == Kind::Exit && it.ranks.to_string() == rank);
        match Some(host).filter(|host| *host != rankscope_cluster::host_name()) {
            elsewhere if is_seen => Self::Seen(elsewhere),
            Some(host) => Self::Beyond(host),
            None => Self::Failed(ran.complaint()),
        }
    }
}

/// Runs ourselves behind `launch`, as a program that says whether it has the probe, and fails.
fn watch_patient(scratch: &Scratch, launch: &[&OsStr]) -> Sight {
    let own = own_path();
    let job = [launch, &[own.as_os_str(), "doctor".as_ref(), PATIENT_FLAG.as_ref()]].concat();
    watch(scratch, &job)
        .map_or_else(Sight::Failed, |(ran, report)| Sight::of(&ran, &report, PATIENT_WORDS, "0"))
}

fn on(host: Option<String>) -> String {
    host.map(|host| format!(" on {host}")).unwrap_or_default()
}

pub fn probe() -> Answer {
    const FIX: &str = "set RANKSCOPE_CACHE to a folder of yours that all nodes see, and from which libraries may \
                       be loaded";
    let (scratch, refusals) = place();
    let Some(scratch) = scratch else {
        return Grade::Broken
            .because("jobs run unwatched, because there is no place for the probe")
            .and(refusals)
            .fix(FIX)
            .ask("Please give me a folder that is not mounted noexec.");
    };
    let folder = scratch.path.parent().unwrap_or(Path::new("/")).display();
    match watch_patient(&scratch, &[]) {
        Sight::Failed(why) => Grade::Broken
            .because(format!("with the probe in {folder}, a trial job was not watched: {why}"))
            .fix(FIX)
            .ask("Please let my jobs use LD_PRELOAD, memfd_create and abstract Unix sockets."),
        _ if refusals.is_empty() => {
            Grade::Ok.because(format!("it loads from {folder}, and saw a program fail"))
        }
        _ => Grade::Limited
            .because(format!("it loads only from {folder}, which other nodes may not see"))
            .and(refusals)
            .fix(FIX),
    }
}

/// The launcher with which to try a job, and a place for that.
fn stage() -> Result<(PathBuf, Scratch), Answer> {
    if rankscope_cluster::is_inside_launcher() {
        return Err(Grade::Untried
            .because("a launcher has started this `doctor` as a rank, which is recognised")
            .fix("to try a launch, run `rankscope doctor` from the job script"));
    }
    let Some(launcher) = ["mpirun", "mpiexec"].into_iter().find_map(trial::on_path) else {
        return Err(match trial::on_path("srun") {
            Some(srun) => Grade::Untried
                .because(format!("there is only {}, which would ask for an allocation", srun.display()))
                .fix("run `srun rankscope doctor`, which also tries a compute node"),
            None => Grade::Absent
                .because("neither mpirun, mpiexec nor srun is on PATH")
                .fix("load your MPI module"),
        });
    };
    Ok((launcher, place().0.ok_or(Grade::Untried.because("there is no place for the probe"))?))
}

const LAUNCH_FIX: &str = "on a login node that forbids launches, run `rankscope doctor` in a job";
const INSIDE_FIX: &str = "use the inside form, as in `mpirun rankscope run ./app`";

pub fn launcher() -> Answer {
    let (launcher, scratch) = match stage() {
        Ok(stage) => stage,
        Err(answer) => return answer,
    };
    let said = trial::output(Command::new(&launcher).arg("--version")).unwrap_or_default();
    let version =
        said.lines().find(|line| line.contains(|it: char| it.is_ascii_digit())).unwrap_or("no version");
    let version: Vec<&str> =
        said.starts_with("HYDRA").then_some("Hydra").into_iter().chain(version.split_whitespace()).collect();
    let name = format!("{} [{}]", launcher.display(), version.join(" "));
    match watch_patient(&scratch, &[launcher.as_os_str(), "-n".as_ref(), "1".as_ref()]) {
        Sight::Seen(host) => Grade::Ok.because(format!("{name} passes the probe on to a rank{}", on(host))),
        Sight::Beyond(host) => Grade::Limited
            .because(format!("{name} started a rank on {host}, which the outer form did not see from here"))
            .fix(INSIDE_FIX),
        Sight::Failed(why) => Grade::Broken
            .because(format!("{name} did not start a watched rank: {why}"))
            .fix(LAUNCH_FIX)
            .fix(&format!("if the launcher works by itself, {INSIDE_FIX}")),
    }
}

pub fn mpi() -> Answer {
    let (launcher, scratch) = match stage() {
        Ok(stage) => stage,
        Err(answer) => {
            return Answer { grade: answer.grade, lines: vec!["it needs a launcher to try".to_owned()] };
        }
    };
    let Some(compiler) = trial::on_path("mpicc") else {
        return Grade::Untried.because("mpicc is not on PATH").fix("load the MPI module that you build with");
    };
    let mut build = Command::new(&compiler);
    build.args(["-g", "-o", "trial", "trial.c"]).current_dir(&scratch.path).env("TMPDIR", &scratch.path);
    let written = fs::write(scratch.path.join("trial.c"), MPI_PROGRAM).map_err(|error| error.to_string());
    if let Err(why) = written.and_then(|()| trial::output(&mut build)) {
        return Grade::Untried
            .because(format!("{} did not build a program: {why}", compiler.display()))
            .fix("load the compiler's module too");
    }
    let pair = format!("two ranks from {}", compiler.display());
    let failed = |why: String| Grade::Broken.because(format!("{pair} did not run: {why}")).fix(LAUNCH_FIX);
    let job = [launcher.as_os_str(), "-n".as_ref(), "2".as_ref(), "./trial".as_ref()];
    let (ran, report) = match watch(&scratch, &job) {
        Ok(outcome) => outcome,
        Err(why) => return failed(why),
    };
    match (Sight::of(&ran, &report, "rank 1 runs on", "1"), report.findings.first()) {
        (Sight::Seen(host), _) => {
            Grade::Ok.because(format!("of {pair}, the one that failed{} was named", on(host)))
        }
        (Sight::Beyond(host), _) => Grade::Limited
            .because(format!("{pair} ran, but the outer form did not see one fail on {host}"))
            .fix(INSIDE_FIX),
        // Ranks that each take themselves for rank 0 end well.
        (_, Some(it)) if it.kind == Kind::LaunchFailure && report.job.status == Some(0) => Grade::Broken
            .because(it.summary.clone())
            .and(it.evidence.iter().cloned())
            .and(it.advice.iter().map(|advice| format!("fix: {advice}"))),
        (Sight::Failed(why), _) => failed(why),
    }
}
