//! Records MPI calls, without `mpi.h`: arguments are passed on as machine words.
//!
//! Only the program's own call is recorded, not those that the library or a tool makes to serve it.
//! A library whose binary interface we do not know gets every call untouched.

pub mod check;
mod collectives;
mod epochs;
mod exports;
mod groups;
mod invocation;
mod late;
mod library;
mod lifecycle;
mod messages;
mod objects;
mod recorder;
mod requests;
mod scratch;

use core::cell::Cell;
use core::ffi::c_int;

use exports::{Entry, Frame};
use invocation::Invocation;
pub use library::is_null_info;
pub use lifecycle::notice_pmi_command;
use rankscope_record::mpi::functions::{Action, FUNCTIONS, Id};
use recorder::Recorder;

use crate::arch::local;

/// A thread's part in all this. Zeros are its initial state.
pub struct Local {
    /// The index of its slot in the record, plus one.
    slot: Cell<usize>,
    outer: Cell<Outer>,
    last_object: Cell<objects::Remembered>,
    /// For copies of requests, and for statuses that the program does not want.
    handles: scratch::Scratch,
    statuses: scratch::Scratch,
    check: check::Local,
}

/// The recorded call that a thread is in.
#[derive(Clone, Copy)]
struct Outer {
    /// Where its return address is on the stack, or 0.
    return_slot: usize,
    return_address: usize,
    function: usize,
}

impl Outer {
    /// An error handler may have thrown or jumped out of the call, past our frame.
    fn encloses(&self, frame: &Frame) -> bool {
        let is_above = self.return_slot > frame.return_slot();
        // SAFETY: the slot is in this thread's stack, above the frame that is running.
        let holds_address = || unsafe { *(self.return_slot as *const usize) } == self.return_address;
        is_above && (!local().holds(self.return_slot, 8) || holds_address())
    }

    /// Attributes' callbacks are the program's code, and may communicate.
    fn runs_callbacks(&self) -> bool {
        use Id::*;
        [MPI_Finalize, MPI_Comm_free, MPI_Comm_disconnect, MPI_Comm_dup, MPI_Comm_dup_with_info]
            .iter()
            .any(|id| *id as usize == self.function)
    }
}

/// The thread is ending.
pub fn end_thread() {
    recorder::give_up_slot();
    local().mpi.handles.release();
    local().mpi.statuses.release();
    check::end_thread();
}

/// Every export comes here. The functions that programs call in inner loops get a copy of the recording
/// in which all that follows from the signature is worked out beforehand.
extern "C" fn dispatch<const INDEX: usize>(frame: &mut Frame, entry: Entry, frame_pointer: u64) -> c_int {
    let own = &local().mpi;
    if let Some(arity) = const { exports::arity_if_frequent(INDEX) }
        && let Some((library, target)) = library::active().zip(entry.known_target(frame.caller))
        && own.outer.get().return_slot == 0
        && !check::is_on()
        && let Some(mut recorder) = Recorder::new()
    {
        own.outer.set(Outer {
            return_slot: frame.return_slot(),
            return_address: frame.caller,
            function: INDEX,
        });
        let mut words = frame.first_words(arity);
        let (entry, site) = (entry.with_function(INDEX), library.site(frame, frame_pointer));
        let error = record(
            &mut Invocation::new(&mut words, entry, target, site, library)
                .specialised(&const { FUNCTIONS[INDEX] }),
            &mut recorder,
        );
        recorder.pulse.current = 0;
        // SAFETY: the cell is this thread's, and nothing refers into it.
        unsafe { (*own.outer.as_ptr()).return_slot = 0 };
        return error;
    }
    intercept(frame, entry, frame_pointer)
}

#[inline(never)]
extern "C" fn intercept(frame: &mut Frame, entry: Entry, frame_pointer: u64) -> c_int {
    let target = entry.target(frame.caller);
    let index = entry.function();
    match FUNCTIONS[index].action {
        Action::Init => return lifecycle::initialize(target.address, &frame.words),
        Action::Abort => crate::ending::mpi_abort(frame.words[1] as c_int),
        _ => {}
    }
    let Some((library, mut recorder)) = library::active().filter(|_| !target.is_foreign).zip(Recorder::new())
    else {
        let error = exports::forward(target.address, &frame.words);
        if error == 0 {
            count_progress(index, &frame.words);
        }
        if index == Id::MPI_Finalize as usize && !target.is_foreign {
            lifecycle::finalized();
        }
        return error;
    };
    let mut outer = local().mpi.outer.get();
    if !outer.encloses(frame) {
        (outer.return_slot, recorder.pulse.current) = (0, 0);
    } else if outer.function == index || !outer.runs_callbacks() {
        return exports::forward(target.address, &frame.words);
    }
    local().mpi.outer.set(Outer {
        return_slot: frame.return_slot(),
        return_address: frame.caller,
        function: index,
    });
    let enclosing = recorder.pulse.current;
    let site = library.site(frame, frame_pointer);
    let mut call = Invocation::new(&mut frame.words, entry, target.address, site, library);
    let error = match check::is_on() {
        true => check::around(&mut call, &mut |call| record_any(call, &mut recorder)),
        false => record_any(&mut call, &mut recorder),
    };
    recorder.pulse.current = enclosing;
    local().mpi.outer.set(outer);
    if index == Id::MPI_Finalize as usize {
        lifecycle::finalized();
    }
    error
}

/// All that we know of a call to a library whose interface we do not know.
#[cold]
fn count_progress(index: usize, words: &exports::Words) {
    let function = &FUNCTIONS[index];
    let flag = function.signature.position(b'y').or(function.signature.position(b'j')).map(|at| words[at]);
    // SAFETY: in every MPI it is the address of an `int`, which the call has just written.
    let has_succeeded = flag.is_none_or(|flag| flag != 0 && unsafe { *(flag as *const c_int) } > 0);
    if let Some(recorder) = Recorder::new().filter(|_| has_succeeded) {
        recorder.pulse.completed += 1;
    }
}

#[inline(never)]
fn record_any(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    record(call, recorder)
}

/// Makes the call, and records it.
#[inline(always)]
fn record(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    match call.function.action {
        Action::Send(_) => messages::send(call, recorder),
        Action::Receive | Action::Probe | Action::SendReceive => messages::receive(call, recorder),
        Action::Complete(quorum) => requests::complete(call, recorder, quorum),
        Action::Start => requests::start(call, recorder),
        Action::Cancel | Action::FreeRequest => requests::abandon(call, recorder),
        Action::Collective(_) | Action::CreateFromGroup => collectives::collective(call, recorder),
        Action::Epoch(step) => epochs::step(call, recorder, step),
        Action::SetName | Action::CommitType | Action::FreeType | Action::FreeGroup => {
            objects::keep_books(call, recorder)
        }
        Action::Finalize => {
            groups::stop(call.library);
            plain(call, recorder)
        }
        Action::Unrecorded if call.index == Id::MPI_Type_dup as usize => {
            objects::duplicate_type(call, recorder)
        }
        Action::Unrecorded => call.run(),
        _ => plain(call, recorder),
    }
}

#[inline(always)]
fn plain(call: &mut Invocation, recorder: &mut Recorder) -> c_int {
    let mut entry = call.describe();
    let object = objects::identify(&mut recorder.tables(), call, &mut entry);
    recorder.enter(call, &entry);
    let error = call.run();
    requests::open(call, recorder, &entry, object, error);
    recorder.leave(call, error)
}
