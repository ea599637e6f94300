//! Tells the agent what has gone wrong, and waits while it looks.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::*};

use bytemuck::Zeroable;
use rankscope_record::heap::{Incident, incident, news};
use rankscope_record::layout::{Event, event};
use rankscope_record::message::{Answer, Topic};
use rankscope_record::mpi::table::mix;

use super::block::{Block, Mark};
use super::spans::{Slot, Span};
use super::system::{self, page_size};
use super::{IS_ON, paged, stacks, symbols};
use crate::arch::{self, local};
use crate::ending::{self, Outcome};
use crate::process::{self, KeepErrno};

/// Hashes of what has been told. A fault in a loop is told once, and a flood ends when this is full.
static TOLD: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
/// Hashes of the accesses that the agent lets pass.
static PASSED: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
static IS_TELLING: AtomicBool = AtomicBool::new(false);

pub fn describe(kind: u32, address: usize, block: Option<Block>) -> Incident {
    let bare = Incident { kind, address: address as u64, ..Incident::zeroed() };
    block.map_or(bare, |block| Incident {
        start: block.start() as u64,
        size: block.size() as u64,
        family: block.family().into(),
        has_pages: block.slot.pages().is_some().into(),
        allocated: *stacks::get(block.allocated()),
        freed: *stacks::get(block.freed()),
        ..bare
    })
}

fn ask(incident: &Incident) -> Option<Answer> {
    // A forked child gets a record only when it has something to tell. The thread that was telling is not in it.
    let register =
        || process::owns_memory().then(process::register)?.inspect(|_| IS_TELLING.store(false, Release));
    let record = process::own_record().or_else(register)?;
    let before =
        process::change_signal_mask(libc::SIG_BLOCK, !(1 << (rankscope_record::capture::SIGNAL - 1)));
    while IS_TELLING.swap(true, Acquire) {
        system::nap();
    }
    // SAFETY: the record is mapped, and only the thread that is telling writes this field.
    unsafe { (*record).heap.incident = *incident };
    let answer = process::ask(Topic::Heap, news::INCIDENT, 0);
    IS_TELLING.store(false, Release);
    process::change_signal_mask(libc::SIG_SETMASK, before);
    answer
}

/// `allocated` and `here` are the numbers of stacks, by which a repetition is known.
#[inline(never)]
pub fn tell(mut incident: Incident, allocated: u32, here: u32) {
    let key = mix(u64::from(incident.kind) << 48 | u64::from(allocated) << 24 | u64::from(here)) | 1;
    let is_told = |cell: &AtomicU64| match cell.compare_exchange(0, key, Relaxed, Relaxed) {
        Ok(_) => Some(false),
        Err(other) => (other == key).then_some(true),
    };
    if TOLD.iter().find_map(is_told) == Some(false) {
        let (_errno, registers) = (KeepErrno::new(), arch::registers_here());
        incident.event = ending::event(event::EXIT, 0, registers);
        ask(&incident);
        // Keeps this frame, which `registers` describe, on the stack during the hold.
        core::hint::black_box(&registers);
    }
}

#[cold]
pub fn mismatch(block: Block, freed_by: u8, stack: u32) {
    let incident = describe(incident::MISMATCH, block.start(), Some(block));
    tell(Incident { freed_by: freed_by.into(), ..incident }, block.allocated(), stack);
}

/// Whether `free` should leave it to the allocator that served the process before we did.
#[inline(always)]
pub fn is_foreign(address: usize) -> bool {
    Span::at(address).is_none() && !is_outside_any_heap(address)
}

#[cold]
fn is_outside_any_heap(address: usize) -> bool {
    is_on_stack(address)
        || system::is_unmapped(address)
        || (process::record().is_some() && symbols::is_static(address))
}

/// Without a limit on the stack, its lower bound is a guess, and may take in the heap.
fn is_on_stack(address: usize) -> bool {
    address > arch::registers_here()[arch::SP] as usize && local().holds(address, 1)
}

#[cold]
pub fn wrong_free(address: usize, freed_by: u8, stack: u32) {
    let block = Slot::at(address).and_then(Block::of);
    let kind = match block {
        Some(block) if block.start() == address => incident::FREED_AGAIN,
        Some(_) => incident::FREED_INSIDE,
        None if Span::at(address).is_some() || system::is_unmapped(address) => incident::FREED_NOTHING,
        None if is_on_stack(address) => incident::FREED_STACK,
        None => incident::FREED_STATIC,
    };
    // That it stays allocated is our doing, and no leak.
    block.into_iter().filter(|it| it.is_live()).for_each(|it| it.set_mark(Mark::Reachable));
    let incident = Incident { freed_by: freed_by.into(), ..describe(kind, address, block) };
    tell(incident, block.map_or(0, Block::allocated), stack);
}

/// The block that an access to one of our closed pages was most likely meant for.
pub fn meant_by(address: usize) -> Option<Block> {
    let span = Span::at(address)?;
    let is_lead = address < span.first;
    let slot = if is_lead { span.slot(0) } else { span.slot_at(address) }?;
    let (pages, is_last_page) = (slot.pages()?, address >= slot.end() - page_size());
    if is_last_page {
        // Of two blocks at about the same distance, the live one is the likelier.
        let doubt = |it: &Block| it.distance(address) + if it.is_live() { 0 } else { page_size() / 2 };
        return [Some(slot), slot.after()].into_iter().flatten().filter_map(Block::of).min_by_key(doubt);
    }
    Block::of(slot).filter(|_| is_lead || pages.is_sealed.load(Acquire))
}

/// A SIGSEGV, which may be that of a guard page.
pub fn take_fault(address: usize, pc: u64, event: impl Fn() -> Event) -> Outcome {
    let mut outcome = Outcome::NotOurs;
    if let Some(block) = IS_ON.load(Relaxed).then(|| meant_by(address)).flatten() {
        super::with_room(&mut || outcome = tell_access(block, address, pc, &event));
    }
    outcome
}

fn tell_access(block: Block, address: usize, pc: u64, event: impl Fn() -> Event) -> Outcome {
    let _errno = KeepErrno::new();
    let key = mix(pc << 17 | u64::from(block.allocated())) | 1;
    let passed = &PASSED[(key >> 8) as usize % PASSED.len()];
    if passed.load(Relaxed) != key {
        let kind = if block.is_live() { incident::OUTSIDE } else { incident::IN_FREED };
        match ask(&Incident { event: event(), ..describe(kind, address, Some(block)) }) {
            Some(Answer::Die) => return Outcome::Die,
            Some(Answer::ResumeAlways) => passed.store(key, Relaxed),
            // With no agent to tell, the job runs on as it would have without us.
            _ => {}
        }
    }
    if paged::lift(address) { Outcome::Resume } else { Outcome::Die }
}
