//! The memory outside the heap in which the program may keep pointers, and how to read memory safely.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use rankscope_record::channel::Descriptor;

use super::spans::{GRAIN, Span, own_memory};
use super::system::{self, page_size};
use crate::arch::{self, local};
use crate::process::read_safely;
use crate::{next, trace};

const PAGES_AT_A_TIME: usize = 512;
const PIECE: usize = 16 * arch::LARGEST_PAGE;
const MOST_FRAMES: usize = 64;

/// The probe's own tables of addresses, which keep no block alive: starts and ends.
static PASSED_OVER: [[AtomicUsize; 2]; 16] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; 16];

pub fn pass_over(start: usize, length: usize) {
    if let Some([_, end]) =
        PASSED_OVER.iter().find(|it| it[0].compare_exchange(0, start, Relaxed, Relaxed).is_ok())
    {
        end.store(start + length.next_multiple_of(page_size()), Relaxed);
    }
}

/// Below this, the thread's stack has nothing of the program's. That is all of it once `main` has returned.
#[inline(never)]
pub fn stack_floor() -> usize {
    let base = |address: usize| next::binary_at(address).map(|it| it.dli_fbase);
    let runtime = [base(libc::getpid as *const () as usize), base(stack_floor as *const () as usize)];
    let (mut floor, mut frames, mut others, mut is_last_other) = (0, 0, 0, false);
    trace::walk(|address, sp, _| {
        is_last_other = !runtime.contains(&base(address as usize));
        (frames, others) = (frames + 1, others + usize::from(is_last_other));
        floor = if frames <= 2 { sp as usize } else { floor };
        frames < MOST_FRAMES
    });
    // The one other frame is `_start`, just below the top of the first thread's stack.
    let has_returned = others == 1 && is_last_other && crate::process::pid() == crate::process::tid();
    if has_returned { local().stack_top.get() } else { floor.max(arch::registers_here()[arch::SP] as usize) }
}

pub struct Reader {
    /// Tells which pages have ever been touched. Large mappings mostly have not.
    page_map: Option<Descriptor>,
    memory: Option<Descriptor>,
    buffer: usize,
}

impl Reader {
    /// `None` if there is no way to read memory without the risk of a fault.
    pub fn new() -> Option<Self> {
        let buffer = own_memory(PIECE + 8 * PAGES_AT_A_TIME)?;
        let has_call = read_safely(buffer as u64, &mut [0]);
        let memory = if has_call { None } else { Some(Descriptor::open(c"/proc/self/mem")?) };
        Some(Self { page_map: Descriptor::open(c"/proc/self/pagemap"), memory, buffer })
    }

    fn read(&self, range: Range<usize>, visit: &mut impl FnMut(&[usize])) {
        // SAFETY: the buffer is ours, and has room for a piece.
        let bytes = unsafe { core::slice::from_raw_parts_mut(self.buffer as *mut u8, range.len()) };
        let is_read = match &self.memory {
            Some(file) => system::read_at(file, range.start, bytes) == bytes.len(),
            None => read_safely(range.start as u64, bytes),
        };
        let next_page = (range.start + 1).next_multiple_of(page_size());
        if is_read {
            visit(bytemuck::cast_slice(&bytes[..range.len() / 8 * 8]));
        } else if next_page < range.end {
            self.read(range.start..next_page, visit);
            (next_page..range.end)
                .step_by(page_size())
                .for_each(|at| self.read(at..range.end.min(at + page_size()), visit));
        }
    }

    /// Gives all words of a range that can be read and may not be zero.
    pub fn words(&self, range: Range<usize>, visit: &mut impl FnMut(&[usize])) {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        // SAFETY: this part of the buffer is ours, and is aligned.
        let states = unsafe { &mut *((self.buffer + PIECE) as *mut [u64; PAGES_AT_A_TIME]) };
        for first in (range.start / page_size()..range.end.div_ceil(page_size())).step_by(PAGES_AT_A_TIME) {
            let states = &mut states[..PAGES_AT_A_TIME.min(range.end.div_ceil(page_size()) - first)];
            let file = self.page_map.as_ref().filter(|_| range.len() > PIECE);
            let length =
                file.map_or(0, |file| system::read_at(file, 8 * first, bytemuck::cast_slice_mut(states)));
            states[length / 8..].fill(PRESENT_OR_SWAPPED);
            let mut at = first * page_size();
            let is_used = |state: &u64| state & PRESENT_OR_SWAPPED != 0;
            for run in
                states.chunk_by(|a, b| is_used(a) == is_used(b)).flat_map(|it| it.chunks(PIECE / page_size()))
            {
                let start = at;
                at += run.len() * page_size();
                if is_used(&run[0]) {
                    self.read(start.max(range.start)..at.min(range.end), visit);
                }
            }
        }
    }
}

/// A line of `/proc/self/maps`, if it is one of memory that may hold pointers. A device's must not be read.
fn parse(line: &[u8]) -> Option<Range<usize>> {
    let mut fields = line.split(|&letter| letter == b' ').filter(|it| !it.is_empty());
    let (start, end) = core::str::from_utf8(fields.next()?).ok()?.split_once('-')?;
    let (access, path) = (fields.next()?, fields.nth(3).unwrap_or_default());
    let is_memory = path.starts_with(b"/dev/shm/") || path.starts_with(b"/dev/zero");
    let is_device = (path.starts_with(b"/dev/") && !is_memory) || path.starts_with(b"/sys/");
    let is_probe = path.starts_with(b"/memfd:rankscope");
    // The program may have made its own memory read-only. Files that it maps so hold no pointers.
    let may_have = access.starts_with(b"rw") || (access.starts_with(b"r-") && path.is_empty());
    let number = |text| usize::from_str_radix(text, 16).ok();
    (may_have && !is_device && !is_probe).then_some(number(start)?..number(end)?)
}

/// Cuts the heap, the probe's tables and the dead part of this thread's stack out of a mapping.
fn split(mapping: Range<usize>, floor: usize, visit: &mut impl FnMut(Range<usize>)) {
    let dead = mapping.contains(&floor).then(|| mapping.start.max(local().stack_bottom.get())..floor);
    let signal_stack = local().signal_stack.get();
    let holes = PASSED_OVER.iter().map(|[start, end]| start.load(Relaxed)..end.load(Relaxed));
    let holes = holes
        .chain(dead)
        .chain((signal_stack != 0).then_some(signal_stack..signal_stack + crate::thread::SIGNAL_STACK));
    let mut at = mapping.start;
    while at < mapping.end {
        let next_hole = holes.clone().map(|it| it.start).filter(|&start| start > at).min();
        let end = mapping.end.min((at + 1).next_multiple_of(GRAIN)).min(next_hole.unwrap_or(usize::MAX));
        let hole = holes.clone().find(|it| it.contains(&at));
        if hole.is_none() && Span::at(at).is_none() {
            visit(at..end);
        }
        at = hole.map_or(end, |it| it.end);
    }
}

/// `None` if the list of mappings cannot be read to its end.
pub fn each(floor: usize, mut visit: impl FnMut(Range<usize>)) -> Option<()> {
    const ROOM: usize = 16 * 1024;
    // SAFETY: the memory is ours for good.
    let (file, text) =
        (Descriptor::open(c"/proc/self/maps")?, unsafe { &mut *(own_memory(ROOM)? as *mut [u8; ROOM]) });
    let (mut offset, mut kept) = (0, 0);
    loop {
        let length = system::read_at(&file, offset, &mut text[kept..]);
        if length == 0 {
            return (offset > 0 && kept == 0).then_some(());
        }
        let filled = kept + length;
        let whole = text[..filled].iter().rposition(|&letter| letter == b'\n').map_or(0, |at| at + 1);
        text[..whole]
            .split(|&letter| letter == b'\n')
            .filter_map(parse)
            .for_each(|it| split(it, floor, &mut visit));
        text.copy_within(whole..filled, 0);
        (offset, kept) = (offset + length, filled - whole);
    }
}
