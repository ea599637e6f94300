//! `rankscope run`

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use rankscope_cluster::{JobState, Occasion, Options, Reporter, host_name};
use rankscope_model::Report;
use rankscope_model::report::Job;

use crate::output::Output;
use crate::text::{self, Detail, Style};
use crate::verdict;

/// Without `--output`, a healthy job that is younger than this leaves no file even for a moment.
const DEFAULT_REPORT_AFTER_MS: u64 = 10_000;

/// Run a job, and say why if it fails
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rankscope run -- mpirun -n 200 ./app\n  srun rankscope run ./app")]
pub struct Arguments {
    #[command(flatten)]
    verdict: super::VerdictOptions,

    /// Stop where the first NaN, infinity or division by zero is born in your code
    #[arg(long)]
    trap_fp: bool,

    /// Save small cores of the failing rank, and of one rank from each other group
    #[arg(long, value_name = "FOLDER", num_args = 0..=1, require_equals = true, default_missing_value = ".", value_parser = super::checked(super::absolute))]
    save_cores: Option<PathBuf>,

    /// End the job with a verdict when it has made no progress for so many seconds
    #[arg(long, value_name = "SECS", value_parser = seconds)]
    hang_after: Option<Duration>,

    /// Without --hang-after: say once whom the job waits for, after so many seconds without progress
    #[arg(long, value_name = "SECS", value_parser = seconds, default_value = "600")]
    notice_after: Duration,

    /// Run deeper checks, which cost time; may be repeated
    #[arg(long, value_name = "WHAT", value_delimiter = ',')]
    check: Vec<Check>,

    #[command(flatten)]
    heap: super::heap_options::HeapArguments,

    #[command(flatten)]
    gpu: super::gpu_options::GpuArguments,

    #[command(flatten)]
    checkers: super::checkers::CheckerArguments,

    #[command(flatten)]
    trace: super::trace_options::TraceArguments,

    /// The launch line, or the program
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
enum Check {
    /// Heap overflows, use after free, wrong frees and leaks, at nearly full speed
    Memory,
    /// Mismatched and misused MPI calls
    Mpi,
    /// Overruns, races and unset memory in GPU kernels, through compute-sanitizer
    Gpu,
    /// Unset values, bad accesses and leaks, through Valgrind's memcheck
    Memcheck,
    /// Data races, also in OpenMP, through Valgrind's helgrind
    Threads,
}

pub fn seconds(text: &str) -> Result<Duration, String> {
    let number = text.parse().ok().filter(|&seconds: &f64| seconds > 0.0 && seconds < 1e9);
    number.map(Duration::from_secs_f64).ok_or("give a number of seconds above 0, such as 300".to_owned())
}

pub struct Publisher {
    job: Job,
    outputs: Vec<Output>,
    /// Without `--output`, the report is kept only if there is something in it.
    default: Option<Output>,
    /// The findings that have been shown.
    shown: BTreeSet<String>,
    has_complained: bool,
    has_shown_trace: bool,
    suppressions: rankscope_checkers::Suppressions,
    has_check_found: bool,
}

/// `rankscope-48213.json`, after the scheduler's job where there is one.
fn default_output() -> Option<Output> {
    let variable = |name| std::env::var(name).ok().filter(|text| !text.contains('/'));
    let job = ["SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID"].into_iter().find_map(variable);
    let own = std::process::id();
    Output::new(
        format!("rankscope-{}.json", job.map_or(own.to_string(), |job| format!("{job}-{own}"))).as_ref(),
    )
    .ok()
}

pub fn job_of(command: &[OsString]) -> Job {
    Job {
        command: command.iter().map(|word| word.to_string_lossy().into_owned()).collect(),
        host: host_name(),
        started: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
        ..rankscope_model::surroundings::job(|name| std::env::var(name).ok())
    }
}

impl Publisher {
    pub fn new(command: &[OsString], outputs: Vec<Output>) -> Self {
        Self {
            job: job_of(command),
            default: outputs.is_empty().then(default_output).flatten().map(Output::private),
            outputs,
            shown: BTreeSet::new(),
            has_complained: false,
            has_shown_trace: false,
            suppressions: Default::default(),
            has_check_found: false,
        }
    }

    /// Returns the names of the files that now have the report.
    fn save(&mut self, report: &Report, state: &JobState) -> Option<String> {
        let is_needed = !report.findings.is_empty()
            || !report.profiles.is_empty()
            || report.trace != Default::default()
            || (state.occasion != Occasion::Finished && state.elapsed_ms > DEFAULT_REPORT_AFTER_MS);
        if let Some(default) = self.default.as_mut().filter(|_| !is_needed) {
            default.remove();
        }
        // Each node has its own agent. Only that of rank 0 writes the files that were asked for.
        if !state.leads && report.findings.is_empty() {
            return None;
        }
        let has_page = !report.findings.is_empty() || (is_needed && report.job.finished);
        let page = self.default.as_ref().filter(|_| has_page).map(Output::as_page);
        let mut saved = Vec::new();
        for output in self.outputs.iter().chain(&page).chain(self.default.iter().filter(|_| is_needed)) {
            let output = if state.leads { output.clone() } else { output.for_host(&self.job.host) };
            match output.write(report) {
                Ok(()) => saved.push(output.name()),
                Err(_) if self.default.is_some() || std::mem::replace(&mut self.has_complained, true) => {}
                Err(error) => text::tell(&format!("rankscope: {error}\n")),
            }
        }
        (!saved.is_empty()).then(|| saved.join(" and "))
    }

    /// Before the verdict, which names the report itself.
    fn show_trace(&self, report: &Report, saved: Option<&str>) {
        let mut shown = text::trace::points(&report.trace, Detail::Brief, Style::of(&std::io::stderr()));
        let saved = saved.filter(|_| report.findings.is_empty() && report.trace != Default::default());
        shown.extend(saved.map(|name| format!("\n  full report: {name}\n")));
        text::tell(&shown);
    }

    /// Shows what is new. The launcher's own messages may follow by the page, so the last line says it again.
    fn show(&mut self, mut report: Report, is_last: bool, saved: Option<String>) {
        let style = Style::of(&std::io::stderr());
        let tell_note = |note: &String| text::tell(&format!("rankscope: {}\n", text::printable(note)));
        let headline = report.findings.first().map(|finding| text::headline(finding, style));
        report.findings.retain(|it| {
            self.shown.insert(format!("{:?} {:?}", it.kind, it.location.as_ref().map(|it| it.to_string())))
        });
        report.profiles.retain(|_| is_last);
        let mut shown = match (report.findings.is_empty(), headline) {
            (true, headline) if !report.profiles.is_empty() => {
                text::profiles(&report, Detail::Brief, style) + &headline.unwrap_or_default()
            }
            (false, _) => text::render(&report, Detail::Brief, style),
            (true, Some(headline)) if is_last && report.job.size > 1 => headline,
            (true, None) if is_last && report.job.status.is_some_and(|status| status != 0) => {
                return report.notes.iter().for_each(tell_note);
            }
            (true, None) if is_last => return report.urgent_notes.iter().for_each(tell_note),
            _ => return,
        };
        shown.extend(saved.map(|name| format!("  full report: {name}\n")));
        text::tell(&shown);
    }
}

impl Reporter for Publisher {
    fn has_check_found(&self) -> bool {
        self.has_check_found
    }

    fn warn(&mut self, warning: &str) {
        text::tell(&format!("rankscope: warning: {}\n", text::printable(warning)));
    }

    fn say(&mut self, sentence: &str) {
        text::tell(&format!("rankscope: {sentence}\n"));
    }

    fn snapshot(&mut self, snapshot: &rankscope_model::trace::Snapshot) {
        text::tell(&text::trace::snapshot(snapshot, Detail::Brief, Style::of(&std::io::stderr())));
    }

    fn notice(&mut self, seen: &rankscope_model::Observation) {
        text::tell(&text::notice(&rankscope_diagnose::diagnose(seen), Style::of(&std::io::stderr())));
    }

    fn report(&mut self, state: JobState) -> bool {
        let is_last = state.occasion == Occasion::Finished;
        let memory = rankscope_diagnose::growth(&state.memory);
        let job = Job {
            elapsed_ms: state.elapsed_ms,
            finished: is_last,
            status: state.status,
            memory,
            ..self.job.clone()
        };
        let mut report = verdict::report(&state.launches, job);
        if report.memory_usage.is_empty() {
            report.memory_usage.extend(rankscope_diagnose::usage(&state.memory));
        }
        super::checkers::suppress(&mut report, &self.suppressions, &state.launches);
        self.has_check_found = report.findings.iter().any(|it| it.check.is_some());
        let has_failed =
            !report.findings.is_empty() && state.launches.iter().any(rankscope_diagnose::has_failed);
        let saved = self.save(&report, &state);
        let is_over = is_last || (has_failed && state.occasion == Occasion::Failure);
        if is_over && state.leads && !std::mem::replace(&mut self.has_shown_trace, true) {
            self.show_trace(&report, saved.as_deref());
        }
        if is_last || state.occasion == Occasion::Failure {
            self.show(report, is_last, saved);
        }
        has_failed
    }
}

/// Checks the arguments, and gives what starts the job. It is called again if a setting has to be left out.
pub fn prepare(arguments: Arguments) -> Result<crate::Action, Box<dyn std::error::Error>> {
    let Arguments {
        verdict,
        trap_fp,
        save_cores,
        hang_after,
        notice_after,
        mut check,
        heap,
        gpu,
        checkers,
        trace,
        command,
    } = arguments;
    if trap_fp && !rankscope_inspect::abi::TRAPS_FLOATS {
        return Err(
            "--trap-fp is not available on aarch64, whose server processors cannot trap a floating-point \
            exception; leave it out"
                .into(),
        );
    }
    let tracepoints = trace.tracepoints();
    if !tracepoints.is_empty()
        && check.iter().any(|it| matches!(it, Check::Gpu | Check::Memcheck | Check::Threads))
    {
        return Err(
            "tracepoints cannot be set in a program that runs under Valgrind or compute-sanitizer".into()
        );
    }
    let heap = heap.checked(check.contains(&Check::Memory));
    check.extend(heap.map(|_| Check::Memory));
    let has_outputs = !verdict.output.is_empty();
    let checkers = checkers.checked(&check, &command)?;
    let (check_mpi, mut gpu) = (check.contains(&Check::Mpi), gpu.checked(check.contains(&Check::Gpu))?);
    gpu.watches_for_hangs = hang_after.is_some();
    let outputs = match Output::checked(&verdict.output) {
        // The files need not be within reach of the other nodes.
        Err(_) if rankscope_cluster::is_guest() => Vec::new(),
        outputs => outputs?,
    };
    if let Some(folder) = &save_cores {
        crate::output::check_folder(folder)?;
    }
    let publisher =
        Publisher { suppressions: checkers.suppressions.clone(), ..Publisher::new(&command, outputs) };
    let (prints, my_code, debug_folders) = (verdict.print, verdict.my_code, verdict.debug_dir);
    Ok(Box::new(move || {
        Ok(rankscope_cluster::run(
            &Options {
                command,
                trap_fp,
                check_mpi,
                heap,
                has_outputs,
                hang_after,
                notice_after,
                gpu,
                checkers,
                prints,
                my_code,
                debug_folders,
                save_cores,
                tracepoints,
                snapshot_interval: trace.snapshot_interval,
                debugging: trace.debugging(),
                running: None,
            },
            publisher,
        )?)
    }))
}
