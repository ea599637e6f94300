//! Runs `--check mpi` on what the ranks' probes tell.

use super::Agent;
use super::processes::Id;
use crate::socket::{Caller, Message};

#[derive(Default)]
pub struct State {}

impl Agent<'_> {
    pub(super) fn tick_checks(&mut self) {}

    pub(super) fn on_check_message(&mut self, _id: Id, _caller: Caller, _message: Message) {}

    /// The process is dead, and about to leave the table.
    pub(super) fn close_checks_of(&mut self, _id: Id) {}

    /// A verdict is about to be given.
    pub(super) fn settle_checks(&mut self) {}
}
