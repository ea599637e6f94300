//! Whether the program may use MPI's sessions beside the world. Each has a thread level of its own, and
//! its requests may outlive `MPI_Finalize`.
//!
//! A session can begin before `MPI_Init`, where we see no call. So the sign of one is a communicator
//! that we do not know.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::super::invocation::Invocation;
use super::super::library::Library;
use super::super::recorder::Recorder;

static ARE_OFFERED: AtomicBool = AtomicBool::new(false);
static MAY_BE_USED: AtomicBool = AtomicBool::new(false);

pub fn start(library: &Library) {
    ARE_OFFERED.store(library.definition(c"PMPI_Session_init").is_some(), Relaxed);
}

pub fn look_for_sign(call: &Invocation) {
    if ARE_OFFERED.load(Relaxed)
        && let Some(handle) = call.handle(b'c').filter(|&it| it != call.library.null_comm)
        && Recorder::new().is_some_and(|it| it.tables().objects.find(handle).is_none())
    {
        MAY_BE_USED.store(true, Relaxed);
    }
}

pub fn may_be_used() -> bool {
    MAY_BE_USED.load(Relaxed)
}
