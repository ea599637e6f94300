//! Feeds damaged input to each of rankscope's readers, and takes what they make of it as far as the page.
//!
//! Random bytes seldom get past a header. So for all but the text formats, the fuzzer's input is a list
//! of changes to a real sample. A panic here that is not about a missing sample is a fault of the reader's.

mod damage;
mod files;
mod messages;
mod records;
mod texts;

use std::path::{Path, PathBuf};

use rankscope_inspect::Context;
use rankscope_model::report::Job;
use rankscope_model::{Observation, Report};
use rankscope_observe::Observer;
use rankscope_verdict::text::{self, Detail, Style};

pub type Target = Box<dyn FnMut(&[u8])>;

/// `samples` is the folder that `scripts/fuzz` has filled.
pub fn target(name: &str, samples: &Path) -> Target {
    match name {
        "commands" => texts::commands(samples),
        "checkers" => texts::checkers(),
        "cores" => files::dumps(&named(samples, "core")),
        "gpu-dumps" => files::dumps(&named(samples, "nvcudmp")),
        "debug-info" => files::programs(samples),
        "wire" => messages::wire(samples),
        "reports" => messages::reports(samples),
        "records" => records::waits(samples),
        "events" => records::events(),
        _ => panic!("there is no target {name}"),
    }
}

fn named(samples: &Path, extension: &str) -> Vec<PathBuf> {
    let all = samples.read_dir().expect("the samples exist").flatten().map(|entry| entry.path());
    let mut paths: Vec<_> = all.filter(|path| path.extension().is_some_and(|it| it == extension)).collect();
    assert!(!paths.is_empty(), "no sample ends in .{extension}");
    paths.sort();
    paths
}

fn observer() -> Observer {
    Observer { context: Context::new(&[], &[]), prints: Vec::new(), job_started: None }
}

fn judge(seen: Observation) -> Report {
    rankscope_verdict::report(&[seen], Job::default())
}

fn show(report: &Report) {
    for detail in [Detail::Brief, Detail::Full] {
        let shown = text::render(report, detail, Style::PLAIN);
        assert!(
            !shown.contains(['\x1b', '\x07', '\r']),
            "a control character reaches the terminal: {shown:?}"
        );
    }
}
