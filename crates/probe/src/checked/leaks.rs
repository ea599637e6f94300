//! Finds the blocks to which nothing points, as the process exits. Any word that looks like a pointer counts.

use rankscope_record::heap::{LEAKS_AT_A_TIME, Leak, news};
use rankscope_record::message::Topic;

use super::block::{Block, Mark};
use super::roots::{self, Reader};
use super::spans::{Slot, Span};
use super::stacks;
use super::system::{self, page_size};
use crate::process;

/// Programs keep tags in the upper bits of pointers.
const ADDRESS_BITS: usize = (1 << 48) - 1;
/// Arrays that count from 1, or have ghost cells, are known by a pointer just outside them.
const NEAR: usize = 16;
const MOST_BATCHES: usize = 256;

fn live_blocks() -> impl Iterator<Item = Block> {
    Span::all().flat_map(Span::slots).filter_map(Block::of).filter(|it| it.is_live())
}

/// The starts of the blocks that have been marked and not yet searched. Each comes at most once.
struct Pending {
    starts: *mut usize,
    length: usize,
    room: usize,
}

impl Pending {
    /// Marks what `words` point to. The block that a search of lost ones starts from keeps its mark.
    #[inline(always)]
    fn reach(&mut self, words: &[usize], mark: Mark, origin: usize) {
        for address in words.iter().map(|word| word & ADDRESS_BITS) {
            let Some(block) = Slot::at(address).and_then(Block::of) else { continue };
            if !block.is_live() || block.distance(address) > NEAR || block.start() == origin {
                continue;
            }
            if block.mark() == Mark::Unseen && self.length < self.room {
                // SAFETY: there is room.
                unsafe { self.starts.add(self.length).write(block.start()) };
                self.length += 1;
            }
            if matches!(block.mark(), Mark::Unseen | Mark::Lost) {
                block.set_mark(mark);
            }
        }
    }

    fn search(&mut self, block: Block, reader: &Reader, mark: Mark, origin: usize) {
        let start = block.start().next_multiple_of(8);
        if block.size() >= page_size() || start.is_multiple_of(page_size()) {
            reader.words(start..block.end().max(start), &mut |words| self.reach(words, mark, origin));
        } else {
            let count = block.end().saturating_sub(start) / 8;
            // SAFETY: the block is live, and has no page that the program could have closed.
            self.reach(unsafe { core::slice::from_raw_parts(start as *const usize, count) }, mark, origin);
        }
    }

    fn drain(&mut self, reader: &Reader, mark: Mark, origin: usize) {
        while let Some(last) = self.length.checked_sub(1) {
            self.length = last;
            // SAFETY: `reach` has written it.
            if let Some(block) = Slot::at(unsafe { self.starts.add(last).read() }).and_then(Block::of) {
                self.search(block, reader, mark, origin);
            }
        }
    }
}

/// Counts the lost blocks by their stacks. The other threads must be paused.
pub fn search(floor: usize) -> Option<()> {
    let (reader, room) = (Reader::new()?, Span::all().map(|span| span.count).sum::<usize>() + 1);
    let starts = system::map(8 * room)?;
    roots::pass_over(starts, 8 * room);
    let mut pending = Pending { starts: starts as *mut usize, length: 0, room };
    roots::each(floor, |range| reader.words(range, &mut |words| pending.reach(words, Mark::Reachable, 0)))?;
    pending.drain(&reader, Mark::Reachable, 0);
    for block in live_blocks().filter(|it| it.mark() == Mark::Unseen) {
        block.set_mark(Mark::Lost);
        pending.search(block, &reader, Mark::LostIndirectly, block.start());
        pending.drain(&reader, Mark::LostIndirectly, block.start());
    }
    for block in live_blocks().filter(|it| matches!(it.mark(), Mark::Lost | Mark::LostIndirectly)) {
        // SAFETY: only this thread counts.
        let lost = unsafe { &mut *stacks::lost(block.allocated()) };
        let (blocks, bytes) = match block.mark() {
            Mark::Lost => (&mut lost.blocks, &mut lost.bytes),
            _ => (&mut lost.indirect_blocks, &mut lost.indirect_bytes),
        };
        (*blocks, *bytes) = (*blocks + 1, *bytes + block.size() as u64);
    }
    system::unmap(starts, 8 * room);
    Some(())
}

pub fn tell(has_all_threads: bool) -> Option<()> {
    let record = process::own_record()?;
    // SAFETY: the search is over.
    let counts = (1..stacks::count()).map(|number| (number, unsafe { *stacks::lost(number) }));
    let mut leaks = counts.filter(|(_, lost)| lost.bytes + lost.indirect_bytes > 0).peekable();
    for _ in 0..MOST_BATCHES {
        leaks.peek()?;
        // SAFETY: the record is mapped, and only this thread writes these fields.
        let (batch, count) = unsafe {
            (*record).heap.missed_a_thread = (!has_all_threads).into();
            (&mut (*record).heap.leaks, &mut (*record).heap.leak_count)
        };
        *count = 0;
        for (number, lost) in leaks.by_ref().take(LEAKS_AT_A_TIME) {
            batch[*count as usize] = Leak { lost, allocated: *stacks::get(number) };
            *count += 1;
        }
        process::ask(Topic::Heap, news::LEAKS, 0)?;
    }
    Some(())
}
