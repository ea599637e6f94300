//! What a thread is doing, and whom it needs in order to go on.

use crate::frame::Frame;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Activity {
    pub tid: i32,
    pub is_main: bool,
    pub needs: Needs,
    /// Its whole stack, where that could be had.
    pub frames: Vec<Frame>,
}

/// Who must act before a thread can. MPI is left aside: a thread that polls in it needs nobody here.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Needs {
    /// It runs, or time or the outside world may wake it. Also the answer in any doubt.
    #[default]
    Nobody,
    /// A runtime's own thread, such as MPI's progress thread, which never runs the program's code.
    Helper,
    /// It waits without a timeout for a lock that this thread holds, or for this thread's end.
    Thread(i32),
    /// It waits without a timeout, and only another thread of its process can end that.
    AnyThread,
    /// The same, but a signal handler could too, as with a semaphore.
    AnyThreadOrSignal,
}
