//! Runs one task on each node of a job, beside whatever the job is running.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use super::answers::Answers;
use super::{ANSWER_FLAG, Error, queue};
use crate::merge::Part;

/// The step takes nothing from the job, needs no folder, and goes on when one of its tasks fails.
const OPTIONS: [&str; 12] = [
    "--job-name=rankscope",
    "--ntasks-per-node=1",
    "--cpus-per-task=1",
    "--mem=0",
    "--gres=none",
    "--cpu-bind=none",
    "--mpi=none",
    "--chdir=/",
    "--export=ALL",
    "--kill-on-bad-exit=0",
    "--wait=0",
    "--no-kill",
];
/// How long `srun` may take to leave.
const FAREWELL: Duration = Duration::from_secs(2);
const LONGEST_LINE: u64 = 4096;

/// One task on each node of a running job.
pub struct Step(pub(super) queue::Running);

impl Step {
    pub fn beside(id: &queue::JobId) -> Result<Self, Error> {
        queue::running(id).map(Self)
    }

    pub fn command(&self, program: &Path) -> std::process::Command {
        let (Self(job), mut command) = (self, queue::command("srun"));
        // As a variable, because Slurm before 20.11 refuses the option, and lets steps overlap anyway.
        command.env("SLURM_OVERLAP", "1");
        // A token serves only to talk to the controller, and `srun` does not work with one.
        command.env_remove("SLURM_JWT");
        for (index, nodes) in job.components.iter().enumerate() {
            command.args((index > 0).then_some(":")).args(OPTIONS).arg(format!("--jobid={}", job.number));
            command.args(["nodes", "ntasks"].map(|option| format!("--{option}={}", nodes.len())));
        }
        command.arg(program);
        command
    }
}

pub struct Heard {
    pub parts: HashMap<String, Vec<Part>>,
    /// The first error of `srun` or a task.
    pub complaint: Option<String>,
    pub is_late: bool,
}

enum Line {
    Output(Vec<u8>),
    Error(Vec<u8>),
}

fn forward(stream: Option<impl Read + Send + 'static>, kind: fn(Vec<u8>) -> Line, to: Sender<Line>) {
    let Some(mut stream) = stream.map(BufReader::new) else { return };
    std::thread::spawn(move || {
        let mut line = Vec::new();
        while (&mut stream).take(LONGEST_LINE).read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            line.pop_if(|last| *last == b'\n');
            // What comes after we have stopped listening is still read, so that `srun` can end.
            let _ = to.send(kind(std::mem::take(&mut line)));
        }
    });
}

fn has_left(srun: &mut Child) -> bool {
    let deadline = Instant::now() + FAREWELL;
    while matches!(srun.try_wait(), Ok(None)) {
        if Instant::now() > deadline {
            return false;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
    true
}

/// `srun` answers SIGTERM by cancelling its step. The allocation is not its own, so it leaves that alone.
fn end(mut srun: Child, is_done: bool) {
    if is_done && has_left(&mut srun) {
        return;
    }
    // SAFETY: no pointers. The pid is that of our child, which has not been reaped.
    unsafe { libc::kill(srun.id() as i32, libc::SIGTERM) };
    if !has_left(&mut srun) {
        let _ = srun.kill().and_then(|()| srun.wait());
    }
}

pub fn run(
    step: &Step,
    nodes: &[String],
    program: &Path,
    arguments: &[OsString],
    timeout: Duration,
) -> Result<Heard, Error> {
    let count = nodes.len();
    let mut command = step.command(program);
    command.args(arguments).arg(format!("--{ANSWER_FLAG}"));
    // SAFETY: the call is safe between `fork` and `exec`. It has the step cancelled if we are killed.
    unsafe {
        command.pre_exec(|| {
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGTERM);
            Ok(())
        })
    };
    let started = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut srun = started.map_err(|error| queue::not_started("srun", error))?;
    let (sender, lines) = mpsc::channel();
    forward(srun.stdout.take(), Line::Output, sender.clone());
    forward(srun.stderr.take(), Line::Error, sender);
    let (mut answers, mut complaint, mut is_late) = (Answers::expected_from(nodes), None, false);
    let deadline = Instant::now() + timeout;
    while answers.finished.len() < count && !is_late {
        match lines.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
            Ok(Line::Output(line)) => _ = answers.add(&line),
            Ok(Line::Error(line)) => {
                let line = String::from_utf8_lossy(&line).into_owned();
                complaint =
                    complaint.or(Some(line).filter(|it| it.contains("error") || it.starts_with("rankscope")));
            }
            Err(RecvTimeoutError::Timeout) => {}
            Err(RecvTimeoutError::Disconnected) => break,
        }
        is_late = Instant::now() >= deadline;
    }
    end(srun, !is_late);
    Ok(Heard { parts: answers.finished, complaint, is_late })
}
