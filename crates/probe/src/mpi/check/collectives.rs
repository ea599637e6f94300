//! What each member of a collective sends and receives, from those of its arguments that count there.

use core::ffi::c_int;

use rankscope_record::check::{Collective, Data, Family, MOST_PEERS, argument, kind, outcome};
use rankscope_record::mpi::functions::Mode;
use rankscope_record::mpi::table::mix;

use super::super::invocation::Invocation;
use super::arguments::{self, Invalid};
use super::events::{self, Company};
use super::loans::{self, Term};
use super::region::Region;
use super::requests::{self, Request};
use super::sites::{self, Site};
use super::{Run, State, state, this_thread, types};

/// The letters of a side: buffer, count, datatype, and the arrays of counts, displacements and datatypes.
const SENT: [u8; 6] = *b"bntvdw";
const RECEIVED: [u8; 6] = *b"BNTVDW";

/// In a thread's scratch memory.
#[repr(C)]
struct Plan {
    region_count: usize,
    lengths: [usize; 2],
    regions: [Region; 2 * MOST_PEERS],
    /// What is sent, and what is received.
    lists: [[Data; MOST_PEERS]; 2],
}

struct Planner<'a, 'b> {
    state: &'a State,
    call: &'a Invocation<'b>,
    company: Company,
    plan: &'a mut Plan,
}

impl Planner<'_, '_> {
    fn list(&mut self, is_received: bool, data: Data) {
        let side = usize::from(is_received);
        self.plan.lists[side][self.plan.lengths[side] % MOST_PEERS] = data;
        self.plan.lengths[side] += 1;
    }

    /// Joins it to the one before where it can.
    fn cover(
        &mut self,
        buffer: u8,
        offset: i64,
        count: i64,
        handle: u64,
        is_written: bool,
    ) -> Result<(), Invalid> {
        let (buffer, datatype) = (self.call.word(buffer).unwrap_or(0), self.state.datatype(count, handle)?);
        let Some(region) = self.state.region((buffer, offset), count, datatype, is_written)? else {
            return Ok(());
        };
        let continues = |last: &Region| {
            last.address.wrapping_add(last.count.wrapping_mul(last.shape.extent)) == region.address
                && last.is_written == region.is_written
                && bytemuck::bytes_of(&last.shape) == bytemuck::bytes_of(&region.shape)
        };
        match self.plan.regions[..self.plan.region_count].last_mut() {
            Some(last) if continues(last) => last.count = last.count.saturating_add(count),
            _ => {
                self.plan.regions[self.plan.region_count % (2 * MOST_PEERS)] = region;
                self.plan.region_count += 1;
            }
        }
        Ok(())
    }

    /// A side that has a part for each of `peers`.
    fn side(&mut self, letters: [u8; 6], peers: u32, is_received: bool) -> Result<(), Invalid> {
        let ([buffer, count, datatype, counts, places, datatypes], call) = (letters, self.call);
        if let Some((count, handle)) = call.count(count).zip(call.handle(datatype)) {
            self.list(is_received, types::data(count, self.state.datatype(count, handle)?));
            return self.cover(buffer, 0, count.saturating_mul(peers.into()), handle, is_received);
        }
        for peer in 0..peers as usize {
            let handle = call.handle(datatype).or_else(|| call.handle_at(datatypes, peer)).unwrap_or(0);
            let count = call.count_at(counts, peer).unwrap_or(0);
            let known = self.state.datatype(count, handle)?;
            let nothing = Data { bytes: 0, ..Data::UNKNOWN };
            self.list(
                is_received,
                if count == 0 && known.is_none() { nothing } else { types::data(count, known) },
            );
            let unit = if call.word(datatypes).is_some() { 1 } else { known.map_or(0, |it| it.shape.extent) };
            let offset = call.count_at(places, peer).unwrap_or(0).wrapping_mul(unit);
            self.cover(buffer, offset, count, handle, is_received)?;
        }
        Ok(())
    }

    fn reduction(&mut self, family: Family, is_root: bool) -> Result<(), Invalid> {
        let (call, Company { rank, size, .. }) = (self.call, self.company);
        let (handle, mut total, mut own) = (call.handle(b't').unwrap_or(0), 0_i64, 0);
        for peer in 0..if call.word(b'V').is_some() { size } else { 1 } {
            let count = call.count(b'n').or_else(|| call.count_at(b'V', peer as usize)).unwrap_or(0);
            self.list(false, types::data(count, self.state.datatype(count, handle)?));
            own = if peer == 0 || peer == rank { count } else { own };
            total = total.saturating_add(count);
        }
        if family == Family::ReduceScatter && call.word(b'V').is_none() {
            total = total.saturating_mul(size.into());
        }
        let receives = family != Family::Reduce || is_root;
        if receives && self.state.constants.is_in_place(call, b'b') {
            return self.cover(b'B', 0, total, handle, true);
        }
        self.cover(b'b', 0, total, handle, false)?;
        let receives = receives && (family != Family::ExclusiveScan || rank != 0);
        self.cover(b'B', 0, if receives { own } else { 0 }, handle, true)
    }

    fn fill(&mut self, family: Family) -> Result<(), Invalid> {
        let (call, Company { rank, size, .. }) = (self.call, self.company);
        let is_root = call.int(b'r') == Some(rank as i32);
        let [sends, receives] = [b'b', b'B'].map(|letter| !self.state.constants.is_in_place(call, letter));
        let (sent, received) = match family {
            Family::Other => return Ok(()),
            Family::Broadcast => return self.side(SENT, 1, !is_root),
            Family::Gather => (u32::from(sends || !is_root), if is_root { size } else { 0 }),
            Family::Scatter => (if is_root { size } else { 0 }, u32::from(receives || !is_root)),
            Family::AllGather => (u32::from(sends), size),
            Family::AllToAll => (if sends { size } else { 0 }, size),
            _ => return self.reduction(family, is_root),
        };
        for (letters, peers, is_received) in [(SENT, sent, false), (RECEIVED, received, true)] {
            if peers != 0 {
                self.side(letters, peers, is_received)?;
            }
        }
        // In place, a rank sends what it would have received from itself, or from each peer.
        let length = self.plan.lengths[1];
        let own = (rank as usize).min(length.saturating_sub(1));
        match family {
            Family::AllGather if !sends => self.list(false, self.plan.lists[1][own]),
            Family::AllToAll if !sends => (0..length).for_each(|at| self.list(false, self.plan.lists[1][at])),
            _ => {}
        }
        Ok(())
    }
}

/// Returns the reduction.
fn examine(call: &Invocation, company: Option<Company>, plan: &mut Plan) -> Result<u32, Invalid> {
    arguments::handles(call)?;
    let state = state();
    let reduction = state.constants.reduction(call)?;
    let Some(company) = company.filter(|it| it.remote_size == 0) else { return Ok(0) };
    call.int(b'r').map_or(Ok(()), |root| arguments::rank(argument::ROOT, root, Some(company)))?;
    if company.size as usize <= MOST_PEERS {
        Planner { state: &state, call, company, plan }.fill(Family::of(call.function.name))?;
    }
    Ok(reduction)
}

fn mark(address: u64) -> u32 {
    4096 + (address % 4096) as u32
}

impl State {
    fn reduction_slot(&mut self, handle: u64) -> &mut (u64, u32) {
        &mut self.reductions[mix(handle) as usize % self.reductions.len()]
    }
}

/// A script's functions are behind stand-ins, which tell nothing. So are those outside any binary, such as
/// the trampoline on the stack that leads to a contained procedure of Fortran's.
pub fn create_reduction(call: &mut Invocation, run: Run) -> c_int {
    let error = run(call);
    if error == 0
        && !sites::has_interpreter()
        && let Some((handle, function)) = call.handle_at(b'O', 0).zip(call.word(b'z'))
    {
        let mark = crate::next::binary_at(function).map_or(0, |_| mark(function as u64));
        *state().reduction_slot(handle) = (handle, mark);
    }
    error
}

pub fn collective(call: &mut Invocation, site: &mut Site, run: Run) -> c_int {
    loans::inspect(site);
    requests::end_epoch(call, site);
    let (origin, company) = (site.origin(), events::company(call));
    let Some(plan) = this_thread().work.get(size_of::<Plan>()) else {
        super::give_up();
        return run(call);
    };
    // SAFETY: the memory has this size, any bytes are valid for it, and it is not used after the call.
    let plan = unsafe { &mut *(plan as *mut Plan) };
    (plan.region_count, plan.lengths) = (0, [0; 2]);
    let mut root = call.int(b'r').filter(|_| company.is_some_and(|it| it.remote_size == 0)).unwrap_or(-1);
    let reduction = examine(call, company, plan).unwrap_or_else(|invalid| {
        arguments::report(site, invalid);
        (plan.region_count, plan.lengths, root) = (0, [0; 2], -1);
        0
    });
    let (mut request, is_blocking) = (Request::new(origin), call.function.mode == Mode::Blocking);
    request.ticket = if is_blocking { 0 } else { state().loans.ticket() };
    let regions = &plan.regions[..plan.region_count];
    loans::lend(regions, origin, if is_blocking { Term::Call } else { Term::Request(request.ticket) });
    if let Some(Company { id: object @ 1.., collectives, .. }) = company {
        let (mut state, [sent, received]) = (state(), plan.lengths);
        let (operation, number) = (state.next_operation(), collectives + 1);
        request.halves[0].transfer.operation = operation;
        let known = call.handle(b'O').map(|handle| (handle, *state.reduction_slot(handle)));
        let function_mark = known.filter(|(handle, slot)| *handle == slot.0).map_or(0, |(_, slot)| slot.1);
        let bytes = size_of::<Collective>() + (sent + received) * size_of::<Data>();
        if let Some(mut event) = state.begin(kind::COLLECTIVE, origin, bytes) {
            let lists = plan.lists[0][..sent].iter().chain(&plan.lists[1][..received]);
            let (sent, received) = (sent as u32, received as u32);
            let call_mark = mark(call.site);
            event.add(&Collective {
                operation,
                object,
                number,
                root,
                reduction,
                function_mark,
                call_mark,
                sent,
                received,
            });
            lists.fold(&mut event, |event, data| event.add(data));
        }
    }
    let error = run(call);
    match error {
        0 if !is_blocking => requests::open(call, site, request),
        0 => state().conclude(&request, origin, outcome::AWAITED, None),
        _ => state().conclude(&request, origin, outcome::FAILED, None),
    }
    error
}
