//! Colour, safe text and stacks, for verdicts and the prompt alike.

pub mod stacks;
pub mod style;

pub use style::{Style, printable};
