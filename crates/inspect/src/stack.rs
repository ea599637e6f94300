//! Turns a backtrace into the frames that a user reads.

use std::rc::Rc;

use rankscope_model::end::Thread;
use rankscope_model::frame::{self, Frame, Location, Owner};

use crate::dwarf::{Language, SourceFrame};
use crate::elf::image::hex;
use crate::elf::{ElfAddr, Wanted};
use crate::ownership::{
    OPENMP_LIBRARIES, PYTHON_LIBRARIES, is_python_executable, is_runtime_library, libraries,
};
use crate::target::{Context, Module, Target};
use crate::unwind::{Backtrace, PhysicalFrame};
use crate::{Registers, names};

/// The probe's file is named so, followed by its hash.
pub const PROBE_PREFIX: &str = "rankscope-probe-";

/// A frame, with what it takes to read its variables.
#[derive(Clone)]
pub struct Entry {
    pub frame: Frame,
    /// Its index in the backtrace.
    pub physical: usize,
    pub source: SourceFrame,
}

#[derive(Clone, Default)]
pub struct Stack {
    pub backtrace: Backtrace,
    /// From the innermost outwards, without the probe's frames and the runtime's start-up.
    pub entries: Vec<Entry>,
    pub thread: Thread,
}

/// The probe's frames are hidden, apart from those that stand for a call to MPI.
fn probe_wrapper(symbol: &str) -> Option<String> {
    let name = &symbol[symbol.find("MPI_")?..];
    Some(name.split(|letter: char| letter.is_ascii_digit()).next()?.to_owned())
}

fn describe_in(target: &Target, module: &Module, physical: &PhysicalFrame) -> Vec<(Frame, SourceFrame)> {
    let (path, address) = (module.path(), physical.address());
    let mut base = Frame::default();
    base.location.module = Some(path.to_owned());
    let Some(loaded) = target.load(module) else {
        base.location.offset = Some(address - module.start);
        base.owner = target.user_code().owner(path, None, None);
        return vec![(base, SourceFrame::default())];
    };
    let address = loaded.in_file(address);
    let symbol = loaded.binary.function_at(address);
    base.location.offset = Some(address.0);
    base.build_id = loaded.binary.build_id().map(hex);
    if base.module_name().starts_with(PROBE_PREFIX) {
        base.location.function = symbol.and_then(|symbol| probe_wrapper(symbol.name));
        return base.is_mpi_call().then(|| (base, SourceFrame::default())).into_iter().collect();
    }
    // A runtime's lines help nobody, and libc's alone take 25 MB to read.
    let mut sources =
        if is_runtime_library(path) { Vec::new() } else { loaded.binary.source_frames(address).to_vec() };
    if sources.is_empty() {
        sources.push(SourceFrame::default());
    }
    let count = sources.len();
    let describe = |(depth, source): (usize, SourceFrame)| {
        let symbol = symbol.filter(|_| source.function.is_none());
        let mut function = source.function.clone().or(symbol.map(|symbol| names::of_symbol(symbol.name)));
        let file = source.line.map(|line| line.file.path.clone());
        let owner = target.user_code().owner(path, file.as_deref(), function.as_deref());
        if owner == Owner::User && !target.context.is_frugal() {
            target.context.compilers.note(loaded.binary, address);
        }
        if owner == Owner::Runtime {
            function = function.as_deref().and_then(names::mpi_function).or(function);
        }
        let line = source.line.map(|line| line.line).filter(|&line| line != 0);
        let location = Location {
            file,
            line,
            function,
            column: source.line.map(|line| line.column).filter(|&column| column != 0),
            function_offset: symbol.filter(|_| line.is_none()).map(|symbol| address.0 - symbol.address.0),
            ..base.location.clone()
        };
        let openmp = source.openmp || symbol.is_some_and(|symbol| names::is_outlined(symbol.name));
        (Frame { location, owner, inlined: depth + 1 < count, openmp, ..base.clone() }, source)
    };
    sources.into_iter().enumerate().map(describe).collect()
}

fn describe(target: &Target, physical: &PhysicalFrame) -> Vec<(Frame, SourceFrame)> {
    match target.module_at(physical.address()) {
        _ if physical.is_signal_frame => Vec::new(),
        Some(module) => describe_in(target, module, physical),
        None => {
            let location = Location { offset: Some(physical.registers.pc()), ..Location::default() };
            vec![(Frame { location, ..Frame::default() }, SourceFrame::default())]
        }
    }
}

fn unhex(text: &str) -> Option<Vec<u8>> {
    (0..text.len()).step_by(2).map(|at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok()).collect()
}

/// Frames that a compiler or the probe adds around what the user wrote once.
fn is_scaffolding(inner: &Entry, outer: &Entry) -> bool {
    let is_fortran =
        |entry: &Entry| entry.source.scopes.first().is_some_and(|it| it.language() == Language::Fortran);
    let (a, b) = (&inner.frame, &outer.frame);
    (a.is_mpi_call() && a.function() == b.function())
        || (a.openmp && b.openmp && a.function() == b.function() && a.repeat.is_none())
        || (b.function() == "main" && ((is_fortran(inner) && is_fortran(outer)) || a.function() == "MAIN__"))
}

/// Code without debug info in the program's own file passes for the user's, but not inside an MPI that
/// is linked in statically, nor outside the C library's call of `main`.
fn claim_for_runtime(entries: &mut [Entry]) {
    let described = entries.iter().take_while(|it| it.frame.location.file.is_none()).count();
    let is_static_mpi = |it: &Entry| it.frame.is_mpi_call() && !is_runtime_library(it.frame.module_name());
    let in_mpi = entries[..described].iter().rposition(is_static_mpi).unwrap_or(0);
    let start = entries
        .iter()
        .position(|it| it.frame.function().starts_with("__libc_start_main"))
        .unwrap_or(entries.len());
    for index in (0..in_mpi).chain(start..entries.len()) {
        entries[index].frame.owner = Owner::Runtime;
    }
}

fn is_openmp_runtime(frame: &Frame) -> bool {
    libraries::is_among(OPENMP_LIBRARIES, frame.module_name())
        || ["gomp_thread_start", "__kmp_launch"].iter().any(|name| frame.function().starts_with(name))
}

/// Whether it is a script's frame. A native one with a source file always has a module too.
pub fn is_scripted(frame: &Frame) -> bool {
    frame.location.module.is_none() && frame.location.file.is_some()
}

fn is_python_interpreter(frame: &Frame) -> bool {
    libraries::is_among(PYTHON_LIBRARIES, frame.module_name()) || is_python_executable(frame.module_name())
}

impl Stack {
    pub fn of_thread(target: &Target, registers: Registers, is_main: bool) -> Self {
        Self::new(target, crate::unwind::unwind(target, registers), is_main)
    }

    pub fn of_addresses(target: &Target, addresses: &[u64]) -> Self {
        Self::new(target, Backtrace::from_addresses(addresses), true)
    }

    pub fn new(target: &Target, mut backtrace: Backtrace, is_main: bool) -> Self {
        backtrace.frames = crate::unwind::tail_calls::restore(target, backtrace.frames);
        let mut entries: Vec<Entry> = Vec::new();
        for (index, physical) in backtrace.frames.iter().enumerate() {
            let start = entries.len();
            for (frame, source) in describe(target, physical) {
                entries.push(Entry {
                    frame: Frame { guessed: physical.guessed, ..frame },
                    physical: index,
                    source,
                });
            }
            if let Some(first) = entries.get_mut(start) {
                (first.frame.interrupted, first.frame.repeat) = (physical.interrupted, physical.repeat);
            }
            if let Some(last) = entries.last_mut() {
                last.frame.omitted += physical.omitted;
            }
        }
        Self::assemble(backtrace, entries, is_main)
    }

    /// Completes frames that a frugal context has described, perhaps on another node. `None` if one of
    /// their binaries is not here.
    pub fn reread(context: &Rc<Context>, program: &str, frames: &[Frame]) -> Option<Self> {
        const MODULE_SPACE: u64 = 1 << 40;
        let is_open =
            |it: &Frame| it.location.module.as_deref().is_some_and(|path| !is_runtime_library(path));
        let mut modules: Vec<Module> = Vec::new();
        let known =
            frames.iter().filter(|it| is_open(it)).map(|it| (it.location.module.as_deref(), Some(it)));
        for (path, frame) in known.chain([(Some(program), None)]) {
            if modules.iter().all(|it| Some(it.path()) != path) {
                let build_id = match frame {
                    Some(frame) => Some(unhex(frame.build_id.as_deref()?)?),
                    None => None,
                };
                let wanted = Wanted { path: path?.to_owned(), build_id, ..Wanted::default() };
                context.binaries.find(&wanted).ok()?;
                let start = (modules.len() as u64 + 1) * MODULE_SPACE;
                modules.push(Module::new(start, start + MODULE_SPACE, wanted));
            }
        }
        let (target, mut entries) = (Target::without_memory(context, modules, program), Vec::new());
        for (physical, frame) in frames.iter().enumerate() {
            let mut described = vec![(frame.clone(), SourceFrame::default())];
            if is_open(frame) {
                let module =
                    target.modules().iter().find(|it| Some(it.path()) == frame.location.module.as_deref())?;
                let address = target.load(module)?.live(ElfAddr(frame.location.offset?));
                described = describe_in(&target, module, &PhysicalFrame::at(address));
                described.iter_mut().for_each(|(it, _)| it.guessed = frame.guessed);
                let (first, _) = described.first_mut()?;
                (first.interrupted, first.repeat) = (frame.interrupted, frame.repeat);
                described.last_mut()?.0.omitted = frame.omitted;
            }
            entries.extend(described.into_iter().map(|(frame, source)| Entry { frame, physical, source }));
        }
        Some(Self::assemble(Backtrace::default(), entries, true))
    }

    /// For frames whose binaries are not here.
    pub fn of_frames(frames: Vec<Frame>) -> Self {
        let entry = |(physical, frame)| Entry { frame, physical, source: SourceFrame::default() };
        Self { entries: frames.into_iter().enumerate().map(entry).collect(), ..Self::default() }
    }

    fn assemble(backtrace: Backtrace, mut entries: Vec<Entry>, is_main: bool) -> Self {
        entries.dedup_by(|outer, inner| is_scaffolding(inner, outer));
        // A cycle was counted in the processor's frames.
        for index in 0..entries.len() {
            if let Some(mut repeat) = entries[index].frame.repeat {
                let end = entries[index].physical + repeat.frames as usize;
                repeat.frames =
                    entries[index..].iter().take_while(|entry| entry.physical < end).count() as u32;
                entries[index].frame.repeat = Some(repeat);
            }
        }
        claim_for_runtime(&mut entries);
        let is_start_up = |entry: &&Entry| entry.frame.owner == Owner::Runtime;
        let start_up = entries.iter().rev().take_while(is_start_up).count();
        let thread = match entries.iter().rev().take(start_up).any(|entry| is_openmp_runtime(&entry.frame)) {
            _ if is_main => Thread::Main,
            true => Thread::OpenMp,
            false => Thread::Other,
        };
        if start_up < entries.len() {
            entries.truncate(entries.len() - start_up);
        }
        Self { backtrace, entries, thread }
    }

    pub fn frames(&self) -> Vec<Frame> {
        self.entries.iter().map(|entry| entry.frame.clone()).collect()
    }

    /// For comparing ranks: without what goes on inside MPI, which differs from moment to moment, and
    /// without the insides of the runtime function that the thread is in.
    pub fn outline(&self) -> Vec<Frame> {
        let mut frames = self.frames();
        // The probe's handler, or a runtime's, says nothing of where the program was.
        let mut innermost = frames
            .iter()
            .enumerate()
            .take_while(|(at, _)| *at == 0 || frames[at - 1].owner == Owner::Runtime);
        let in_handler = innermost.find(|(_, frame)| frame.interrupted).map_or(0, |(at, _)| at);
        frames.drain(..in_handler);
        // A running script is in another of the interpreter's functions each time.
        if frames.iter().any(is_scripted) {
            frames.retain(|frame| !is_python_interpreter(frame));
        }
        let in_runtime = frames.iter().take_while(|frame| frame.owner == Owner::Runtime).count();
        let entered = if in_runtime < frames.len() { in_runtime.saturating_sub(1) } else { 0 };
        let is_header = |index: &usize| *index > 0 && frames[*index].location.file.is_some();
        let entered = (0..=entered).rev().find(|index| !is_header(index)).unwrap_or(0);
        frames.drain(..frame::mpi_call(&frames).unwrap_or(entered));
        frames.retain(|frame| !is_openmp_runtime(frame) || frame.location.function.is_some());
        frames
    }

    pub fn has_user_code(&self) -> bool {
        self.entries.iter().any(|entry| entry.frame.owner == Owner::User)
    }
}
