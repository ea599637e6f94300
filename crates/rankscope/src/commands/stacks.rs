//! `rankscope stacks`

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::time::{Duration, Instant};

use rankscope_attach::{Error, Session, slurm};
use rankscope_inspect::Context;
use rankscope_model::Report;
use rankscope_model::units::Millis;
use rankscope_observe::Observer;

use crate::output::{Output, OutputError};
use crate::text::{self, Detail, Style};

/// The status when ranks were found, but none showed its stack.
const NO_STACKS: i32 = 1;
const LIFE_CHECK: Duration = Duration::from_millis(100);

/// Look into a running job, and leave it running
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  rankscope stacks 48213\n  rankscope stacks --watch --print step 48213\n  rankscope stacks --job 7301",
    mut_arg("print", |it| it.help("Show this expression's value on every rank; may be repeated"))
)]
pub struct Arguments {
    #[command(flatten)]
    verdict: super::VerdictOptions,

    /// Look again every so many seconds, until the job ends
    #[arg(long, value_name = "SECS", num_args = 0..=1, require_equals = true, default_missing_value = "2", value_parser = interval)]
    watch: Option<Duration>,

    /// Show every group of ranks with all its frames, however many there are
    #[arg(long)]
    full: bool,

    /// Look into this Slurm job, on all its nodes; `rankscope jobs` lists yours
    #[arg(long, value_name = "ID", conflicts_with_all = ["pid", "watch"])]
    job: Option<slurm::JobId>,

    /// With --job: give up on the nodes that have not answered after so many seconds
    #[arg(long, value_name = "SECS", default_value = "30", value_parser = interval)]
    timeout: Duration,

    /// Be one node's part of a look with --job
    #[arg(long = slurm::ANSWER_FLAG, hide = true, conflicts_with_all = ["pid", "job"])]
    answer: bool,

    /// A launcher, a job script, one rank, or any program
    #[arg(required_unless_present_any = ["job", "answer"], value_parser = clap::value_parser!(i32).range(1..))]
    pid: Option<i32>,
}

fn interval(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.05..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number of seconds from 0.05 to 86400")
}

/// Ctrl-C waits for this, so that it leaves no draft behind.
fn save(outputs: &[Output], report: &Report) -> Result<(), OutputError> {
    if outputs.is_empty() {
        return Ok(());
    }
    let mut report = report.clone();
    crate::sources::add(&mut report);
    // SAFETY: zeros are a valid `sigset_t`, and both sets outlive the calls.
    unsafe {
        let (mut all, mut before): (libc::sigset_t, libc::sigset_t) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::sigprocmask(libc::SIG_BLOCK, &all, &mut before);
        let saved = outputs.iter().try_for_each(|output| output.write(&report));
        libc::sigprocmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
        saved
    }
}

fn show(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

/// The rows of a terminal that can be redrawn.
fn screen_rows() -> Option<usize> {
    let is_dumb = std::env::var_os("TERM").is_some_and(|name| name == "dumb");
    let mut size = libc::winsize { ws_row: 0, ws_col: 0, ws_xpixel: 0, ws_ypixel: 0 };
    // SAFETY: the request writes a `winsize`.
    unsafe { libc::ioctl(libc::STDOUT_FILENO, libc::TIOCGWINSZ, &raw mut size) };
    (io::stdout().is_terminal() && !is_dumb).then_some(if size.ws_row < 4 { 24 } else { size.ws_row.into() })
}

/// Overwrites the screen. It leaves the terminal in no special mode, so any signal may end us.
fn redrawn(view: &str, footer: &str, rows: usize) -> String {
    const HOME_WITHOUT_WRAPPING: &str = "\x1b[H\x1b[?7l";
    const CLEAR_REST_AND_WRAP: &str = "\x1b[J\x1b[?7h";
    let room = rows - 2;
    let cut = view.lines().count().checked_sub(room).filter(|&more| more > 0);
    let cut = cut.map(|more| format!("; {more} more lines")).unwrap_or_default();
    let lines: String = view.lines().take(room).map(|line| format!("\x1b[2K{line}\n")).collect();
    format!("{HOME_WITHOUT_WRAPPING}{lines}\x1b[2K{footer}{cut}\n{CLEAR_REST_AND_WRAP}")
}

fn watch(session: &mut Session, outputs: &[Output], interval: Duration, detail: Detail) -> crate::Outcome {
    let style = Style::of(&io::stdout());
    let footer = format!("every {}; Ctrl-C leaves the job running", Millis(interval.as_millis() as u64));
    let (mut is_first, mut saved) = (true, None);
    while !session.has_ended() {
        let view = match session.look() {
            Ok(report) if report.stacks.is_empty() && !is_first && session.has_ended() => break,
            Ok(report) => {
                // The last look at the ranks is worth more than one at what is left after them.
                let has_ranks = report.glimpse.as_ref().is_some_and(|glimpse| glimpse.launcher.is_some());
                let worth = Some((!report.stacks.is_empty(), has_ranks));
                if worth >= saved {
                    save(outputs, &report)?;
                    saved = worth;
                }
                text::render(&report, detail, style)
            }
            Err(Error::NoRanks(..)) => "rankscope: the launcher has no ranks on this node now\n".to_owned(),
            Err(error) if is_first => return Err(error.into()),
            // A script is between two of its commands.
            Err(_) => String::new(),
        };
        match screen_rows() {
            _ if view.is_empty() => {}
            // What was on the screen scrolls away, and is not overwritten.
            Some(rows) if is_first => show(&("\n".repeat(rows - 1) + &redrawn(&view, &footer, rows)))?,
            Some(rows) => show(&redrawn(&view, &footer, rows))?,
            None => show(&(view + "\n"))?,
        }
        is_first = false;
        let next = Instant::now() + interval;
        while let Some(left) = next.checked_duration_since(Instant::now()).filter(|_| !session.has_ended()) {
            std::thread::sleep(left.min(LIFE_CHECK));
        }
    }
    show("rankscope: the job has ended\n")?;
    Ok(0)
}

/// The arguments with which each node looks as we were asked to.
fn for_nodes(options: &super::VerdictOptions, timeout: Duration) -> Vec<OsString> {
    let option = |name: &str, value: &std::ffi::OsStr| OsString::from_iter([name.as_ref(), value]);
    let fixed =
        ["stacks".to_owned(), "--no-settings".to_owned(), format!("--timeout={}", timeout.as_secs_f64())];
    (fixed.into_iter().map(OsString::from))
        .chain(options.print.iter().map(|it| option("--print=", it.as_ref())))
        .chain(options.my_code.iter().map(|it| option("--my-code=", it.as_ref())))
        .chain(options.debug_dir.iter().map(|it| option("--debug-dir=", it.as_ref())))
        .collect()
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let Arguments { verdict: options, watch: interval, full, job, timeout, pid, .. } = arguments;
    let outputs = Output::checked(&options.output)?;
    let detail = if full { Detail::Full } else { Detail::Brief };
    let observer = || {
        let context = Context::new(&options.my_code, &options.debug_dir);
        Observer { context, prints: options.print.clone(), job_started: None }
    };
    let report = match (pid, job) {
        (Some(pid), _) => {
            let mut session = Session::open(pid, observer(), rankscope_cluster::host_name())?;
            if let Some(interval) = interval {
                return watch(&mut session, &outputs, interval, detail);
            }
            session.look()?
        }
        (None, Some(job)) => slurm::look(&job, &for_nodes(&options, timeout), timeout)?,
        (None, None) => return Ok(slurm::answer(observer(), timeout).map(|()| 0)?),
    };
    let saved = save(&outputs, &report);
    show(&text::render(&report, detail, Style::of(&io::stdout())))?;
    saved?;
    Ok(if report.stacks.is_empty() { NO_STACKS } else { 0 })
}
