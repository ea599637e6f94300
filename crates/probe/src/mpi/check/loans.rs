//! Buffers that MPI has been given: whether they are large enough and apart, and whether the program
//! leaves them alone until it has them back.

use rankscope_record::check::{Extent, StackFrame, fault, kind};
use rankscope_record::mpi::table::mix;

use super::blocks::{self, Block};
use super::events::Origin;
use super::region::{PARTS, Region};
use super::sites::{self, Site};
use super::{State, state, this_thread};
use crate::arch::local;

/// Buffers beyond so many in flight are not watched.
const LOANS: usize = 2048;
const MOST_PAIRS: usize = 1 << 16;
const REMEMBERED: usize = 4096;

#[derive(Clone, Copy)]
struct Loan {
    region: Region,
    origin: Origin,
    allocated: u16,
    is_on_heap: bool,
    /// Its end is only roughly known, so it counts for no overlap.
    is_lax: bool,
    has_sums: bool,
    sums: [u64; PARTS],
    /// On a stack: the thread, and the place and value of its frame's return address.
    thread: u64,
    return_slot: u64,
    return_address: u64,
}

pub struct Loans {
    /// How many slots are in use, up to the last that is.
    extent: usize,
    on_stacks: usize,
    last_ticket: u64,
    /// What every search reads: a ticket, which is 0 in a free slot, and the bounds.
    spans: [(u64, u64, u64); LOANS],
    all: [Loan; LOANS],
    /// Hashes of pairs of regions that do not overlap, and of extents that the agent has been told.
    settled: [u64; REMEMBERED],
    window: [u8; 1 << 16],
}

impl Loans {
    pub fn ticket(&mut self) -> u64 {
        self.last_ticket += 1;
        self.last_ticket
    }

    fn within(&self, from: usize, low: u64, high: u64) -> Option<usize> {
        let mut spans = self.spans[..self.extent].iter().enumerate().skip(from);
        spans.find(|(_, it)| it.0 != 0 && it.1 < high && low < it.2).map(|(index, _)| index)
    }

    pub fn has_any_in(&self, block: &Block) -> bool {
        self.within(0, block.start, block.end()).is_some()
    }

    fn remove(&mut self, index: usize) {
        self.spans[index].0 = 0;
        self.on_stacks -= usize::from(self.all[index].return_slot != 0);
        while self.extent > 0 && self.spans[self.extent - 1].0 == 0 {
            self.extent -= 1;
        }
    }

    /// Notes it, and says whether it was new.
    fn settle(&mut self, hash: u64) -> bool {
        core::mem::replace(&mut self.settled[hash as usize % REMEMBERED], hash) != hash
    }
}

/// Where a region lies.
#[derive(Clone, Copy)]
enum Home {
    Heap(Block),
    Stack(StackFrame),
    Elsewhere,
}

impl State {
    fn overlap(&mut self, a: &Region, b: &Region) -> bool {
        let ((low, high), other) = (a.bounds(), b.bounds());
        if a.is_written | b.is_written == 0 || low >= other.1 || other.0 >= high {
            return false;
        }
        let relation = a.relation_to(b);
        let is_known = self.loans.settled[relation as usize % REMEMBERED] == relation;
        let overlaps = !is_known && a.overlaps(b, &self.types.stripes);
        if !overlaps {
            self.loans.settle(relation);
        }
        overlaps
    }

    fn sums(&mut self, loan: &Loan) -> Option<[u64; PARTS]> {
        let (low, high) = loan.region.bounds();
        let is_in_own_frame =
            loan.return_slot != 0 && high <= loan.return_slot && loan.thread == this_thread().number.get();
        let is_mapped = loan.is_on_heap || (is_in_own_frame && local().holds(low as usize, 1));
        // SAFETY: a loan ends when its block is freed, and a thread's own frames are mapped.
        unsafe { loan.region.digest(&self.types.stripes, is_mapped, &mut self.loans.window) }
    }

    /// Says whether it fits, as far as we can tell here.
    fn measure(&mut self, region: &Region, home: Home, origin: Origin) -> bool {
        let (start, end) = region.bounds();
        let is_scattered = region.shape.is_scattered != 0;
        let first_end = if is_scattered { Region { count: 1, ..*region }.bounds().1 } else { start };
        let frame = match home {
            Home::Heap(block) => {
                if end > block.end() && first_end <= block.end() {
                    let numbers = [region.is_written, end - start, block.end() - start].map(|it| it as i64);
                    self.fault(fault::OVERRUN, origin, Origin::NONE, block.site as u16, numbers);
                }
                return end <= block.end();
            }
            Home::Stack(frame) => frame,
            Home::Elsewhere => StackFrame::default(),
        };
        let words = [origin.site.into(), start.wrapping_sub(frame.top), end - start, region.is_written];
        if first_end < end && self.loans.settle(words.into_iter().fold(2, |hash, word| mix(hash ^ word))) {
            self.emit(
                kind::EXTENT,
                origin,
                &Extent { start, first_end, end, is_written: region.is_written, frame },
            );
        }
        true
    }

    fn compare_with_loans(&mut self, region: &Region, origin: Origin, ticket: u64) {
        let ((low, high), mut from) = (region.bounds(), 0);
        while let Some(index) = self.loans.within(from, low, high) {
            from = index + 1;
            let Loan { region: lent, origin: earlier, is_lax, .. } = self.loans.all[index];
            if !is_lax && self.loans.spans[index].0 != ticket && self.overlap(region, &lent) {
                let numbers = [region.is_written as i64, lent.is_written as i64, 0];
                self.fault(fault::OVERLAP, origin, earlier, 0, numbers);
                // That it changes is no news now.
                return self.loans.all[index].has_sums = false;
            }
        }
    }

    fn add_loan(&mut self, ticket: u64, mut loan: Loan) -> Option<()> {
        let index = (0..LOANS).find(|&index| self.loans.spans[index].0 == 0)?;
        if let Some(sums) = loan.has_sums.then(|| self.sums(&loan)).flatten() {
            loan.sums = sums;
        } else {
            loan.has_sums = false;
        }
        let ((low, high), loans) = (loan.region.bounds(), &mut self.loans);
        (loans.spans[index], loans.all[index]) = ((ticket, low, high), loan);
        loans.extent = loans.extent.max(index + 1);
        loans.on_stacks += usize::from(loan.return_slot != 0);
        Some(())
    }

    /// Ends the loans with this ticket. `end` is the call that has learnt of their end, if one has.
    pub fn take_back(&mut self, ticket: u64, end: Option<Origin>) {
        for index in (0..self.loans.extent).rev().filter(|_| ticket != 0) {
            if self.loans.spans[index].0 != ticket {
                continue;
            }
            let loan = self.loans.all[index];
            self.loans.remove(index);
            if let Some(end) = end.filter(|_| loan.has_sums)
                && let Some(sums) = self.sums(&loan)
                && let Some(part) = (0..PARTS).find(|&part| sums[part] != loan.sums[part])
            {
                let (size, first) = (loan.region.bytes(), part as i64 * loan.region.part_size());
                let numbers = [first, size.min(first + loan.region.part_size()), size];
                self.fault(fault::CHANGED, loan.origin, end, loan.allocated, numbers);
            }
        }
    }

    pub fn recall_loans_in(&mut self, block: &Block, free: Origin) {
        let mut from = 0;
        while let Some(index) = self.loans.within(from, block.start, block.end()) {
            from = index + 1;
            let Loan { region, origin, .. } = self.loans.all[index];
            // A datatype that holds addresses may span blocks that it does not touch.
            if (block.start..block.end()).contains(&self.loans.spans[index].1) {
                self.fault(fault::FREED, origin, free, block.site as u16, [region.is_written as i64, 0, 0]);
                self.loans.remove(index);
            }
        }
    }
}

/// Finds the buffers whose function has returned.
pub fn check_frames(site: &mut Site) {
    if state().loans.on_stacks == 0 {
        return;
    }
    let (origin, sp) = (site.origin(), site.stack_pointer());
    let (mut state, thread) = (state(), this_thread().number.get());
    // On a coroutine's stack, the stack pointer says nothing of the thread's own.
    for index in (0..state.loans.extent).rev().filter(|_| local().holds(sp as usize, 0)) {
        let ((ticket, low, _), loan) = (state.loans.spans[index], &state.loans.all[index]);
        // SAFETY: the slot was a frame's of this thread, whose stack stays mapped.
        let is_replaced = || unsafe { *(loan.return_slot as *const u64) } != loan.return_address;
        if ticket != 0 && loan.return_slot != 0 && loan.thread == thread && (low < sp || is_replaced()) {
            let (lender, is_written) = (loan.origin, loan.region.is_written as i64);
            state.loans.remove(index);
            state.fault(fault::RETURNED, lender, origin, 0, [is_written, 0, 0]);
        }
    }
}

/// For how long MPI has a call's buffers.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Call,
    /// Until the loans with this ticket are taken back.
    Request(u64),
    Epoch(u64),
}

/// Checks the buffers of one call, which `origin` has named.
pub fn lend(regions: &[Region], origin: Origin, term: Term) {
    let (Term::Request(ticket) | Term::Epoch(ticket)) = term else {
        return lend_as(regions, origin, 0, false);
    };
    lend_as(regions, origin, ticket, term == Term::Epoch(ticket));
}

fn lend_as(regions: &[Region], origin: Origin, ticket: u64, is_lax: bool) {
    let mut all_fit = true;
    for region in regions {
        let (low, high) = region.bounds();
        let frame = sites::frame_around(low);
        let block = || blocks::around(low, ticket != 0).map_or(Home::Elsewhere, Home::Heap);
        let (home, mut state) = (frame.map_or_else(block, Home::Stack), state());
        let fits = state.measure(region, home, origin);
        all_fit &= fits;
        // What lies past the end of a buffer would seem to overlap or change.
        if !fits && region.shape.is_scattered == 0 {
            continue;
        }
        if !is_lax {
            state.compare_with_loans(region, origin, ticket);
        }
        if ticket == 0 {
            continue;
        }
        let block = if let Home::Heap(block) = home { Some(block) } else { None };
        let return_slot = frame.map_or(0, |frame| frame.top - 8);
        let loan = Loan {
            region: *region,
            origin,
            allocated: block.map_or(0, |it| it.site as u16),
            is_on_heap: block.is_some_and(|it| high <= it.end()),
            is_lax,
            has_sums: region.is_written == 0,
            sums: [0; PARTS],
            thread: this_thread().number.get(),
            return_slot,
            // SAFETY: the unwinder has just read the slot.
            return_address: frame.map_or(0, |_| unsafe { *(return_slot as *const u64) }),
        };
        state.add_loan(ticket, loan);
    }
    if regions.len() > 1 && all_fit && !is_lax {
        let mut state = state();
        let pairs = (0..regions.len()).flat_map(|a| (0..a).map(move |b| (&regions[a], &regions[b])));
        if let Some((a, b)) = pairs.take(MOST_PAIRS).find(|(a, b)| state.overlap(a, b)) {
            state.fault(
                fault::ALIASED,
                origin,
                Origin::NONE,
                0,
                [(a.is_written & b.is_written) as i64, 0, 0],
            );
        }
    }
}
