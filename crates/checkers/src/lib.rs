//! Reads what Valgrind's tools and the compilers' sanitizers write, and Valgrind's suppression files.
//!
//! It knows nothing of processes or ranks. All input is untrusted, and may end in the middle of a line.

mod calls;
mod noise;
pub mod profiles;
pub mod sanitizer;
pub mod suppressions;
pub mod valgrind;

pub use calls::{Call, Namer};
use rankscope_model::checker::{Error, Role};
pub use suppressions::Suppressions;

/// An error as a tool tells it.
#[derive(Debug, Default)]
pub struct Told {
    /// Without its stacks.
    pub error: Error,
    pub stack: Vec<Call>,
    pub others: Vec<(Role, Vec<Call>)>,
    /// What Valgrind calls it when it gives the counts.
    pub id: String,
}

impl Told {
    /// `None` if it is about the insides of a runtime, and so none of the user's business.
    pub fn named(self, namer: &Namer) -> Option<Error> {
        if noise::is_about_probe(&self) {
            return None;
        }
        let others = self.others.iter().map(|(role, calls)| (*role, namer.frames(calls))).collect();
        let mut error = Error { frames: namer.frames(&self.stack), others, ..self.error };
        let is_noise = noise::is_noise(&error, namer.has_mpi()) || {
            namer.add_source(&mut error);
            noise::is_atomic(&error, namer)
        };
        (!is_noise).then_some(error)
    }
}

/// The number at the start of `text`, with or without commas.
fn number(text: &str) -> Option<u64> {
    let digits = text.trim_start().chars().take_while(|it| it.is_ascii_digit() || *it == ',');
    digits.filter(|&it| it != ',').collect::<String>().parse().ok()
}

fn number_after(text: &str, marker: &str) -> Option<u64> {
    number(text.split_once(marker)?.1)
}

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.strip_prefix("0x")?, 16).ok()
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Option<&'a str> {
    Some(text.split_once(start)?.1.split_once(end)?.0)
}
