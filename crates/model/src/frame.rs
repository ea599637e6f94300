//! One frame of a stack, and a place in the source.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::{file_name, is_fortran};

/// Whose code a frame runs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Owner {
    User,
    /// Installed software that the program calls, such as PETSc or Kokkos.
    Library,
    /// libc, MPI, a language's runtime or a system header.
    #[default]
    Runtime,
}

/// Recursion, folded: this frame and the `frames - 1` after it occur `times` times in a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Repeat {
    pub frames: u32,
    pub times: u32,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Frame {
    #[serde(flatten)]
    pub location: Location,
    pub owner: Owner,
    #[serde(skip_serializing_if = "is_default")]
    pub build_id: Option<String>,
    /// The compiler put this function's body into the next frame's.
    #[serde(skip_serializing_if = "is_default")]
    pub inlined: bool,
    /// The body of an OpenMP construct inside `function`.
    #[serde(skip_serializing_if = "is_default")]
    pub openmp: bool,
    /// A signal interrupted this frame; the frames before it are the handler's.
    #[serde(skip_serializing_if = "is_default")]
    pub interrupted: bool,
    /// Found by searching a damaged stack, so it may be left over from an earlier call.
    #[serde(skip_serializing_if = "is_default")]
    pub guessed: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub repeat: Option<Repeat>,
    /// So many frames between this one and the next are left out.
    #[serde(skip_serializing_if = "is_default")]
    pub omitted: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(default)]
pub struct Location {
    pub file: Option<String>,
    pub line: Option<u32>,
    pub function: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub column: Option<u32>,
    /// The path of the executable or library.
    #[serde(skip_serializing_if = "is_default")]
    pub module: Option<String>,
    /// The address as `module` states it, or in the process where there is no module.
    #[serde(skip_serializing_if = "is_default")]
    pub offset: Option<u64>,
    /// The distance of `offset` from the start of `function`, where there is no line.
    #[serde(skip_serializing_if = "is_default")]
    pub function_offset: Option<u64>,
}

/// What two frames must share to count as one place. It is the same in every process.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Site {
    binary: Option<String>,
    function: Option<String>,
    line: Option<(String, u32)>,
    offset: Option<u64>,
}

impl Frame {
    pub fn function(&self) -> &str {
        self.location.function.as_deref().unwrap_or("")
    }

    pub fn module_name(&self) -> &str {
        self.location.module.as_deref().map_or("", file_name)
    }

    pub fn is_fortran(&self) -> bool {
        self.location.is_fortran()
    }

    pub fn is_mpi_call(&self) -> bool {
        self.owner != Owner::User && self.function().starts_with("MPI_")
    }

    fn site(&self, innermost: bool) -> Site {
        let Location { file, line, function, module, offset, .. } = &self.location;
        let line = file.clone().zip(*line).filter(|_| self.owner != Owner::Runtime);
        // A running thread is at another instruction each time, and a runtime's insides do not matter.
        let by_name = function.is_some() && (innermost || self.owner == Owner::Runtime);
        let offset = offset.filter(|_| line.is_none() && !by_name && module.is_some());
        Site { binary: self.build_id.clone().or(module.clone()), function: function.clone(), line, offset }
    }
}

pub fn sites(frames: &[Frame]) -> Vec<Site> {
    frames.iter().enumerate().map(|(depth, frame)| frame.site(depth == 0)).collect()
}

/// The index of the innermost frame of the user's own code, preferring one with debug info.
pub fn user_frame(frames: &[Frame]) -> Option<usize> {
    let is_user = |frame: &Frame| frame.owner == Owner::User;
    let described = frames.iter().position(|frame| is_user(frame) && frame.location.file.is_some());
    described.or_else(|| frames.iter().position(is_user))
}

pub fn user_location(frames: &[Frame]) -> Option<&Location> {
    user_frame(frames).map(|index| &frames[index].location)
}

/// The frame to show first. That is the user's, unless it is a bare address in a stripped program, whose
/// libraries have names: the `main` of an installed code often does nothing but call one.
pub fn leading_frame(frames: &[Frame]) -> Option<usize> {
    let user = user_frame(frames)?;
    let is_named = |frame: &Frame| frame.location.function.is_some() || frame.location.file.is_some();
    let library = frames[..user].iter().position(|it| it.owner == Owner::Library && is_named(it));
    library.filter(|_| !is_named(&frames[user])).or(Some(user))
}

pub fn leading_location(frames: &[Frame]) -> Option<&Location> {
    leading_frame(frames).map(|index| &frames[index].location)
}

/// The place to name for a stack: its leading one, or else the innermost outside the runtimes.
pub fn responsible(frames: &[Frame]) -> Option<&Location> {
    leading_location(frames).or_else(|| Some(&frames.iter().find(|it| it.owner != Owner::Runtime)?.location))
}

/// The index of the MPI function that the program called and is still inside.
pub fn mpi_call(frames: &[Frame]) -> Option<usize> {
    let inside = frames.iter().take_while(|frame| frame.owner != Owner::User).count();
    frames[..inside].iter().rposition(Frame::is_mpi_call)
}

/// What two places must share to count as one line.
pub fn line_key(location: Option<&Location>) -> (Option<&str>, Option<u64>) {
    match location {
        Some(Location { file: Some(file), line: Some(line), .. }) => (Some(file), Some((*line).into())),
        Some(it) => (it.module.as_deref(), it.offset),
        None => (None, None),
    }
}

/// ", at solver.c:13 in main", or nothing.
pub fn comma_at(location: Option<&Location>) -> String {
    location.map(|location| format!(", at {location}")).unwrap_or_default()
}

/// " at solver.c:26", or nothing.
pub fn at(location: &Option<Location>) -> String {
    location.as_ref().map(|it| format!(" at {}", it.brief())).unwrap_or_default()
}

impl Location {
    /// `solver.c:13`
    pub fn file_and_line(&self) -> Option<String> {
        Some(format!("{}:{}", file_name(self.file.as_deref()?), self.line?))
    }

    /// `solver.c:13`, or whatever is known where there is no line.
    pub fn brief(&self) -> String {
        self.file_and_line().unwrap_or_else(|| self.to_string())
    }

    pub fn is_fortran(&self) -> bool {
        self.file.as_deref().is_some_and(is_fortran)
    }

    /// Places without a line are the same only at one instruction.
    pub fn is_same_line(&self, other: &Self) -> bool {
        line_key(Some(self)) == line_key(Some(other))
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let module = self.module.as_deref().map(file_name);
        match (self.file_and_line(), &self.function, module) {
            (Some(place), Some(function), _) => write!(f, "{place} in {function}"),
            (Some(place), None, _) => write!(f, "{place}"),
            (None, Some(function), module) => {
                write!(f, "{function}")?;
                if let Some(offset) = self.function_offset {
                    write!(f, "+{offset:#x}")?;
                }
                module.map_or(Ok(()), |module| write!(f, " ({module})"))
            }
            (None, None, Some(module)) => write!(f, "{module}+{:#x}", self.offset.unwrap_or(0)),
            (None, None, None) => write!(f, "address {:#x}", self.offset.unwrap_or(0)),
        }
    }
}
