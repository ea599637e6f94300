//! Reads the logs of compute-sanitizer under `--check gpu`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::FileExt;

use rankscope_inspect::dwarf::normalize;
use rankscope_inspect::ownership::UserCode;
use rankscope_inspect::source::{self, Ages};
use rankscope_model::sanitizer::Error;
use rankscope_model::units::file_name;
use rankscope_model::{Frame, Owner, Rank, frame};

use super::Agent;
use super::processes::Id;
use crate::sanitizer::log;
use crate::socket::Message;

const MOST_LOG_BYTES: u64 = 64 << 20;

/// The log of one stand-in.
struct Log {
    file: File,
    program: String,
    rank: Rank,
    launch: usize,
    /// Its length when it was last read.
    length: u64,
}

#[derive(Default)]
pub struct State {
    logs: BTreeMap<Id, Log>,
    has_seen_cuda: bool,
    told: BTreeSet<String>,
}

/// The CUDA runtime, and the stubs that nvcc makes for launches, are linked into the program.
fn is_cuda_runtime(frame: &Frame) -> bool {
    let (name, file) = (frame.function(), frame.location.file.as_deref().unwrap_or_default());
    let is_call = ["cuda", "cu"]
        .iter()
        .any(|start| name.strip_prefix(start).is_some_and(|it| it.starts_with(char::is_uppercase)));
    let is_toolkit = ["/targets/", "/cuda/include/", "/nvidia/cu"].iter().any(|part| file.contains(part))
        && file.contains("/include/");
    (is_call && file.is_empty())
        || name.is_empty()
        || name.starts_with("libcudart")
        || name.contains("__device_stub_")
        || is_toolkit
        || file.ends_with(".stub.c")
}

impl Agent<'_> {
    pub(super) fn on_sanitizer_message(&mut self, id: Id, message: Message) {
        let (Some(process), Some(file)) =
            (self.processes.get_mut(id), message.descriptors.into_iter().next())
        else {
            return;
        };
        let [program, ..] = message.texts;
        process.stand_in = Some(process.program.clone());
        let log = Log { file: file.into(), program, rank: process.rank(), launch: process.launch, length: 0 };
        self.sanitizer.logs.insert(id, log);
    }

    /// Says whose code each frame is, and adds the source lines.
    fn complete(&self, error: &mut Error, program: &str, code: &UserCode) {
        for frame in error.frames.iter_mut().chain(&mut error.host_frames) {
            let place = &mut frame.location;
            place.module = place.module.as_deref().map(normalize);
            let module = place.module.as_deref().filter(|it| *it != file_name(program)).unwrap_or(program);
            let owner = code.owner(module, place.file.as_deref(), place.function.as_deref());
            frame.owner = if is_cuda_runtime(frame) { Owner::Runtime } else { owner };
        }
        // Older tools show nvcc's stub, and after it a function that claims the kernel's name and first line.
        let stub = error.host_frames.iter().rposition(|it| it.function().contains("__device_stub_"));
        let kernel = error.frames.last().map(Frame::function);
        if let Some(twin) =
            stub.and_then(|it| error.host_frames.get_mut(it + 1)).filter(|it| Some(it.function()) == kernel)
        {
            twin.owner = Owner::Runtime;
        }
        let stack = if error.frames.iter().any(|it| it.owner == Owner::User) {
            &error.frames
        } else {
            &error.host_frames
        };
        let place = frame::user_location(stack);
        if let Some((file, line)) = place.and_then(|it| it.file.as_deref().zip(it.line)) {
            error.source =
                source::excerpt_of(file, None, line, Ages { binary: None, job: self.observer.job_started });
        }
    }

    fn read_sanitizer_log(&mut self, id: Id) -> Option<()> {
        let log = self.sanitizer.logs.get_mut(&id)?;
        let length = log.file.metadata().ok()?.len().min(MOST_LOG_BYTES);
        if std::mem::replace(&mut log.length, length) == length {
            return None;
        }
        let mut bytes = vec![0; length as usize];
        log.file.read_exact_at(&mut bytes, 0).ok()?;
        let (program, rank, launch) = (log.program.clone(), log.rank, log.launch);
        let mut contents = log::read(&String::from_utf8_lossy(&bytes));
        if !contents.errors.is_empty() {
            let context = &self.observer.context;
            let code =
                UserCode::find(&program, context.binaries.open(program.as_ref()).ok(), &context.my_code);
            contents.errors.iter_mut().for_each(|error| self.complete(error, &program, &code));
        }
        self.sanitizer.has_seen_cuda |=
            contents.has_summary || !contents.errors.is_empty() || !contents.problems.is_empty();
        self.launches.entry(launch).or_default().seen.sanitized.logs.insert((rank, id), contents.errors);
        for problem in contents.problems {
            self.tell_of_check(
                launch,
                format!("the GPU check may have missed errors; compute-sanitizer says: {problem}"),
            );
        }
        Some(())
    }

    /// A check that did not take place must not pass for one that found nothing.
    fn tell_of_check(&mut self, launch: usize, note: String) {
        if self.sanitizer.told.insert(note.clone()) {
            eprintln!("rankscope: {note}");
        }
        self.launches.entry(launch).or_default().seen.notes.insert(note);
    }

    /// A report is about to be written.
    pub(super) fn read_sanitizer_logs(&mut self) {
        for id in self.sanitizer.logs.keys().copied().collect::<Vec<_>>() {
            self.read_sanitizer_log(id);
        }
    }

    /// The process is dead, and about to leave the table.
    pub(super) fn close_sanitizer_log_of(&mut self, id: Id) {
        self.read_sanitizer_log(id);
        self.sanitizer.logs.remove(&id);
    }

    pub(super) fn finish_sanitizer(&mut self) {
        self.read_sanitizer_logs();
        let is_quiet = !self.launches.values().any(|launch| launch.is_troubled());
        if self.options.gpu.sanitizer.is_some() && !self.sanitizer.has_seen_cuda && is_quiet {
            let note = "--check gpu checked nothing: no dynamically linked program on this node used CUDA";
            self.tell_of_check(self.launches.keys().last().copied().unwrap_or(0), note.to_owned());
        }
    }
}
