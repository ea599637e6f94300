//! Valgrind's suppression files, applied to the findings of checks that are not Valgrind's.

use std::path::{Path, PathBuf};

use rankscope_inspect::{Binaries, ElfAddr};
use rankscope_model::units::file_name;
use rankscope_model::{Frame, Kind, Owner};

/// Valgrind's stacks start with these, and ours may not.
const ALLOCATORS: &str = "malloc calloc realloc free memalign posix_memalign aligned_alloc valloc _Znwm _Znam \
    _ZnwmRKSt9nothrow_t _ZnamRKSt9nothrow_t _ZnwmSt11align_val_t _ZnamSt11align_val_t _ZdlPv _ZdaPv _ZdlPvm _ZdaPvm";
/// Ours end before these.
const START_UP: [&str; 6] =
    ["(below main)", "__libc_start_main", "__libc_start_call_main", "start_thread", "clone", "clone3"];
/// Valgrind's own limit.
const MOST_FRAMES: usize = 500;

#[derive(Debug, thiserror::Error)]
pub enum SuppressionError {
    #[error("cannot read the suppressions in {path}: {1}", path = .0.display())]
    Unreadable(PathBuf, std::io::Error),
    #[error(
        "{path}:{1}: {2}\nhelp: a suppression has a line each for `{{`, a name, TOOL:KIND as in `Memcheck:Leak`, its \
         frames (`fun:NAME`, `obj:PATH`, `src:FILE:LINE` or `...`) and `}}`", path = .0.display()
    )]
    Malformed(PathBuf, usize, &'static str),
}

#[derive(Clone, Debug)]
enum Pattern {
    Function(String),
    Object(String),
    Source(String, Option<u32>),
    AnyFrames,
}

#[derive(Clone, Debug)]
struct Suppression {
    /// Patterns for the names that kinds have in a report.
    kinds: Vec<String>,
    frames: Vec<Pattern>,
}

#[derive(Clone, Debug, Default)]
pub struct Suppressions {
    all: Vec<Suppression>,
}

/// With `*` and `?`.
fn is_like(pattern: &str, text: &str) -> bool {
    let (pattern, text) = (pattern.as_bytes(), text.as_bytes());
    let (mut at, mut read, mut retry) = (0, 0, None);
    while read < text.len() {
        match (pattern.get(at), retry) {
            (Some(b'*'), _) => (at, retry) = (at + 1, Some((at + 1, read))),
            (Some(&letter), _) if letter == b'?' || letter == text[read] => (at, read) = (at + 1, read + 1),
            (_, Some((after, from))) => (at, read, retry) = (after, from + 1, Some((after, from + 1))),
            (_, None) => return false,
        }
    }
    pattern[at..].iter().all(|&letter| letter == b'*')
}

fn kinds(tools: &str, kind: &str) -> Vec<String> {
    let of_tool = |tool: &str| match (tool.trim().to_lowercase().as_str(), kind) {
        ("rankscope", _) => vec![kind],
        ("memcheck", "Leak") => vec!["leak"],
        ("memcheck", "Free") => vec!["invalid-free"],
        ("memcheck", _) if kind.starts_with("Addr") => vec!["heap-overflow", "use-after-free"],
        ("memcheck", _) if kind == "Cond" || kind.starts_with("Value") => vec!["uninitialized"],
        ("helgrind", "Race") | ("drd", "ConflictingAccess") => vec!["data-race"],
        ("helgrind", "LockOrder") => vec!["deadlock"],
        _ => Vec::new(),
    };
    tools.split(',').flat_map(of_tool).map(str::to_owned).collect()
}

impl Pattern {
    fn parse(line: &str) -> Option<Self> {
        Some(match line.split_once(':') {
            None if line == "..." => Self::AnyFrames,
            Some(("fun", name)) => Self::Function(name.to_owned()),
            Some(("obj", path)) => Self::Object(path.to_owned()),
            Some(("src", place)) => match place.rsplit_once(':') {
                Some((file, line)) => Self::Source(file.to_owned(), Some(line.parse().ok()?)),
                None => Self::Source(place.to_owned(), None),
            },
            _ => return None,
        })
    }

    fn names_any<'a>(&self, mut names: impl Iterator<Item = &'a str>) -> bool {
        matches!(self, Self::Function(pattern) if names.any(|name| is_like(pattern, name)))
    }

    /// Valgrind goes by the linker's names, and sees MPI's functions under those of the profiling interface.
    fn fits(&self, frame: &Frame, binaries: &Binaries) -> bool {
        let place = &frame.location;
        match self {
            Self::Function(pattern) => {
                let symbol = || {
                    let binary =
                        binaries.open(place.module.as_deref().filter(|_| !frame.inlined)?.as_ref()).ok()?;
                    Some(binary.function_at(ElfAddr(place.offset?))?.name)
                };
                is_like(pattern, place.function.as_deref().unwrap_or("???"))
                    || (frame.is_mpi_call() && is_like(pattern, &format!("P{}", frame.function())))
                    || symbol().is_some_and(|name| is_like(pattern, name))
            }
            Self::Object(pattern) => is_like(pattern, place.module.as_deref().unwrap_or("???")),
            Self::Source(pattern, line) => {
                place
                    .file
                    .as_deref()
                    .is_some_and(|it| is_like(pattern, file_name(it)) || is_like(pattern, it))
                    && line.is_none_or(|line| place.line == Some(line))
            }
            Self::AnyFrames => true,
        }
    }
}

impl Suppression {
    fn fits(&self, kind: Kind, frames: &[Frame], binaries: &Binaries) -> bool {
        // Which frames the next pattern may meet. Each checker has other frames of its own at the top.
        let inner = frames.iter().take_while(|it| it.owner == Owner::Runtime).count();
        let mut reached: Vec<bool> = (0..=frames.len()).map(|index| index <= inner).collect();
        for (depth, pattern) in self.frames.iter().enumerate() {
            let is_allocator = pattern.names_any(ALLOCATORS.split_ascii_whitespace())
                || matches!(pattern, Pattern::Object(path) if path.contains("vgpreload"));
            let mut next = vec![false; reached.len()];
            for index in (0..reached.len()).filter(|&index| reached[index]) {
                if matches!(pattern, Pattern::AnyFrames) {
                    next[index..].fill(true);
                    break;
                }
                next[index] |= (depth == 0 && is_allocator && matches!(kind, Kind::Leak | Kind::InvalidFree))
                    || (depth > 0 && index == frames.len() && pattern.names_any(START_UP.into_iter()));
                if frames.get(index).is_some_and(|frame| pattern.fits(frame, binaries)) {
                    next[index + 1] = true;
                }
            }
            reached = next;
        }
        reached.contains(&true)
    }
}

/// On failure: the number of the line, and what is wrong there.
fn parse(text: &str) -> Result<Vec<Suppression>, (usize, &'static str)> {
    let mut lines =
        (1..).zip(text.lines().map(str::trim)).filter(|(_, it)| !it.is_empty() && !it.starts_with('#'));
    let mut all = Vec::new();
    while let Some((start, line)) = lines.next() {
        if line != "{" {
            return Err((start, "expected `{`"));
        }
        let mut next = || lines.next().ok_or((start, "this suppression has no `}`"));
        let (_name, (number, line)) = (next()?, next()?);
        let (tools, kind) = line
            .split_once(':')
            .filter(|_| Pattern::parse(line).is_none())
            .ok_or((number, "expected TOOL:KIND"))?;
        let is_known =
            |name: &str| serde_json::from_value::<Kind>(name.into()).is_ok() || name.contains(['*', '?']);
        if tools.eq_ignore_ascii_case("rankscope") && !is_known(kind) {
            return Err((number, "expected the kind of a finding, such as `mpi-misuse`, or `*`"));
        }
        let mut suppression = Suppression { kinds: kinds(tools, kind), frames: Vec::new() };
        while let (number, line) = next()?
            && line != "}"
        {
            match (Pattern::parse(line), line.strip_prefix("match-leak-kinds:")) {
                (Some(pattern), _) if suppression.frames.len() < MOST_FRAMES => {
                    suppression.frames.push(pattern)
                }
                // Only lost blocks are findings.
                (_, Some(kinds)) if ["definite", "indirect", "all"].iter().any(|it| kinds.contains(it)) => {}
                (_, Some(_)) => suppression.kinds.clear(),
                // It names a parameter of a system call, or the like.
                (None, _) if suppression.frames.is_empty() && suppression.kinds.is_empty() => {}
                _ => return Err((number, "expected a frame")),
            }
        }
        if suppression.frames.iter().all(|it| matches!(it, Pattern::AnyFrames)) {
            return Err((start, "this suppression needs a frame other than `...`"));
        }
        all.push(suppression);
    }
    Ok(all)
}

/// A file's text as Valgrind can read it: without the byte order marks and the UTF-16 of Windows' editors.
pub fn plain_text(bytes: &[u8]) -> Vec<u8> {
    let wide = |unit: fn([u8; 2]) -> u16| {
        let units: Vec<u16> = bytes[2..].as_chunks().0.iter().copied().map(unit).collect();
        String::from_utf16_lossy(&units).into_bytes()
    };
    match bytes {
        [0xff, 0xfe, ..] => wide(u16::from_le_bytes),
        [0xfe, 0xff, ..] => wide(u16::from_be_bytes),
        // Files that were joined have a mark at the start of each part.
        _ => {
            let lines = bytes.split_inclusive(|&byte| byte == b'\n');
            lines.flat_map(|line| line.strip_prefix("\u{feff}".as_bytes()).unwrap_or(line)).copied().collect()
        }
    }
}

impl Suppressions {
    pub fn read(files: &[PathBuf]) -> Result<Self, SuppressionError> {
        let mut suppressions = Self::default();
        for path in files {
            let bytes =
                std::fs::read(path).map_err(|error| SuppressionError::Unreadable(path.clone(), error))?;
            suppressions.add(path, &String::from_utf8_lossy(&plain_text(&bytes)))?;
        }
        Ok(suppressions)
    }

    pub fn add(&mut self, path: &Path, text: &str) -> Result<(), SuppressionError> {
        self.all
            .extend(parse(text).map_err(|(line, why)| SuppressionError::Malformed(path.into(), line, why))?);
        Ok(())
    }

    /// `frames` are those of the access, the release or, for a leak, the allocation.
    pub fn hide(&self, kind: Kind, frames: &[Frame], binaries: &Binaries) -> bool {
        let name = serde_json::to_value(kind).unwrap_or_default();
        let is_of_kind =
            |it: &&Suppression| it.kinds.iter().any(|it| is_like(it, name.as_str().unwrap_or_default()));
        self.all.iter().filter(is_of_kind).any(|it| it.fits(kind, frames, binaries))
    }
}
