//! Sends, receives and probes; and accesses to files and windows, of which only the buffers matter.

use core::ffi::c_int;

use bytemuck::{Pod, Zeroable};
use rankscope_record::check::{ANY, Data, Transfer, argument, kind, outcome};
use rankscope_record::mpi::functions::{Action, Id, Mode};

use super::super::invocation::Invocation;
use super::super::messages::Status;
use super::arguments::{self, Invalid};
use super::events::{self, Company, Origin};
use super::loans::{self, Term};
use super::region::Region;
use super::requests::{self, Request};
use super::sites::Site;
use super::{Run, State, state, this_thread, types};

/// A send or a receive, before it begins. Its buffer is empty if its count is 0.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
pub struct Half {
    /// Its object is 0 if the agent is not to be told.
    pub transfer: Transfer,
    pub region: Region,
}

impl Half {
    pub fn has_wildcard(&self) -> bool {
        self.transfer.object != 0 && (self.transfer.peer == ANY || self.transfer.tag == ANY)
    }
}

impl State {
    fn buffer(
        &self,
        call: &Invocation,
        letters: [u8; 3],
        is_written: bool,
    ) -> Result<(Data, Region), Invalid> {
        let [buffer, count, datatype] = letters;
        let count = call.count(count).unwrap_or(1);
        let datatype = self.datatype(count, call.handle(datatype).unwrap_or(0))?;
        let region = self.region((call.word(buffer).unwrap_or(0), 0), count, datatype, is_written)?;
        Ok((types::data(count, datatype), region.unwrap_or(Region::zeroed())))
    }

    fn half(&self, call: &Invocation, company: Option<Company>, is_receive: bool) -> Result<Half, Invalid> {
        let (letters, constants) = (if is_receive { *b"PG" } else { *b"pg" }, &call.library.constants);
        let [Some(peer), Some(tag)] = letters.map(|letter| call.int(letter)) else {
            return Ok(Half::zeroed());
        };
        if peer == constants.proc_null {
            return Ok(Half::zeroed());
        }
        let is_any = is_receive && peer == constants.any_source;
        if !is_any {
            arguments::rank(
                if is_receive { argument::SOURCE } else { argument::DESTINATION },
                peer,
                company,
            )?;
        }
        self.constants.tag(tag, is_receive)?;
        let (data, region) = match (is_receive && call.word(b'B').is_some(), call.word(b'b')) {
            (true, _) => self.buffer(call, *b"BNT", true)?,
            (false, Some(_)) => self.buffer(call, *b"bnt", is_receive)?,
            (false, None) => (Data::UNKNOWN, Region::zeroed()),
        };
        let (object, peer) = (company.map_or(0, |it| it.id), if is_any { ANY } else { peer });
        Ok(Half { transfer: Transfer { operation: 0, object, peer, tag, thread: 0, data }, region })
    }

    fn halves(&self, call: &Invocation, company: Option<Company>) -> Result<[Half; 2], Invalid> {
        arguments::handles(call)?;
        let [mut send, receive] = [self.half(call, company, false)?, self.half(call, company, true)?];
        // `MPI_Sendrecv_replace` has one buffer for both.
        if call.word(b'B').is_none() && receive.region.count != 0 {
            send.region.count = 0;
        }
        Ok([send, receive])
    }

    fn post(&mut self, kind: u16, origin: Origin, transfer: &mut Transfer) {
        if transfer.object != 0 {
            (transfer.operation, transfer.thread) = (self.next_operation(), this_thread().number.get());
            self.emit(kind, origin, transfer);
        }
    }
}

impl Request {
    /// Lends the buffers, and tells the agent.
    pub fn begin(&mut self, is_blocking: bool) {
        self.ticket = if is_blocking { 0 } else { state().loans.ticket() };
        let regions = self.halves.map(|half| half.region);
        let present = usize::from(regions[0].count == 0)..1 + usize::from(regions[1].count != 0);
        loans::lend(
            &regions[present],
            self.origin,
            if is_blocking { Term::Call } else { Term::Message(self.ticket) },
        );
        let mut state = state();
        for (half, kind) in self.halves.iter_mut().zip([kind::SEND, kind::RECEIVE]) {
            state.post(kind, self.origin, &mut half.transfer);
        }
    }
}

/// Makes the call with a status, even if the program wants none.
fn run_with_status(call: &mut Invocation, run: Run) -> (c_int, Option<[i32; 2]>) {
    let (mut own, given) = (Status::default(), call.word(b's'));
    if given == Some(call.library.constants.status_ignore) {
        call.set(b's', own.as_mut_ptr() as usize);
    }
    let error = run(call);
    let is_filled = error == 0 || call.library.is_truncation(error);
    let found = call.address(b's').filter(|_| is_filled).map(|status| call.library.envelope(status));
    core::hint::black_box(&mut own);
    (error, found)
}

/// Makes a call whose arguments are invalid.
#[cold]
fn run_invalid(call: &mut Invocation, site: &mut Site, invalid: Invalid, object: u64, run: Run) -> c_int {
    arguments::report(site, invalid);
    let error = run(call);
    // The library has let it pass, and we do not know what it has made of it.
    if error == 0 {
        state().emit(kind::LOST_TRACK, Origin::NONE, &object);
    }
    error
}

fn finish(call: &mut Invocation, site: &mut Site, request: Request, run: Run) -> c_int {
    let origin = request.origin;
    let (error, envelope) = match request.halves[1].has_wildcard() {
        true => run_with_status(call, run),
        false => (run(call), None),
    };
    if error == 0 && call.function.mode == Mode::Immediate {
        requests::open(call, site, request);
    } else {
        let has_happened = error == 0 || call.library.is_truncation(error);
        let outcome = if has_happened { outcome::AWAITED } else { outcome::FAILED };
        state().conclude(&request, origin, outcome, envelope);
    }
    error
}

pub fn transfer(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    loans::inspect(site);
    let (origin, company) = (site.origin(), events::company(call));
    let halves = state().halves(call, company);
    let mut request = match halves {
        Ok(halves) => Request::of(origin, halves),
        Err(invalid) => return run_invalid(call, site, invalid, company.map_or(0, |it| it.id), run),
    };
    if call.function.mode == Mode::Persistent {
        let error = run(call);
        if error == 0 {
            requests::open(call, site, request);
        }
        return error;
    }
    request.begin(call.function.mode == Mode::Blocking);
    finish(call, site, request, run)
}

pub fn probe(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    let company = events::company(call);
    let halves = state().halves(call, company);
    let mut half = match halves {
        Ok([_, half]) => half,
        Err(invalid) => return run_invalid(call, site, invalid, company.map_or(0, |it| it.id), run),
    };
    if call.function.mode == Mode::Poll || half.transfer.peer == ANY {
        let mut state = state();
        if !core::mem::replace(&mut state.is_opportunist, true) {
            state.emit(kind::OPPORTUNIST, Origin::NONE, &0_u64);
        }
    }
    if call.word(b'm').is_none() || half.transfer.object == 0 {
        return run(call);
    }
    let (error, envelope) = run_with_status(call, run);
    if error == 0
        && call.has_succeeded()
        && let Some(([source, tag], message)) = envelope.zip(call.handle_at(b'm', 0))
    {
        let origin = site.origin();
        (half.transfer.peer, half.transfer.tag) = (source, tag);
        let mut state = state();
        state.post(kind::RECEIVE, origin, &mut half.transfer);
        state.requests.add_message(message, Request::of(origin, [Half::zeroed(), half]));
    }
    error
}

pub fn receive_taken(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    loans::inspect(site);
    let (origin, mut guard) = (site.origin(), state());
    let taken = call.handle_at(b'M', 0).and_then(|message| guard.requests.take_message(message));
    let buffer = guard.buffer(call, *b"BNT", true);
    drop(guard);
    let Some(mut request) = taken.map(|taken| Request::of(origin, taken.halves)) else { return run(call) };
    let half = &mut request.halves[1];
    match buffer {
        Ok(buffer) => (half.transfer.data, half.region) = buffer,
        Err(invalid) => arguments::report(site, invalid),
    }
    let (is_blocking, mut guard) = (call.function.mode == Mode::Blocking, state());
    guard.emit(kind::TAKE, origin, &half.transfer);
    request.ticket = guard.loans.ticket();
    drop(guard);
    if half.region.count != 0 {
        loans::lend(
            &[half.region],
            origin,
            if is_blocking { Term::Call } else { Term::Message(request.ticket) },
        );
    }
    finish(call, site, request, run)
}

/// Of a file or a window.
pub fn access(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    loans::inspect(site);
    let (origin, is_remote) = (site.origin(), call.function.action == Action::RemoteAccess);
    let is_written = call.word(b'N').is_some();
    // The operand of an atomic operation may be absent, and one for no process means nothing.
    let is_plain =
        call.index != Id::MPI_Fetch_and_op as usize && call.index != Id::MPI_Compare_and_swap as usize;
    let has_buffer = call.word(b'n').is_some() || is_written;
    let is_used = is_plain && has_buffer && call.int(b'p') != Some(call.library.constants.proc_null);
    let buffer =
        is_used.then(|| state().buffer(call, if is_written { *b"BNT" } else { *b"bnt" }, is_written));
    let mut request = Request::new(origin);
    match buffer {
        Some(Err(invalid)) => arguments::report(site, invalid),
        Some(Ok((_, region))) if region.count != 0 => {
            let mut state = state();
            let term = match call.function.mode {
                // A flush ends it as well as a wait does.
                Mode::Immediate if is_remote => Term::Epoch(0),
                Mode::Immediate => {
                    request.ticket = state.loans.ticket();
                    Term::Request(request.ticket)
                }
                _ if is_remote => Term::Epoch(requests::epoch_ticket(call)),
                _ => Term::Call,
            };
            drop(state);
            loans::lend(&[region], origin, term);
        }
        _ => {}
    }
    finish(call, site, request, run)
}
