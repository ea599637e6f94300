//! Builds real programs in a folder of their own, and runs the real binary on them.

mod cluster;

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use rankscope_model::{Finding, Kind, Report};

/// Only a bound for a test that has gone wrong. No test relies on how long something takes.
const DEADLINE: Duration = Duration::from_secs(120);

/// The suffixes of Debian's `mpicc` and `mpirun`.
pub const MPIS: [&str; 2] = ["openmpi", "mpich"];

/// Lets many ranks share a few cores, on loopback only.
const LOCAL_MPI: [(&str, &str); 10] = [
    ("OMPI_ALLOW_RUN_AS_ROOT", "1"),
    ("OMPI_ALLOW_RUN_AS_ROOT_CONFIRM", "1"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("OMPI_MCA_hwloc_base_binding_policy", "none"),
    ("OMPI_MCA_mpi_yield_when_idle", "1"),
    ("OMPI_MCA_pml", "ob1"),
    ("OMPI_MCA_btl", "self,vader"),
    ("OMPI_MCA_oob_tcp_if_include", "lo"),
    ("HYDRA_IFACE", "lo"),
    ("UCX_TLS", "self,sm"),
];

pub fn wait_until<T>(what: &str, mut ready: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = ready() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(5));
    }
}

/// Only for a process that the test has started, and that is waiting for it.
pub fn signal(pid: i32, signal: i32) {
    // SAFETY: no pointers.
    assert_eq!(unsafe { libc::kill(pid, signal) }, 0);
}

/// The kind, the ranks, the markers of the location and of related places, and words that it says.
pub type Expected = (Kind, &'static str, &'static [&'static str], &'static str);

pub struct Sandbox {
    folder: tempfile::TempDir,
}

impl Sandbox {
    /// With copies of files from `tests/programs`, under their own names.
    pub fn with(programs: &[&str]) -> Self {
        let sandbox = Self { folder: tempfile::tempdir().unwrap() };
        for program in programs {
            let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(program);
            fs::copy(&source, sandbox.folder.path().join(source.file_name().unwrap())).unwrap();
        }
        sandbox
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// The number of the line of `file` that ends with `marker`.
    pub fn line_of(&self, file: &str, marker: &str) -> u32 {
        let index = self.read(file).lines().position(|line| line.trim_end().ends_with(marker));
        index.unwrap_or_else(|| panic!("{file} has no {marker}")) as u32 + 1
    }

    /// Starts a shell command, in which `rankscope` is the binary under test.
    pub fn start(&self, command: &str) -> Job<'_> {
        let _ = fs::remove_file(self.path("report.json"));
        let binaries = Path::new(env!("CARGO_BIN_EXE_rankscope")).parent().unwrap();
        let child = Command::new("sh")
            .args(["-c", &format!("ulimit -S -c 0; ulimit -S -s 8192; {command}")])
            .current_dir(self.folder.path())
            .envs(LOCAL_MPI)
            .env("PATH", format!("{}:{}", binaries.display(), std::env::var("PATH").unwrap()))
            // Launchers that start together would race for one folder of session files.
            .env("TMPDIR", self.folder.path())
            .env("RANKSCOPE_CACHE", concat!(env!("CARGO_TARGET_TMPDIR"), "/probe"))
            .stdin(Stdio::null())
            .stdout(File::create(self.path("stdout")).unwrap())
            .stderr(File::create(self.path("stderr")).unwrap())
            .process_group(0)
            .spawn()
            .unwrap();
        Job { sandbox: self, child, command: command.to_owned() }
    }

    pub fn run(&self, command: &str) -> Run {
        self.start(command).finish()
    }

    /// Runs a command that must succeed, such as a compiler, and gives its output.
    pub fn sh(&self, command: &str) -> String {
        let run = self.run(command);
        assert_eq!(run.status, 0, "{run}");
        run.stdout
    }

    /// `rankscope run` with a report, and then `rest`.
    pub fn rankscope(&self, rest: &str) -> Run {
        self.run(&format!("exec rankscope run --output report.json {rest}"))
    }

    /// The run has these findings in `source`, and no others.
    #[track_caller]
    pub fn expect(&self, source: &str, run: &Run, expected: &[Expected]) {
        let findings = &run.report().findings;
        for (kind, ranks, markers, words) in expected {
            let lines: Vec<_> = markers.iter().map(|it| Some(self.line_of(source, it))).collect();
            let is_there = |it: &&Finding| it.location.as_ref().is_some_and(|it| it.line == lines[0]);
            let finding =
                findings.iter().find(is_there).unwrap_or_else(|| panic!("none at {markers:?}: {run}"));
            assert_eq!((finding.kind, finding.ranks.to_string().as_str()), (*kind, *ranks), "{run}");
            for line in &lines[1..] {
                assert!(
                    finding.related.iter().any(|it| it.location.line == *line),
                    "no {line:?}: {finding:#?}"
                );
            }
            let mut texts = [&finding.summary].into_iter().chain(&finding.evidence);
            assert!(texts.any(|text| text.contains(words)), "it does not say {words:?}: {finding:#?}");
        }
        assert_eq!(findings.len(), expected.len(), "{run}");
    }

    /// The pid of the agent that runs in this folder.
    pub fn agent(&self) -> i32 {
        let folder = self.folder.path().canonicalize().unwrap();
        let is_ours = |entry: &fs::DirEntry| {
            fs::read_link(entry.path().join("cwd")).is_ok_and(|cwd| cwd == folder)
                && fs::read_to_string(entry.path().join("comm"))
                    .is_ok_and(|name| name.trim() == "rankscope-agent")
        };
        let pids = || {
            fs::read_dir("/proc")
                .unwrap()
                .flatten()
                .filter(is_ours)
                .map(|it| it.file_name().to_str()?.parse().ok())
        };
        // The agent of an earlier job may still be leaving.
        wait_until("the agent", || <[_; 1]>::try_from(pids().collect::<Vec<_>>()).ok()?[0])
    }

    pub fn report(&self) -> Option<Report> {
        serde_json::from_str(&self.read("report.json")).ok()
    }

    /// In the inside form the agent may outlive the launcher by a moment.
    pub fn final_report(&self) -> Report {
        wait_until(&format!("the final report after\n{}", self.read("stderr")), || {
            self.report().filter(|report| report.job.finished)
        })
    }
}

pub struct Job<'a> {
    sandbox: &'a Sandbox,
    child: Child,
    command: String,
}

impl Job<'_> {
    pub fn pid(&self) -> i32 {
        self.child.id() as i32
    }

    pub fn finish(mut self) -> Run {
        let raw = wait_until(&self.command, || self.child.try_wait().unwrap());
        Run {
            command: self.command.clone(),
            status: raw.code().unwrap_or_else(|| 128 + raw.signal().unwrap()),
            raw,
            stdout: self.sandbox.read("stdout"),
            stderr: self.sandbox.read("stderr"),
            report: self.sandbox.report(),
        }
    }
}

impl Drop for Job<'_> {
    fn drop(&mut self) {
        if self.child.try_wait().is_ok_and(|status| status.is_none()) {
            // SAFETY: no pointers. The group is that of our child, which has not been reaped.
            unsafe { libc::kill(-self.pid(), libc::SIGKILL) };
            let _ = self.child.wait();
        }
    }
}

pub struct Run {
    command: String,
    /// As a shell gives it.
    pub status: i32,
    pub raw: ExitStatus,
    pub stdout: String,
    pub stderr: String,
    /// What `report.json` held at the end.
    pub report: Option<Report>,
}

impl std::fmt::Display for Run {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "`{}` ended with {}\n{}{}", self.command, self.status, self.stdout, self.stderr)
    }
}

impl Run {
    pub fn report(&self) -> &Report {
        self.report.as_ref().unwrap_or_else(|| panic!("no report: {self}"))
    }

    #[track_caller]
    pub fn cause(&self) -> &Finding {
        self.report().findings.first().unwrap_or_else(|| panic!("no finding: {self}"))
    }

    /// There is one finding, of this kind and on these ranks, and the status shows a failure.
    #[track_caller]
    pub fn blames(&self, kind: Kind, ranks: &str) -> &Self {
        let found: Vec<_> = self.report().findings.iter().map(|it| (it.kind, it.ranks.to_string())).collect();
        assert_eq!(found, [(kind, ranks.to_owned())], "{self}");
        assert_ne!(self.status, 0, "{self}");
        self
    }

    #[track_caller]
    pub fn at(&self, line: u32) -> &Self {
        assert_eq!(self.cause().location.as_ref().and_then(|location| location.line), Some(line), "{self}");
        self
    }

    /// The words are in the summary, the evidence or the advice.
    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        let cause = self.cause();
        let mut texts = [&cause.summary].into_iter().chain(&cause.evidence).chain(&cause.advice);
        assert!(texts.any(|text| text.contains(words)), "it does not say {words:?}: {self}");
        self
    }

    /// The ranks whose main thread is in `function`.
    pub fn ranks_in(&self, function: &str) -> String {
        let is_in =
            |stack: &&rankscope_model::stacks::Stack| stack.frames.iter().any(|it| it.function() == function);
        let stacks = self.report().stacks.iter().filter(|stack| !stack.worker).filter(is_in);
        stacks.map(|stack| &stack.ranks).collect::<rankscope_model::RankSet>().to_string()
    }

    #[track_caller]
    pub fn is_clean(&self) -> &Self {
        assert_eq!((self.status, self.report().findings.len()), (0, 0), "{self}");
        assert!(!self.stderr.contains("rankscope"), "{self}");
        self
    }
}
