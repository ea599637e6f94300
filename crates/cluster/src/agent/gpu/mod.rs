//! Arranges GPU dumps, and reads them together with what the probe has recorded.

use rankscope_model::end::End;

use super::Agent;
use super::processes::{Id, Process};
use crate::socket::{Caller, Message};

#[derive(Clone, Debug, Default)]
pub struct GpuOptions {}

#[derive(Default)]
pub struct State {}

/// Grows whenever the process's GPU work is seen to have finished.
pub fn progress(_process: &Process) -> u64 {
    0
}

impl Agent<'_> {
    pub(super) fn tick_gpu(&mut self) {}

    pub(super) fn on_gpu_message(&mut self, _id: Id, _caller: Caller, _message: Message) {}

    /// The process is dead, and about to leave the table.
    pub(super) fn close_gpu_of(&mut self, _id: Id) {}

    /// The job has ended, and the last report is about to be written.
    pub(super) fn finish_gpu(&mut self) {}

    /// Where the kernels are that these processes wait for, if they do. Only for a job that is to be
    /// ended, because looking ends the kernel.
    pub(super) fn stuck_kernels(&mut self, _ids: &[Id]) -> Vec<End> {
        Vec::new()
    }
}
