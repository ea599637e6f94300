//! Buffers that MPI has been given: whether they are large enough and apart, and whether the program
//! leaves them alone until it has them back.

use rankscope_record::check::{Extent, StackFrame, fault, kind};
use rankscope_record::mpi::table::mix;

use super::blocks::{self, Block};
use super::events::Origin;
use super::region::{Digest, PARTS, Region};
use super::sites::{self, Site};
use super::watches::{BYTES, WATCHES, Watch};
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
    /// Its index plus one, or 0.
    watch: usize,
    /// On a stack: the thread, and the place and value of its frame's return address.
    thread: u64,
    return_slot: u64,
    frame_top: u64,
    return_address: u64,
}

impl Loan {
    /// A loan ends when its block is freed, and a thread's own frames are mapped.
    fn is_mapped(&self) -> bool {
        let (low, high) = self.region.bounds();
        let is_in_own_frame = high <= self.frame_top && self.thread == this_thread().number.get();
        self.is_on_heap || (is_in_own_frame && local().holds(low as usize, 1))
    }
}

pub struct Loans {
    /// How many slots are in use, up to the last that is.
    extent: usize,
    on_stacks: usize,
    watched: usize,
    watches: [Watch; WATCHES],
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

    fn unwatch(&mut self, index: usize) {
        if let Some(watch) = core::mem::take(&mut self.all[index].watch).checked_sub(1) {
            (self.watches[watch].loan, self.watched) = (0, self.watched - 1);
        }
    }

    fn remove(&mut self, index: usize) {
        self.unwatch(index);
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
        let mut digest = Digest::of(&loan.region);
        let add = |bytes: &[u8]| {
            digest.add(bytes);
            true
        };
        // SAFETY: see `is_mapped`.
        unsafe { loan.region.read(&self.types.stripes, loan.is_mapped(), &mut self.loans.window, add) }?;
        Some(digest.sums)
    }

    /// `now` is the call in progress.
    fn look_at(&mut self, watch: usize, now: Origin) {
        let Some(loan) = self.loans.watches[watch].loan.checked_sub(1).map(|it| &self.loans.all[it]) else {
            return;
        };
        let (mut bytes, mut length, window) = ([0; BYTES], 0, &mut self.loans.window[..BYTES]);
        let copy = |piece: &[u8]| {
            let count = piece.len().min(BYTES - length);
            bytes[length..][..count].copy_from_slice(&piece[..count]);
            length += count;
            length < BYTES
        };
        // SAFETY: see `is_mapped`.
        let is_read =
            unsafe { loan.region.read(&self.types.stripes, loan.is_mapped(), window, copy) }.is_some();
        let (origin, allocated) = (loan.origin, loan.allocated);
        let twice = is_read.then(|| self.loans.watches[watch].look(&bytes)).flatten();
        if !is_read || twice.is_some() || self.loans.watches[watch].is_spent() {
            self.loans.unwatch(self.loans.watches[watch].loan - 1);
        }
        if let Some(byte) = twice {
            self.fault(fault::WRITTEN, origin, now, allocated, [byte as i64, 0, 0]);
        }
    }

    fn watch(&mut self, loan: usize) -> Option<()> {
        let loans = &mut self.loans;
        // The others cost a system call for each look.
        let room = if loans.all[loan].is_mapped() { WATCHES } else { WATCHES / 8 };
        let watch = loans.watches[..room].iter().rposition(|it| it.loan == 0)?;
        loans.watches[watch].begin(loan);
        (loans.all[loan].watch, loans.watched) = (watch + 1, loans.watched + 1);
        self.look_at(watch, Origin::NONE);
        Some(())
    }

    /// Says whether it fits, as far as we can tell here.
    fn measure(&mut self, region: &Region, home: Home, origin: Origin, term: Term) -> bool {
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
            let (is_written, is_kept) = (region.is_written as u32, (term.ticket() != 0).into());
            self.emit(kind::EXTENT, origin, &Extent { start, first_end, end, is_written, is_kept, frame });
        }
        true
    }

    /// Says whether it is apart from all.
    fn compare_with_loans(&mut self, region: &Region, origin: Origin, ticket: u64) -> bool {
        let ((low, high), mut from) = (region.bounds(), 0);
        while let Some(index) = self.loans.within(from, low, high) {
            from = index + 1;
            let Loan { region: lent, origin: earlier, is_lax, .. } = self.loans.all[index];
            if !is_lax && self.loans.spans[index].0 != ticket && self.overlap(region, &lent) {
                let numbers = [region.is_written as i64, lent.is_written as i64, 0];
                self.fault(fault::OVERLAP, origin, earlier, 0, numbers);
                // That it changes is no news now.
                self.loans.all[index].has_sums = false;
                self.loans.unwatch(index);
                return false;
            }
        }
        true
    }

    fn add_loan(&mut self, ticket: u64, mut loan: Loan) -> Option<usize> {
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
        Some(index)
    }

    /// Ends the loans with this ticket. `end` is the call that has learnt of their end, if one has.
    pub fn take_back(&mut self, ticket: u64, end: Option<Origin>) {
        for index in (0..self.loans.extent).rev().filter(|_| ticket != 0) {
            if self.loans.spans[index].0 != ticket {
                continue;
            }
            let loan = self.loans.all[index];
            if let Some((watch, end)) = loan.watch.checked_sub(1).zip(end) {
                self.look_at(watch, end);
            }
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

pub fn look_again(site: &mut Site) {
    if state().loans.watched != 0 {
        let (origin, mut state) = (site.origin(), state());
        (0..WATCHES).for_each(|watch| state.look_at(watch, origin));
    }
}

/// Finds the buffers whose place on the stack has been given up, and then those that have been written.
pub fn inspect(site: &mut Site) {
    if state().loans.on_stacks != 0 {
        let (origin, sp) = (site.origin(), site.stack_pointer());
        let (mut state, thread) = (state(), this_thread().number.get());
        // On a coroutine's stack, the stack pointer says nothing of the thread's own.
        for index in (0..state.loans.extent).rev().filter(|_| local().holds(sp as usize, 0)) {
            let ((ticket, low, _), loan) = (state.loans.spans[index], &state.loans.all[index]);
            if ticket == 0 || loan.return_slot == 0 || loan.thread != thread {
                continue;
            }
            // SAFETY: the slot was a frame's of this thread, whose stack stays mapped.
            let has_returned =
                loan.return_slot < sp || unsafe { *(loan.return_slot as *const u64) } != loan.return_address;
            if has_returned || low < sp {
                let (lender, numbers) =
                    (loan.origin, [loan.region.is_written as i64, has_returned.into(), 0]);
                state.loans.remove(index);
                state.fault(fault::RETURNED, lender, origin, 0, numbers);
            }
        }
    }
    look_again(site);
}

/// For how long MPI has a call's buffers: mostly until the loans with a ticket are taken back.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Term {
    Call,
    Message(u64),
    /// Of a collective or a file, which may use a receive buffer to work in.
    Request(u64),
    Epoch(u64),
}

impl Term {
    fn ticket(self) -> u64 {
        match self {
            Self::Call => 0,
            Self::Message(ticket) | Self::Request(ticket) | Self::Epoch(ticket) => ticket,
        }
    }
}

/// Checks the buffers of one call, which `origin` has named.
pub fn lend(regions: &[Region], origin: Origin, term: Term) {
    let (ticket, is_lax, mut all_fit) = (term.ticket(), matches!(term, Term::Epoch(_)), true);
    for region in regions {
        let (low, high) = region.bounds();
        let frame = sites::frame_around(low);
        let block = || blocks::around(low, ticket != 0).map_or(Home::Elsewhere, Home::Heap);
        let (home, mut state) = (frame.map_or_else(block, Home::Stack), state());
        let fits = state.measure(region, home, origin, term);
        all_fit &= fits;
        // What lies past the end of a buffer would seem to overlap or change.
        if !fits && region.shape.is_scattered == 0 {
            continue;
        }
        let is_apart = is_lax || state.compare_with_loans(region, origin, ticket);
        if ticket == 0 {
            continue;
        }
        let block = if let Home::Heap(block) = home { Some(block) } else { None };
        let return_slot = frame.map_or(0, |frame| crate::trace::return_slot(frame.address, frame.top));
        let loan = Loan {
            region: *region,
            origin,
            allocated: block.map_or(0, |it| it.site as u16),
            is_on_heap: block.is_some_and(|it| high <= it.end()),
            is_lax,
            has_sums: region.is_written == 0 && is_apart,
            sums: [0; PARTS],
            watch: 0,
            thread: this_thread().number.get(),
            return_slot,
            frame_top: frame.map_or(0, |frame| frame.top),
            // SAFETY: the unwinder has just read the slot.
            return_address: frame.map_or(0, |_| unsafe { *(return_slot as *const u64) }),
        };
        let is_watched = region.is_written != 0 && is_apart && term == Term::Message(ticket);
        state.add_loan(ticket, loan).filter(|_| is_watched).and_then(|index| state.watch(index));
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
