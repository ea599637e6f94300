//! Requests, from the call that makes one to the call in which the program learns of its end.
//!
//! Libraries give one shared handle for all operations that are complete at once. Those are told apart
//! by where the program keeps the handle. Where that fails, we stop relying on any that might be meant.

use core::ffi::c_int;
use core::slice;

use bytemuck::{Pod, Zeroable};
use rankscope_record::check::{fault, kind, outcome};
use rankscope_record::layout::abi;
use rankscope_record::mpi::functions::{Action, FUNCTIONS, Function, Mode, Quorum};
use rankscope_record::mpi::table::Table;

use super::super::invocation::Invocation;
use super::super::lifecycle::number_of;
use super::super::messages::Status;
use super::events::Origin;
use super::sites::Site;
use super::transfers::Half;
use super::{Run, State, give_up, loans, sessions, state, this_thread};
use crate::arch::local;

const REQUESTS: usize = 1 << 15;
/// They are searched one by one.
const MOST_SHARED: usize = 512;
/// Added to the handle of a message that a probe has taken.
const MESSAGE: u64 = 1 << 62;

#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Request {
    /// What it sends, or its collective; and what it receives.
    pub halves: [Half; 2],
    /// That of its loans.
    pub ticket: u64,
    /// Where the program was given the handle, or 0.
    kept_at: u64,
    pub origin: Origin,
    /// The program has not learnt of its end.
    is_active: u8,
    is_cancelled: u8,
    /// The program may have completed it, and not the one that we took it to mean.
    is_doubtful: u8,
    is_shared: u8,
}

impl Request {
    pub fn new(origin: Origin) -> Self {
        Self::of(origin, Zeroable::zeroed())
    }

    pub fn of(origin: Origin, halves: [Half; 2]) -> Self {
        Self { origin, halves, is_active: 1, ..Self::zeroed() }
    }

    fn function(&self) -> &'static Function {
        &FUNCTIONS[usize::from(self.origin.function) % FUNCTIONS.len()]
    }

    fn needs_status(&self) -> bool {
        self.is_active != 0 && (self.is_cancelled != 0 || self.halves[1].has_wildcard())
    }

    /// One for no process does nothing, so it is not missed.
    fn is_void(&self) -> bool {
        matches!(self.function().action, Action::Send(_) | Action::Receive | Action::SendReceive)
            && self.halves.iter().all(|half| half.transfer.object == 0 && half.region.count == 0)
    }
}

pub struct Requests {
    shared: usize,
    /// Some shared ones are not in the table, so no other is sure to be the one that a call means.
    has_untracked: bool,
    /// A request that is never missed has been among the doubtful ones.
    has_void: bool,
    table: Table<Request, REQUESTS>,
}

/// A handle that a call was given, with its request unless it is shared or unknown.
#[derive(Clone, Copy)]
struct Given {
    handle: u64,
    index: Option<usize>,
}

impl Requests {
    pub fn add_message(&mut self, message: u64, request: Request) {
        if self.table.insert(message | MESSAGE, request).is_none() {
            give_up();
        }
    }

    pub fn take_message(&mut self, message: u64) -> Option<Request> {
        let index = self.table.find(message | MESSAGE)?;
        self.table.remove(index);
        Some(*self.table.at(index))
    }

    /// Only before the call, after which the library may give the handle to another thread's request.
    fn find(&self, call: &Invocation, handle: u64) -> Given {
        let is_own = handle != call.library.null_request && !call.library.is_shared_request(handle);
        Given { handle, index: is_own.then(|| self.table.find(handle)).flatten() }
    }

    fn remove(&mut self, index: usize) {
        self.shared -= usize::from(self.table.at(index).is_shared);
        self.table.remove(index);
    }
}

/// The address of the program's `index`th handle. A binding's own copy is at no place that lasts.
fn place_of(call: &Invocation, site: &mut Site, letter: u8, index: usize) -> u64 {
    let address =
        call.word(letter).unwrap_or(0) + index * if call.library.abi == abi::OPEN_MPI { 8 } else { 4 };
    let is_copy = local().holds(address, 1) && (address as u64) < site.stack_pointer();
    if is_copy { 0 } else { address as u64 }
}

impl State {
    /// Tells the agent that the request is over, and takes its buffers back.
    pub fn conclude(&mut self, request: &Request, end: Origin, outcome: u64, envelope: Option<[i32; 2]>) {
        let has_ended = matches!(outcome, outcome::AWAITED | outcome::NOTICED);
        self.take_back(request.ticket, has_ended.then_some(end));
        for (half, envelope) in request.halves.iter().zip([None, envelope]) {
            if outcome == outcome::FAILED && half.transfer.operation != 0 {
                self.emit(kind::LOST_TRACK, end, &half.transfer.object);
            }
            self.done(end, half.transfer.operation, outcome, envelope);
        }
    }

    /// Up to this call it was in flight for certain, and from now on it may not be.
    fn doubt(&mut self, index: usize, end: Origin) {
        let request = *self.requests.table.at(index);
        self.take_back(request.ticket, Some(end).filter(|_| !self.requests.has_untracked));
        self.conclude(&request, end, outcome::RELEASED, None);
        self.requests.has_void |= request.is_void();
        let request = self.requests.table.at(index);
        (request.is_doubtful, request.ticket) = (1, 0);
        request.halves.iter_mut().for_each(|half| half.transfer.operation = 0);
    }

    /// The request that a call means by a shared handle. `count` is how many such it ends.
    fn choose_shared(&mut self, handle: u64, place: u64, count: usize, end: Origin) -> Option<usize> {
        let table = &self.requests.table;
        let kept_there =
            || table.all(handle).filter(|&it| place != 0 && table.slots[it].value.kept_at == place);
        let (first, rivals) = (kept_there().next(), kept_there().count());
        let chosen = first.or_else(|| table.all(handle).last())?;
        let is_sure = rivals == 1 || table.all(handle).nth(count).is_none();
        if !is_sure || self.requests.has_untracked {
            let is_trusted = |state: &State, it: usize| state.requests.table.slots[it].value.is_doubtful == 0;
            let next = |state: &State| state.requests.table.all(handle).find(|&it| is_trusted(state, it));
            while let Some(index) = next(self) {
                self.doubt(index, end);
            }
        }
        Some(chosen)
    }
}

/// Notes the request that `call` has given.
pub fn open(call: &Invocation, site: &mut Site, mut request: Request) {
    let Some(handle) = call.handle_at(b'q', 0).filter(|&it| it != call.library.null_request) else {
        return state().conclude(&request, request.origin, outcome::RELEASED, None);
    };
    request.kept_at = place_of(call, site, b'q', 0);
    request.is_active = (call.function.mode != Mode::Persistent).into();
    request.is_shared = call.library.is_shared_request(handle).into();
    let mut state = state();
    let has_room = request.is_shared == 0 || state.requests.shared < MOST_SHARED;
    if has_room && state.requests.table.insert(handle, request).is_some() {
        state.requests.shared += usize::from(request.is_shared);
    } else if request.is_active == 0 {
        give_up();
    } else {
        state.requests.has_untracked |= request.is_shared != 0;
        state.conclude(&request, request.origin, outcome::RELEASED, None);
    }
}

/// The library overwrites the handles of requests that complete.
fn copy_handles<'a>(call: &Invocation) -> Option<&'a [Given]> {
    let count = call.request_count();
    let start = this_thread().handles.get(size_of::<Given>() * count.max(1))? as *mut Given;
    // SAFETY: there is room for so many, and only this call uses it.
    unsafe {
        // The program's array may be unreadable, and the lock must not be held if that is fatal.
        (0..count).for_each(|at| {
            start.add(at).write(Given { handle: call.handle_at(b'Q', at).unwrap_or(0), index: None })
        });
        let (handles, state) = (slice::from_raw_parts_mut(start, count), state());
        handles.iter_mut().for_each(|given| *given = state.requests.find(call, given.handle));
        Some(handles)
    }
}

/// The address of the statuses, which are ours if the program wants none and we do.
fn statuses(call: &mut Invocation, handles: &[Given]) -> Option<usize> {
    let (letter, count) = if call.word(b'S').is_some() { (b'S', handles.len()) } else { (b's', 1) };
    let (constants, state) = (&call.library.constants, state());
    if call.word(letter) != Some(constants.status_ignore) {
        return call.address(letter);
    }
    handles
        .iter()
        .filter_map(|it| it.index)
        .find(|&it| state.requests.table.slots[it].value.needs_status())?;
    let own = this_thread().statuses.get(4 * constants.status_length * count)?;
    call.set(letter, own);
    Some(own)
}

/// One request that a call has ended.
struct Ending {
    given: Given,
    place: u64,
    /// How many more with a shared handle the call ends, itself included.
    shared_left: usize,
    status: Option<usize>,
    outcome: u64,
    /// Its handle stays valid, as after `MPI_Request_get_status`.
    stays: bool,
}

fn end(call: &Invocation, origin: Origin, ending: Ending) -> Option<()> {
    let Ending { given, place, shared_left, status, mut outcome, stays } = ending;
    let (library, mut guard) = (call.library, state());
    let index = match library.is_shared_request(given.handle) {
        true => guard.choose_shared(given.handle, place, shared_left, origin)?,
        false => given.index?,
    };
    let (request, is_freed) = (*guard.requests.table.at(index), call.function.action == Action::FreeRequest);
    if is_freed || (!stays && request.function().mode != Mode::Persistent) {
        guard.requests.remove(index);
    } else {
        let kept = guard.requests.table.at(index);
        (kept.is_active, kept.is_cancelled, kept.ticket) = (0, 0, 0);
        kept.halves.iter_mut().for_each(|half| half.transfer.operation = 0);
    }
    drop(guard);
    if request.is_cancelled != 0 {
        outcome = match status.and_then(|status| number_of(library.functions.test_cancelled, status as u64)) {
            Some(0) => outcome::NOTICED,
            Some(_) => outcome::CANCELLED,
            None => outcome::FAILED,
        };
    }
    // The standard leaves the status of a send-and-receive's request open.
    let status =
        status.filter(|_| request.halves[1].has_wildcard() && request.function().action == Action::Receive);
    state().conclude(&request, origin, outcome, status.map(|status| library.envelope(status)));
    Some(())
}

pub fn complete(call: &mut Invocation, site: &mut Site, quorum: Quorum, run: Run) -> c_int {
    let (library, is_poll) = (call.library, call.function.mode == Mode::Poll);
    if !is_poll {
        loans::inspect(site);
    }
    let Some(handles) = copy_handles(call) else {
        give_up();
        return run(call);
    };
    let statuses = statuses(call, handles);
    let error = run(call);
    let is_single = handles.len() == 1 && quorum == Quorum::All && call.word(b's').is_some();
    let has_failed = error != 0 && !(is_single && library.is_truncation(error));
    let count = match quorum {
        // Some may have ended, and of a persistent one we cannot tell.
        _ if error != 0 => handles.len(),
        _ if !call.has_succeeded() => 0,
        Quorum::All => handles.len(),
        Quorum::Any => 1,
        Quorum::Some => call.int_at(b'j', 0).unwrap_or(0).max(0) as usize,
    };
    let position = |nth: usize| match quorum {
        Quorum::Any if error == 0 => call.int_at(b'i', 0).unwrap_or(-1) as usize,
        Quorum::Some if error == 0 => call.int_at(b'J', nth).unwrap_or(-1) as usize,
        _ => nth,
    };
    let is_real = |given: &&Given| given.handle != library.null_request;
    let ended = (0..count).filter_map(|nth| Some((nth, *handles.get(position(nth)).filter(is_real)?)));
    if ended.clone().next().is_none() {
        return error;
    }
    if is_poll {
        loans::inspect(site);
    }
    let had_choice = is_poll || (quorum != Quorum::All && handles.iter().filter(is_real).count() > 1);
    let outcome = match (has_failed, had_choice) {
        (true, _) => outcome::RELEASED,
        (_, true) => outcome::NOTICED,
        _ => outcome::AWAITED,
    };
    let (origin, mut counted) = (site.origin(), (0, 0));
    for (nth, given @ Given { handle, .. }) in ended.clone() {
        if library.is_shared_request(handle) && counted.0 != handle {
            counted = (handle, ended.clone().filter(|it| it.0 >= nth && it.1.handle == handle).count());
        }
        let (place, shared_left) = (place_of(call, site, b'Q', position(nth)), counted.1);
        counted.1 -= usize::from(counted.0 == handle);
        let status =
            statuses.filter(|_| !has_failed).map(|it| it + 4 * library.constants.status_length * nth);
        end(call, origin, Ending { given, place, shared_left, status, outcome, stays: false });
    }
    error
}

/// `MPI_Request_get_status`
pub fn peek(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    let Some(handle) = call.handle(b'h') else { return run(call) };
    let (given, mut own) = (state().requests.find(call, handle), Status::default());
    if call.word(b's') == Some(call.library.constants.status_ignore) {
        call.set(b's', own.as_mut_ptr() as usize);
    }
    let error = run(call);
    if error == 0 && call.has_succeeded() {
        let (status, outcome) = (call.address(b's'), outcome::NOTICED);
        end(call, site.origin(), Ending { given, place: 0, shared_left: 1, status, outcome, stays: true });
    }
    core::hint::black_box(&mut own);
    error
}

pub fn start(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    loans::inspect(site);
    let (origin, Some(handles)) = (site.origin(), copy_handles(call)) else {
        give_up();
        return run(call);
    };
    for index in handles.iter().filter_map(|it| it.index) {
        let mut guard = state();
        let mut request = *guard.requests.table.at(index);
        if request.is_active != 0 || request.function().mode != Mode::Persistent {
            site.is_faulted = true;
            guard.fault(fault::RESTARTED, origin, request.origin, 0, [0; 3]);
            request
                .halves
                .iter()
                .for_each(|half| guard.emit(kind::LOST_TRACK, origin, &half.transfer.object));
            continue;
        }
        drop(guard);
        request.begin(false);
        *state().requests.table.at(index) = Request { is_active: 1, ..request };
    }
    let error = run(call);
    let mut state = state();
    for (position, &given) in handles.iter().enumerate() {
        let Given { handle, index: Some(index) } = given else { continue };
        let request = *state.requests.table.at(index);
        if error != 0 {
            state.conclude(&request, origin, outcome::FAILED, None);
        }
        // Open MPI may exchange a request for another as it starts it.
        if let Some(now) = call.handle_at(b'Q', position).filter(|&now| now != handle) {
            state.requests.table.remove(index);
            state.requests.table.insert(now, request);
        }
    }
    error
}

/// `MPI_Cancel` and `MPI_Request_free`. Both act before the call, after which the handle may be another's.
pub fn abandon(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    let (Some(handle), origin) = (call.handle_at(b'Q', 0), site.origin()) else { return run(call) };
    let given = state().requests.find(call, handle);
    if call.function.action == Action::FreeRequest {
        let (place, outcome) = (place_of(call, site, b'Q', 0), outcome::RELEASED);
        end(call, origin, Ending { given, place, shared_left: 1, status: None, outcome, stays: false });
    } else if let Some(index) = given.index {
        let mut state = state();
        let request = state.requests.table.at(index);
        request.is_cancelled = request.is_active;
        // The agent may have paired later messages by the time that we know whether it was sent.
        let object = request.halves[0].transfer.object;
        state.emit(kind::LOST_TRACK, origin, &object);
    }
    run(call)
}

/// That of all the loans to a window. No request's has the highest bit.
pub fn epoch_ticket(call: &Invocation) -> u64 {
    call.object().unwrap_or(0) | 1 << 63
}

/// Any synchronisation of a window may complete what has been put or got.
pub fn end_epoch(call: &Invocation, site: &mut Site) {
    if call.function.name.starts_with("MPI_Win") && call.function.mode != Mode::Poll {
        loans::inspect(site);
        let origin = site.origin();
        state().take_back(epoch_ticket(call), Some(origin));
    }
}

pub fn finalize(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    loans::inspect(site);
    let origin = site.origin();
    // Attributes' callbacks may yet complete requests.
    let error = run(call);
    let mut state = state();
    for index in 0..state.requests.table.extent as usize {
        let slot = state.requests.table.slots[index];
        let is_open = slot.is_used != 0 && slot.value.is_active != 0 && slot.value.is_cancelled == 0;
        // Those that stand for no process may be all that is left of the doubtful ones.
        let is_sure = slot.value.is_doubtful == 0 || !state.requests.has_void;
        if is_open && is_sure && !slot.value.is_void() && !sessions::may_be_used() {
            state.fault(
                fault::LOST_REQUEST,
                slot.value.origin,
                origin,
                0,
                [slot.value.is_doubtful.into(), 0, 0],
            );
        }
    }
    state.emit(kind::FINALIZED, origin, &0_u64);
    super::stop();
    error
}
