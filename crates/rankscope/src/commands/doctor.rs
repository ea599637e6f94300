//! `rankscope doctor`

use std::io::Write;
use std::time::Duration;

use clap::builder::PossibleValuesParser;
use rankscope_inspect::stack::PROBE_PREFIX;

use crate::doctor::{ABILITIES, Answer, Grade, trial};
use crate::text::{Style, printable};

/// The trials of jobs run this command as their program, with this flag.
pub const PATIENT_FLAG: &str = "--patient";
pub const PATIENT_STATUS: i32 = 3;
pub const PATIENT_WORDS: &str = "the probe is loaded on";
const SOMETHING_BROKEN: i32 = 1;
/// A longer name pushes its line to the right.
const NAME_WIDTH: usize = 17;

/// Try what works on this machine, and say how to get the rest
#[derive(clap::Args)]
#[command(after_help = "Examples:\n  rankscope doctor\n  srun rankscope doctor ptrace gpu")]
pub struct Arguments {
    /// Give each trial so many seconds
    #[arg(long, value_name = "SECS", default_value = "30", value_parser = clap::value_parser!(u32).range(1..))]
    deadline: u32,

    #[arg(long, hide = true)]
    patient: bool,

    #[arg(long, hide = true)]
    reach: Option<std::path::PathBuf>,

    /// Try only these
    #[arg(value_name = "ABILITY", value_parser = PossibleValuesParser::new(ABILITIES.map(|it| it.name)))]
    only: Vec<String>,
}

fn be_patient() -> i32 {
    let has_probe =
        std::fs::read("/proc/self/maps").is_ok_and(|it| String::from_utf8_lossy(&it).contains(PROBE_PREFIX));
    let words = if has_probe { PATIENT_WORDS } else { "the probe is missing on" };
    let _ = writeln!(std::io::stdout(), "{words} {}", rankscope_cluster::host_name());
    PATIENT_STATUS
}

fn render(name: &str, answer: &Answer, style: Style) -> String {
    let word = format!("{:7}", answer.grade.word());
    let word = match answer.grade {
        Grade::Broken => style.alarm(&word),
        Grade::Limited => style.strong(&word),
        _ => word,
    };
    let lines: Vec<String> = answer.lines.iter().map(|line| printable(line)).collect();
    format!("{word}  {name:NAME_WIDTH$}  {}\n", lines.join(&format!("\n{:1$}", "", NAME_WIDTH + 11)))
}

pub fn execute(arguments: Arguments) -> crate::Outcome {
    let Arguments { deadline, patient, reach, only } = arguments;
    if patient {
        return Ok(be_patient());
    }
    if let Some(folder) = reach {
        crate::doctor::nodes::be_member(&folder)?;
        return Ok(0);
    }
    trial::catch_signals();
    let (mut out, mut status) = (std::io::stdout(), 0);
    let style = Style::of(&out);
    writeln!(
        out,
        "rankscope {} on {}",
        env!("CARGO_PKG_VERSION"),
        printable(&rankscope_cluster::host_name())
    )?;
    for ability in ABILITIES.iter().filter(|it| only.is_empty() || only.iter().any(|name| name == it.name)) {
        let answer =
            trial::apart(Duration::from_secs(deadline.into()), ability.trial).unwrap_or_else(|mishap| {
                let more_time = format!("fix: on a slow machine, raise --deadline from {deadline} seconds");
                let fix = matches!(mishap, trial::Mishap::TooSlow).then_some(more_time);
                let fact = format!("the trial failed: {mishap}");
                Answer { grade: Grade::Broken, lines: [fact].into_iter().chain(fix).collect() }
            });
        if let Some(signal) = trial::stop_request() {
            return Ok(128 + signal);
        }
        if answer.grade == Grade::Broken {
            status = SOMETHING_BROKEN;
        }
        out.write_all(render(ability.name, &answer, style).as_bytes())?;
    }
    Ok(status)
}
