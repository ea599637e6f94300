//! What to debug, for all views: a launch line, a running job, a batch job that calls, or cores.

use std::error::Error;
use std::ffi::OsString;
use std::fs::File;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::time::Duration;

use rankscope_attach::slurm;
use rankscope_cluster::Options;
use rankscope_cluster::debugging::{Debugging, Purpose};
use rankscope_cluster::environment::placement;
use rankscope_debug::Job;
use rankscope_record::placement;
use rankscope_session::{Origin, Plan, Rendezvous, Session, folder_of_prompt};

use crate::text::{self, Detail, Style};

const DEFAULT_PROMPT: &str = "default";
const DEFAULT_WAIT: Duration = Duration::from_secs(600);

#[derive(clap::Args, Clone, Default)]
#[command(group = clap::ArgGroup::new("debuggee").args(["command", "attach", "job", "core", "listen"]).required(true))]
pub struct Debuggee {
    /// Attach to the ranks on this node: give a launcher, a job script, one rank, or any program
    #[arg(long, value_name = "PID", value_parser = clap::value_parser!(i32).range(1..))]
    pub attach: Option<i32>,

    /// Attach to this Slurm job, on all its nodes
    #[arg(long, value_name = "ID")]
    pub job: Option<slurm::JobId>,

    /// Open these core files
    #[arg(long, value_name = "FILE", num_args = 1..)]
    pub core: Vec<PathBuf>,

    /// With --core: an executable or library that has moved, or a folder of them; may be repeated
    #[arg(long, value_name = "PATH", value_parser = super::checked(super::core::existing), requires = "core")]
    pub binary: Vec<PathBuf>,

    /// Wait for a batch job that has --connect or --debug-on-fault
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = DEFAULT_PROMPT, value_parser = prompt_name)]
    pub listen: Option<String>,

    /// In a batch job: launch it, and hand it to a prompt that has --listen
    #[arg(long, value_name = "NAME", num_args = 0..=1, require_equals = true, default_missing_value = DEFAULT_PROMPT, value_parser = prompt_name, requires = "command")]
    pub connect: Option<String>,

    /// With --connect: let the job run on if no prompt has come in so many seconds [default: 600]
    #[arg(long, value_name = "SECS", value_parser = super::run::seconds)]
    pub wait: Option<Duration>,

    /// Debug the executable of this name, where the launch line runs several
    #[arg(long, value_name = "NAME")]
    pub program: Option<String>,

    /// Give this file to the job as its standard input, which is otherwise empty
    #[arg(long, value_name = "FILE")]
    pub input: Option<PathBuf>,

    /// Count only sources below this path as your own code; may be repeated
    #[arg(long, value_name = "PATH", value_parser = super::checked(super::absolute))]
    pub my_code: Vec<PathBuf>,

    /// Look here too for separate debug files, as in /usr/lib/debug; may be repeated
    #[arg(long, value_name = "FOLDER", value_parser = super::checked(super::absolute))]
    pub debug_dir: Vec<PathBuf>,

    /// The launch line, or the program
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    pub command: Vec<OsString>,

    /// Where the job starts, if not here.
    #[arg(skip)]
    pub folder: Option<PathBuf>,

    #[arg(skip)]
    pub environment: Vec<(String, String)>,

    /// Our standard output is a protocol's, so after a detach the job writes to standard error.
    #[arg(skip)]
    pub keeps_stdout: bool,
}

pub fn prompt_name(text: &str) -> Result<String, &'static str> {
    let is_plain = text.chars().all(|it| it.is_ascii_alphanumeric() || "._-".contains(it));
    (is_plain && (1..=64).contains(&text.len()))
        .then(|| text.to_owned())
        .ok_or("use letters, digits, `.`, `_` and `-`")
}

/// For a batch job that is to wait for the prompt of this name.
pub fn calling(
    name: Option<&str>,
    on_fault: bool,
    wait: Option<Duration>,
) -> Result<Debugging, Box<dyn Error>> {
    let name = name.unwrap_or(DEFAULT_PROMPT);
    let named = if name == DEFAULT_PROMPT { String::new() } else { format!("={name}") };
    Ok(Debugging {
        purpose: Purpose::Connect { on_fault, command: format!("rankscope debug --listen{named}") },
        socket: None,
        folder: folder_of_prompt(name)?,
        patience: wait.unwrap_or(DEFAULT_WAIT),
        program: None,
    })
}

fn option(name: &str, value: impl AsRef<std::ffi::OsStr>) -> OsString {
    OsString::from_iter([name.as_ref(), value.as_ref()])
}

fn show(line: &str) {
    text::tell(&format!("{}\n", text::printable(line)));
}

impl Debuggee {
    /// Whether the job is ours, so that leaving the prompt ends it.
    pub fn is_launched(&self) -> bool {
        !self.command.is_empty()
    }

    /// Those of `rankscope debug-agent`.
    fn agent_arguments(&self, place: &Rendezvous) -> Vec<OsString> {
        let fixed = ["debug-agent".into(), option("--folder=", &place.folder)];
        (fixed.into_iter().chain(self.job.is_none().then(|| option("--socket=", &place.socket))))
            .chain(self.program.iter().map(|it| option("--program=", it)))
            .chain(self.my_code.iter().map(|it| option("--my-code=", it)))
            .chain(self.debug_dir.iter().map(|it| option("--debug-dir=", it)))
            .collect()
    }

    fn launcher(&self, place: &Rendezvous) -> std::io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command
            .args(self.agent_arguments(place))
            .arg("--")
            .args(&self.command)
            .envs(self.environment.iter().cloned());
        let about = |path: &PathBuf, error| std::io::Error::other(format!("{}: {error}", path.display()));
        command.stdin(match &self.input {
            Some(path) => File::open(path).map_err(|error| about(path, error))?.into(),
            None => Stdio::null(),
        });
        if let Some(folder) = &self.folder {
            command.current_dir(folder.canonicalize().map_err(|error| about(folder, error))?);
        }
        // What an interactive step's shell runs would else count as one of that step's ranks.
        if placement().launcher == placement::SLURM {
            command.env_remove("SLURM_STEP_ID");
        }
        if self.keeps_stdout {
            command.stdout(std::io::stderr().as_fd().try_clone_to_owned()?);
        }
        Ok(command)
    }

    fn origin(&self) -> Result<Origin, Box<dyn Error>> {
        let own = self.clone();
        if let Some(pid) = self.attach {
            let found = rankscope_attach::ranks_around(pid)?;
            found.notes.iter().for_each(|note| show(&format!("rankscope: {note}")));
            let ranks = found.ranks.keys().copied().collect();
            let starter = move |place: &Rendezvous| {
                let mut command = Command::new(std::env::current_exe()?);
                command.args(own.agent_arguments(place)).arg(format!("--size={}", found.size));
                command.args(found.ranks.iter().map(|(rank, pid)| format!("--rank={rank}:{}", pid.0)));
                command.stdin(Stdio::null()).stdout(Stdio::null());
                Ok(command)
            };
            return Ok(Origin::Attach(Arc::new(starter), ranks));
        }
        if let Some(id) = &self.job {
            let step = slurm::Step::beside(id)?;
            return Ok(Origin::Step(Arc::new(move |place| {
                let mut command = step.command(&std::env::current_exe()?);
                command.args(own.agent_arguments(place));
                Ok(command)
            })));
        }
        if let Some(name) = &self.listen {
            let named = if name == DEFAULT_PROMPT { String::new() } else { format!("={name}") };
            show(&format!(
                "rankscope: waiting for a job that has `debug --connect{named}` or `run --debug-on-fault{named}`"
            ));
            return Ok(Origin::Listen(name.clone()));
        }
        // The shell of `srun --pty` is a task too.
        if placement().size > 1 && !std::io::stdin().is_terminal() && !std::io::stderr().is_terminal() {
            let help = "put `rankscope debug --` before the launcher, or add --connect";
            return Err(
                format!("a launcher has started this prompt as one of several ranks\nhelp: {help}").into()
            );
        }
        match self.is_launched() {
            true => Ok(Origin::Launch(Arc::new(move |place| own.launcher(place)))),
            false => Err("nothing to debug\nhelp: give a launch line, a process or cores".into()),
        }
    }

    /// Returns when the ranks stand still. Meanwhile it shows what the launcher writes.
    pub fn open(&self) -> Result<Box<dyn Job>, Box<dyn Error>> {
        if !self.core.is_empty() {
            return super::core::open_as_job(&self.core, &self.binary, &self.my_code, &self.debug_dir);
        }
        let job = super::run::job_of(&self.command);
        match Session::open(Plan { origin: self.origin()?, job, report: crate::verdict::report, show }) {
            Ok(session) => Ok(Box::new(session)),
            Err(rankscope_session::Error::Ended(report)) if !report.findings.is_empty() => {
                let verdict = text::render(&report, Detail::Brief, Style::of(&std::io::stderr()));
                Err(format!("the job ended before it could be debugged\n{}", verdict.trim_end()).into())
            }
            Err(error) => Err(error.into()),
        }
    }

    /// `--connect`: runs the job as `run` does, with a prompt elsewhere. The process must have one thread.
    pub fn call_prompt(&self) -> crate::Outcome {
        let debugging = Debugging {
            program: self.program.clone(),
            ..calling(self.connect.as_deref(), false, self.wait)?
        };
        let options = Options {
            command: self.command.clone(),
            notice_after: Duration::MAX,
            my_code: self.my_code.clone(),
            debug_folders: self.debug_dir.clone(),
            debugging: Some(debugging),
            ..Options::default()
        };
        Ok(rankscope_cluster::run(&options, super::run::Publisher::new(&self.command, Vec::new()))?)
    }
}
