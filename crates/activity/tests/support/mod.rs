//! Builds a real program, starts it, and looks at it until it has come to the state that a test expects.
#![allow(dead_code, reason = "each test file uses another part")]

use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rankscope_activity::{Watcher, examine};
use rankscope_control::Pid;
use rankscope_control::follow::Tracer;
use rankscope_inspect::Context;
use rankscope_model::activity::{Activity, Needs};
use rankscope_model::{Finding, Rank};
use rankscope_observe::Observer;

/// Only a bound for a test that has gone wrong.
const DEADLINE: Duration = Duration::from_secs(60);

pub struct Program {
    folder: tempfile::TempDir,
    source: String,
    observer: Observer,
}

impl Program {
    /// `compiler` has its flags, and is empty for a script.
    pub fn build(file: &str, compiler: &str) -> Self {
        let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/programs").join(file);
        let (folder, source) = (tempfile::tempdir().unwrap(), std::fs::read_to_string(source).unwrap());
        std::fs::write(folder.path().join(file), &source).unwrap();
        if !compiler.is_empty() {
            let command = format!("{compiler} -g -w -pthread {file} -o app");
            let status = Command::new("sh").args(["-c", &command]).current_dir(&folder).status();
            assert!(status.unwrap().success(), "{command}");
        }
        let observer = Observer { context: Context::new(&[], &[]), prints: Vec::new(), job_started: None };
        Self { folder, source, observer }
    }

    pub fn printing(mut self, expression: &str) -> Self {
        self.observer.prints.push(expression.to_owned());
        self
    }

    pub fn line_of(&self, marker: &str) -> Option<u32> {
        Some(self.source.lines().position(|line| line.ends_with(marker)).unwrap() as u32 + 1)
    }

    pub fn start(&self, command: &str) -> Process<'_> {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!("exec {command}")]).current_dir(&self.folder).process_group(0);
        let child = shell.stdin(Stdio::piped()).stdout(Stdio::null()).spawn().unwrap();
        Process { program: self, child, watcher: Watcher::default(), command: command.to_owned() }
    }
}

pub struct Process<'a> {
    program: &'a Program,
    child: Child,
    watcher: Watcher,
    command: String,
}

/// "T1: waits for ...", with what each thread needs first, and T and its position for each thread's id.
pub fn describe(threads: &[Activity]) -> Vec<String> {
    let label = |id: &str| threads.iter().position(|it| it.tid.to_string() == id).map(|it| format!("T{it}"));
    let describe = |activity: &Activity| {
        let needs = match activity.needs {
            Needs::Thread(tid) => label(&tid.to_string()).unwrap_or("Gone".to_owned()),
            ref other => format!("{other:?}"),
        };
        let predicate = rankscope_diagnose::predicate(activity);
        let relabel = |part: &str| {
            part.split_once(' ')
                .and_then(|(id, rest)| Some(format!("{} {rest}", label(id)?)))
                .unwrap_or(part.to_owned())
        };
        format!("{needs}: {}", predicate.split("thread ").map(relabel).collect::<Vec<_>>().join("thread "))
    };
    threads.iter().map(describe).collect()
}

/// `*` stands for any text.
pub fn matches(text: &str, pattern: &str) -> bool {
    match pattern.split_once('*') {
        None => text == pattern,
        Some((start, rest)) => text.strip_prefix(start).is_some_and(|text| {
            (0..=text.len()).filter_map(|at| text.get(at..)).any(|text| matches(text, rest))
        }),
    }
}

fn all_match(threads: &[Activity], patterns: &[&str]) -> bool {
    threads.len() == patterns.len()
        && describe(threads).iter().zip(patterns).all(|(text, it)| matches(text, it))
}

impl Process<'_> {
    pub fn pid(&self) -> Pid {
        Pid(self.child.id() as i32)
    }

    #[track_caller]
    fn until(&mut self, patterns: &[&str], look: impl Fn(&mut Self) -> Vec<Activity>) -> Vec<Activity> {
        let started = Instant::now();
        loop {
            let threads = look(self);
            if all_match(&threads, patterns) {
                return threads;
            }
            assert!(
                started.elapsed() < DEADLINE,
                "{}: {:#?}, not {patterns:#?}",
                self.command,
                describe(&threads)
            );
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    #[track_caller]
    pub fn glance_until(&mut self, patterns: &[&str]) -> Vec<Activity> {
        self.until(patterns, |it| it.watcher.glance(&it.program.observer, Pid(it.child.id() as i32)))
    }

    #[track_caller]
    pub fn examine_until(&mut self, patterns: &[&str]) -> Vec<Activity> {
        self.until(patterns, |it| examine(&it.program.observer, &mut Tracer::default(), Rank(0), it.pid()))
    }

    /// The finding about its first thread, once that is doing what the first pattern says.
    #[track_caller]
    pub fn finding(&mut self, patterns: &[&str]) -> Finding {
        let mut finding = Finding::default();
        rankscope_diagnose::explain_activity(&mut finding, &self.examine_until(patterns)[0]);
        finding
    }

    /// By the cheap way alone, without a glance to help it.
    #[track_caller]
    pub fn comes_under_suspicion(&mut self) -> &mut Self {
        let (started, pid) = (Instant::now(), self.pid());
        while !self.watcher.suspects_deadlock(&self.program.observer, pid) {
            assert!(started.elapsed() < DEADLINE, "{} is not suspected", self.command);
            std::thread::sleep(Duration::from_millis(10));
        }
        self
    }

    #[track_caller]
    pub fn glance_when_suspected(&mut self) -> Vec<String> {
        let pid = self.comes_under_suspicion().pid();
        describe(&self.watcher.glance(&self.program.observer, pid))
    }

    /// Calls in quick succession give a race its best chance.
    #[track_caller]
    pub fn is_never_suspected(&mut self, calls: u64) {
        let pid = self.pid();
        for call in 0..calls {
            let suspects = self.watcher.suspects_deadlock(&self.program.observer, pid);
            let threads = self.watcher.needs(&self.program.observer, pid);
            let goes_on = threads.iter().any(|it| it.needs == Needs::Nobody);
            assert!(!suspects && goes_on, "{}: {:#?}", self.command, describe(&threads));
            std::thread::sleep(Duration::from_micros(call % 4 * 1500));
        }
        assert!(self.child.try_wait().unwrap().is_none(), "{} has ended", self.command);
    }

    /// Checks what its threads do and need, and then whether that counts as a deadlock.
    #[track_caller]
    pub fn check(&mut self, is_deadlock: bool, patterns: &[&str]) -> Vec<Activity> {
        if is_deadlock {
            self.comes_under_suspicion();
        }
        let (threads, pid) = (self.glance_until(patterns), self.pid());
        for _ in (0..8).filter(|_| !is_deadlock) {
            assert!(!self.watcher.suspects_deadlock(&self.program.observer, pid), "{}", self.command);
            std::thread::sleep(Duration::from_millis(10));
        }
        threads
    }
}

impl Drop for Process<'_> {
    fn drop(&mut self) {
        // SAFETY: no pointers. The group is that of our child, which has not been reaped.
        unsafe { libc::kill(-self.pid().0, libc::SIGKILL) };
        let _ = self.child.wait();
    }
}
