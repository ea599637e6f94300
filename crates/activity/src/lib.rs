//! What the threads of a live process do, and whom they wait for.
//!
//! A job may be ended on what is said here, so a thread needs others only if that is certain. Nothing
//! but [`examine`] stops a thread. Locks are read as glibc lays them out.

mod blocked;
mod callers;
mod channels;
mod examine;
mod futex;
mod gil;
mod locks;
mod look;
mod loops;
mod script;
mod signals;
mod sockets;
mod spin;
mod syntax;
mod watcher;

pub use examine::{examine, is_helper};
pub use watcher::Watcher;
