//! Explains an MPI's abort in a copy between two ranks, one of which gave it a device pointer.
//!
//! UCX has the kernel make large copies, so there is no segfault. It formats its complaint on the
//! stack, with the other process and both addresses.

use rankscope_inspect::Target;
use rankscope_model::end::End;
use rankscope_model::gpu_host::{History, Role, Whereabouts};
use rankscope_model::{Signal, frame};

use super::addresses::Addresses;
use crate::agent::Agent;
use crate::agent::happening::Happening;
use crate::agent::processes::Process;

const STACK_SEARCHED: usize = 64 * 1024;

/// From `process_vm_readv(pid=7 {0x10,8}-->{0x20,8}) returned -1: Bad address`: the pid, and the addresses.
fn refused_copy(stack: &[u8]) -> Option<(i32, Vec<u64>)> {
    stack.split(|&byte| byte == 0).find_map(|text| {
        let text = String::from_utf8_lossy(text);
        let call = text.split_once("process_vm_")?.1.split_once("Bad address")?.0;
        let (pid, parts) = call.split_once("pid=")?.1.split_once(' ')?;
        let address = |part: &str| u64::from_str_radix(part.split(',').next()?, 16).ok();
        Some((pid.parse().ok()?, parts.split("{0x").skip(1).filter_map(address).collect()))
    })
}

fn on_device(process: &Process, target: &Target, address: u64) -> Option<Whereabouts> {
    Addresses::new(&process.gpu.as_ref()?.journal, target, Vec::new(), u64::MAX).of_host_fault(address)
}

impl Agent<'_> {
    /// `process` is held in `target`, where `cause` has led to `end`.
    pub(in crate::agent) fn add_refused_copy(
        &self,
        process: &Process,
        target: &Target,
        cause: &Happening,
        end: &mut End,
    ) {
        let find = || {
            let stack = target.memory.some_bytes(cause.state.registers.sp(), STACK_SEARCHED);
            let (pid, addresses) = refused_copy(&stack)?;
            on_device(process, target, *addresses.first()?).or_else(|| {
                let peer = self.processes.get(self.processes.with_pid(pid)?)?;
                let found = on_device(peer, &peer.pid().target(&self.observer.context)?, *addresses.last()?)?;
                Some(Whereabouts { role: Role::PeersBuffer(peer.rank()), ..found })
            })
        };
        let is_in_mpi = end.ending.signal() == Some(Signal::ABRT) && frame::mpi_call(&end.frames).is_some();
        if let Some(found) = is_in_mpi.then(find).flatten() {
            end.gpu_history.get_or_insert_with(Box::<History>::default).whereabouts.push(found);
        }
    }
}
