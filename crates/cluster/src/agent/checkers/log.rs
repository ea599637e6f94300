//! What one process's checker has written so far.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::os::unix::fs::FileExt;

use rankscope_checkers::{Namer, Told, profiles, sanitizer, valgrind};
use rankscope_inspect::Target;
use rankscope_inspect::elf::Wanted;
use rankscope_inspect::ownership::UserCode;
use rankscope_inspect::source::Ages;
use rankscope_inspect::target::Module;
use rankscope_model::checker::{Checker, Error, Flaw, Identity, Obstacle};
use rankscope_model::heap_check::Place;
use rankscope_model::{Observation, Rank};
use rankscope_observe::Observer;

use crate::Options;
use crate::agent::allocatables::is_lasting_allocatable;

const MOST_BYTES_AT_ONCE: u64 = 64 << 20;
const MOST_PROFILE_BYTES: u64 = 1 << 30;
/// Of different mistakes in one process.
const MOST_ERRORS: usize = 200;

pub enum Writer {
    Sanitizer,
    Valgrind { xml: File, checker: Checker },
    Profiler { tool: &'static str, path: String },
}

pub struct Log {
    writer: Writer,
    file: File,
    pub program: String,
    folder: String,
    rank: Rank,
    pub launch: usize,
    /// How far the errors have been read.
    position: u64,
    /// By their starts. A library that has been unloaded stays, since a leak may come from it.
    modules: BTreeMap<u64, (u64, Wanted)>,
    errors: BTreeMap<Identity, Error>,
    /// The key in `errors` of each of Valgrind's ids.
    ids: BTreeMap<String, Identity>,
    /// How many reports were about runtimes, or suppressed.
    left_out: u64,
}

fn read_from(file: &File, position: u64) -> Vec<u8> {
    let length = file.metadata().map_or(0, |it| it.len()).saturating_sub(position).min(MOST_BYTES_AT_ONCE);
    let mut bytes = vec![0; length as usize];
    file.read_exact_at(&mut bytes, position).map_or(Vec::new(), |()| bytes)
}

/// What a compiler's own temporaries leak, on a line without `allocate`, still counts.
fn is_of_allocatable(error: &Error) -> bool {
    error.flaw == Flaw::Leak && {
        let place = Place { frames: error.frames.clone(), source: error.source.clone() };
        place.text().is_some_and(|it| it.to_ascii_lowercase().contains("allocate"))
            && is_lasting_allocatable(&place, error.leaked.1)
    }
}

impl Log {
    pub fn new(
        writer: Writer,
        file: File,
        [program, folder]: [String; 2],
        rank: Rank,
        launch: usize,
    ) -> Self {
        let (modules, errors, ids) = Default::default();
        Self { writer, file, program, folder, rank, launch, position: 0, modules, errors, ids, left_out: 0 }
    }

    pub fn note_modules(&mut self, live: &Target) {
        for module in live.modules() {
            self.modules.retain(|start, (end, _)| *end <= module.start || *start >= module.end);
            self.modules.insert(module.start, (module.end, module.wanted.clone()));
        }
    }

    pub fn has_grown(&self) -> bool {
        let file = if let Writer::Valgrind { xml, .. } = &self.writer { xml } else { &self.file };
        file.metadata().is_ok_and(|it| it.len() > self.position)
    }

    pub fn has_only_noise(&self) -> bool {
        self.errors.is_empty() && self.left_out > 0
    }

    fn with_namer<T>(&self, observer: &Observer, work: impl FnOnce(&Namer) -> T) -> T {
        let context = &observer.context;
        let modules =
            self.modules.iter().map(|(start, (end, wanted))| Module::new(*start, *end, wanted.clone()));
        let target = Target::without_memory(context, modules.collect(), &self.program);
        let code = UserCode::find(&self.program, target.executable().map(|it| it.binary), &context.my_code);
        let ages = Ages { binary: None, job: observer.job_started };
        work(&Namer { target: &target, code: &code, folder: &self.folder, ages })
    }

    fn take_in(&mut self, told: Vec<Told>, observer: &Observer, options: &Options) {
        if told.is_empty() {
            return;
        }
        let named: Vec<_> = self.with_namer(observer, |namer| {
            told.into_iter().map(|it| (it.id.clone(), it.named(namer))).collect()
        });
        // Valgrind has applied the suppressions itself, and AddressSanitizer ends the process in any case.
        let is_suppressed = |error: &Error| {
            !error.checker.is_valgrind()
                && error.checker != Checker::Address
                && options.checkers.suppressions.hide(error.kind(), &error.frames, &observer.context.binaries)
        };
        for (id, error) in named {
            let Some(mut error) = error.filter(|it| !is_suppressed(it) && !is_of_allocatable(it)) else {
                self.left_out += 1;
                continue;
            };
            (error.ranks, error.order) = (self.rank.into(), self.errors.len() as u32);
            if let Some(known) = self.errors.get_mut(&error.identity()) {
                let (bytes, blocks) = known.leaked;
                known.leaked = (bytes.saturating_add(error.leaked.0), blocks.saturating_add(error.leaked.1));
                known.times = known.times.saturating_add(1);
                self.ids.insert(id, error.identity());
            } else if self.errors.len() < MOST_ERRORS {
                self.ids.insert(id, error.identity());
                self.errors.insert(error.identity(), error);
            }
        }
    }

    /// Adds what is new to `seen`. `is_whole`: the process is not in the middle of a report.
    pub fn read(&mut self, is_whole: bool, observer: &Observer, options: &Options, seen: &mut Observation) {
        loop {
            let (told, length) = match &self.writer {
                Writer::Profiler { .. } => return,
                Writer::Valgrind { xml, checker } => {
                    valgrind::errors(&read_from(xml, self.position), *checker)
                }
                Writer::Sanitizer => {
                    let contents = sanitizer::read(&read_from(&self.file, self.position), is_whole);
                    seen.notes.extend(contents.complaints.iter().map(|it| format!("a sanitizer says: {it}")));
                    (contents.errors, contents.length)
                }
            };
            if length == 0 {
                break;
            }
            self.position += length as u64;
            self.take_in(told, observer, options);
            // A process that writes all the time must not keep us here.
            if !is_whole {
                break;
            }
        }
        self.errors.values().for_each(|error| seen.checkers.add(error.clone()));
        if self.errors.len() == MOST_ERRORS {
            seen.notes.insert(format!("only the first {MOST_ERRORS} different errors of a process are kept"));
        }
    }

    fn read_profile(&self, tool: &str, path: &str, observer: &Observer, seen: &mut Observation) {
        let mut bytes = Vec::new();
        let file = rankscope_inspect::elf::open_regular(path.as_ref());
        let _ = file.and_then(|file| file.take(MOST_PROFILE_BYTES).read_to_end(&mut bytes));
        let text = String::from_utf8_lossy(&bytes);
        if text.is_empty() {
            seen.notes.insert(format!(
                "{tool} has left no profile of a process that was killed, or that ran another program"
            ));
            return;
        }
        let profiles = self.with_namer(observer, |namer| profiles::read(tool, path, &text, self.rank, namer));
        profiles.into_iter().for_each(|profile| seen.checkers.add_profile(profile));
    }

    /// The program has ended.
    pub fn close(mut self, observer: &Observer, options: &Options, seen: &mut Observation) {
        self.read(true, observer, options, seen);
        match &self.writer {
            Writer::Sanitizer => {
                if self.has_only_noise() {
                    seen.notes.insert(
                        "a sanitizer's reports were all suppressed, or about runtimes such as MPI".to_owned(),
                    );
                }
                return;
            }
            Writer::Profiler { tool, path } => self.read_profile(tool, path, observer, seen),
            Writer::Valgrind { xml, .. } => {
                for (id, count) in valgrind::counts(&String::from_utf8_lossy(&read_from(xml, self.position)))
                {
                    let error = self.ids.get(id).and_then(|identity| self.errors.get_mut(identity));
                    if let Some(error) = error.filter(|it| it.flaw != Flaw::Leak) {
                        error.times = error.times.saturating_add(count.saturating_sub(1));
                    }
                }
                self.errors.values().for_each(|error| seen.checkers.add(error.clone()));
            }
        }
        self.add_obstacle(seen);
    }

    pub fn add_obstacle(&self, seen: &mut Observation) {
        let is_valgrind = !matches!(self.writer, Writer::Sanitizer);
        let text = if is_valgrind { read_from(&self.file, 0) } else { Default::default() };
        if let Some(cause) = valgrind::obstacle(&String::from_utf8_lossy(&text)) {
            let obstacle = Obstacle { program: self.program.clone(), cause };
            seen.checkers.obstacles.entry(obstacle).or_default().add(&self.rank.into());
        }
    }
}
