//! The debugger's state and its commands, for every view.
//!
//! A [`Debugger`] keeps what is known of a job, and has typed methods. A [`Console`] reads commands for one,
//! and answers in [`Item`]s, which can be serialised or [`render`]ed. Neither knows of a terminal.

mod breakpoints;
mod commands;
mod complete;
mod console;
mod debugger;
mod export;
mod focus;
mod item;
mod nearest;
mod news;
mod rows;
mod statistics;
mod status;
mod text;
mod turn;
mod waiting;

pub use breakpoints::BreakpointRow;
pub use commands::read_script;
pub use complete::Completions;
pub use console::{Console, Handle, Outcome};
pub use debugger::{Debugger, Display, Origin};
pub use item::*;
pub use rows::{Row, rows};
pub use status::{Reason, Status};
pub use text::{Look, render};
pub use turn::Pace;
