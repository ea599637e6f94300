//! From a tool's stacks to ours.

use rankscope_inspect::dwarf::normalize;
use rankscope_inspect::ownership::{UserCode, is_runtime_library, libraries};
use rankscope_inspect::source::{self, Ages};
use rankscope_inspect::stack::PROBE_PREFIX;
use rankscope_inspect::{ElfAddr, Stack, Target, names};
use rankscope_model::checker::{Error, Role};
use rankscope_model::report::Excerpt;
use rankscope_model::units::file_name;
use rankscope_model::{Frame, Location, Owner, frame};

/// A frame as a tool tells it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Call {
    /// In the process, and inside the instruction.
    pub address: Option<u64>,
    pub place: Location,
}

impl Call {
    pub(crate) fn module_name(&self) -> &str {
        self.place.module.as_deref().map_or("", file_name)
    }

    pub(crate) fn is_in_probe(&self) -> bool {
        self.module_name().starts_with(PROBE_PREFIX)
    }
}

/// Names frames from the debug info, as everywhere else. The tools' own readers know fewer compilers.
pub struct Namer<'a> {
    /// The process's binaries, as far as they were seen.
    pub target: &'a Target,
    pub code: &'a UserCode,
    /// The process's working folder.
    pub folder: &'a str,
    pub ages: Ages,
}

impl Namer<'_> {
    pub(crate) fn has_mpi(&self) -> bool {
        self.target.modules().iter().any(|it| libraries::is_mpi(it.path()))
    }

    /// `None` unless the binary at the address is known, and is the one that the tool names.
    fn address(&self, call: &Call) -> Option<u64> {
        let is_named = |path: &str| call.place.module.is_none() || file_name(path) == call.module_name();
        if let Some(address) = call.address {
            return self.target.module_at(address).filter(|it| is_named(it.path())).map(|_| address);
        }
        let offset = call.place.offset?;
        let module = self.target.modules().iter().find(|it| is_named(it.path()))?;
        Some(self.target.load(module)?.live(ElfAddr(offset)))
    }

    pub(crate) fn as_told(&self, call: &Call) -> Frame {
        let mut location = call.place.clone();
        let whole = |file: String| normalize(&std::path::Path::new(self.folder).join(file).to_string_lossy());
        // UndefinedBehaviorSanitizer's headline has only a file, as the compiler was given it.
        let is_headline = location.module.is_none() && location.function.is_none();
        location.file = location.file.map(|file| if is_headline { whole(file) } else { normalize(&file) });
        let program = Some(self.target.program.as_str()).filter(|_| location.file.is_some());
        let owner = match location.module.as_deref().or(program) {
            Some(module) => self.code.owner(module, location.file.as_deref(), location.function.as_deref()),
            None => Owner::Runtime,
        };
        location.function = location.function.map(|name| names::of_symbol(&name));
        location.offset = location.offset.filter(|_| location.line.is_none());
        Frame { location, owner, ..Frame::default() }
    }

    pub(crate) fn frames(&self, calls: &[Call]) -> Vec<Frame> {
        let mut known: Vec<(Option<u64>, &Call)> = calls.iter().map(|it| (self.address(it), it)).collect();
        // A tool lists an address once for each inlined function, and we do that ourselves.
        known.dedup_by(|(a, inner), (b, outer)| a.is_some() && a == b && inner.place != outer.place);
        let mut frames = Vec::new();
        for run in known.chunk_by(|a, b| a.0.is_some() && b.0.is_some()) {
            let addresses: Vec<u64> = run.iter().filter_map(|(address, _)| *address).collect();
            match run {
                [(None, call)] => frames.extend((!call.is_in_probe()).then(|| self.as_told(call))),
                _ => frames.extend(Stack::of_addresses(self.target, &addresses).frames()),
            }
        }
        for frame in
            frames.iter_mut().filter(|it| it.location.module.as_deref().is_some_and(is_runtime_library))
        {
            (frame.location.file, frame.location.line) = (None, None);
        }
        // A sanitizer that is linked statically has put its own `strdup` and the like into the program.
        for frame in frames.iter_mut().filter(|it| it.owner == Owner::User && it.location.file.is_none()) {
            if self.target.symbol(&format!("__interceptor_{}", frame.function()), |_| false).is_some() {
                frame.owner = Owner::Runtime;
            }
        }
        frames
    }

    pub(crate) fn excerpt(&self, frames: &[Frame]) -> Option<(Excerpt, u32)> {
        let place = frame::user_location(frames)?;
        Some((source::excerpt_of(place.file.as_deref()?, None, place.line?, self.ages)?, place.line?))
    }

    pub(crate) fn add_source(&self, error: &mut Error) {
        error.source = self.excerpt(&error.frames).map(|(excerpt, _)| excerpt);
        let other = error.other(|it| matches!(it, Role::OtherAccess(_))).and_then(|it| self.excerpt(it));
        error.other_statement = other.and_then(|(excerpt, line)| Some(excerpt.line(line)?.trim().to_owned()));
    }
}
