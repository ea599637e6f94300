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
use library::Library;
pub use library::is_null_info;
pub use lifecycle::notice_pmi_command;
use rankscope_record::mpi::Call;
use rankscope_record::mpi::functions::{Action, FUNCTIONS, Id};
use recorder::Recorder;

use crate::arch::local;

const SEND: usize = Id::MPI_Send as usize;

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
    #[inline(always)]
    fn of(frame: &Frame, function: usize) -> Self {
        Self { return_slot: frame.return_slot(), return_address: frame.caller, function }
    }

    /// For a call that no other encloses.
    #[inline(always)]
    fn leave(recorder: &mut Recorder) {
        recorder.pulse.current = 0;
        // SAFETY: the cell is this thread's, and nothing refers into it.
        unsafe { (*local().mpi.outer.as_ptr()).return_slot = 0 };
    }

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
        let deleting = [MPI_Finalize, MPI_Comm_free, MPI_Comm_disconnect, MPI_Win_free, MPI_Type_free];
        let copying =
            [MPI_Comm_dup, MPI_Comm_dup_with_info, MPI_Comm_idup, MPI_Comm_idup_with_info, MPI_Type_dup];
        deleting.iter().chain(&copying).any(|id| *id as usize == self.function)
    }
}

/// The thread is ending.
pub fn end_thread() {
    recorder::give_up_slot();
    local().mpi.handles.release();
    local().mpi.statuses.release();
    check::end_thread();
}

/// Every export comes here.
extern "C" fn dispatch<const INDEX: usize>(frame: &mut Frame, entry: Entry, frame_pointer: u64) -> c_int {
    if const { exports::arity_if_frequent(INDEX).is_none() } {
        intercept(frame, entry, frame_pointer)
    } else if const { INDEX == SEND }
        && let Some(error) = send_at_once(frame, entry)
    {
        error
    } else {
        intercept_frequent::<INDEX>(frame, entry, frame_pointer)
    }
}

/// The library, if a call needs nothing but to be recorded.
#[inline(always)]
fn library_for_plain_call() -> Option<&'static Library> {
    library::active().filter(|_| local().mpi.outer.get().return_slot == 0 && !check::is_on())
}

/// What runs before `MPI_Send` reaches the library adds to each message's latency. This way is for a
/// send for which nothing has to be looked up.
#[inline(always)]
fn send_at_once(frame: &mut Frame, entry: Entry) -> Option<c_int> {
    let (entry, site, function) = (entry.with_function(SEND), frame.site(), &const { FUNCTIONS[SEND] });
    let library = library_for_plain_call().filter(|it| !it.may_contain(site))?;
    let (target, mut recorder, outer) =
        (entry.global_target()?, Recorder::if_claimed()?, Outer::of(frame, SEND));
    // Otherwise it would be loaded together with the peer.
    let tag = frame.word(function.signature.position(b'g')?) as i32;
    let call = Invocation::new(&mut frame.words, entry, target, site, library).specialised(function);
    let object = objects::remembered(&call)?;
    local().mpi.outer.set(outer);
    messages::enter_plain_send(
        &call,
        &mut recorder,
        Call { object: object.id, tag, ..call.describe_side(*b"ntpg") },
    );
    let error = call.run();
    Some(end_send_at_once(frame, library, object.index, error))
}

/// It finds anew what it needs, so that little has to be saved before the send.
#[inline(never)]
fn end_send_at_once(frame: &mut Frame, library: &'static Library, object: usize, error: c_int) -> c_int {
    let Some(mut recorder) = Recorder::if_claimed() else { return error };
    let call = Invocation::new(&mut frame.words, Entry::new(SEND, 0), 0, 0, library);
    messages::leave_plain_send(
        &call.specialised(&const { FUNCTIONS[SEND] }),
        &mut recorder,
        Some(object),
        error,
    );
    Outer::leave(&mut recorder);
    error
}

/// The functions that programs call in inner loops get a copy of the recording in which all that follows
/// from the signature is worked out beforehand.
#[inline(never)]
extern "C" fn intercept_frequent<const INDEX: usize>(
    frame: &mut Frame,
    entry: Entry,
    frame_pointer: u64,
) -> c_int {
    let (entry, function) = (entry.with_function(INDEX), &const { FUNCTIONS[INDEX] });
    if let Some(library) = library_for_plain_call()
        && let Some(target) = entry.known_target(frame.caller)
        && let Some(mut recorder) = Recorder::if_claimed()
    {
        local().mpi.outer.set(Outer::of(frame, INDEX));
        let (mut words, site) =
            (frame.first_words(function.signature.length()), library.site(frame, frame_pointer));
        let error = record(
            &mut Invocation::new(&mut words, entry, target, site, library).specialised(function),
            &mut recorder,
        );
        Outer::leave(&mut recorder);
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
    local().mpi.outer.set(Outer::of(frame, index));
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
