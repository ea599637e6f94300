//! Chooses the pages of a small core: stacks, what a debugger needs to find libraries, the binaries'
//! data, and then the heap in the order in which pointers lead into it.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use rankscope_inspect::maps::Mapping;
use rankscope_inspect::memory::PAGE;
use rankscope_inspect::ownership::is_runtime_library;
use rankscope_inspect::{Target, ThreadState, registers};
use rankscope_model::units::file_name;

use crate::format::words;

/// In bytes, of pages that are not all zeros.
const FIRST_STACK: u64 = 16 << 20;
const OTHER_STACK: u64 = 1 << 20;
const DATA_OF_BINARY: u64 = 4 << 20;
const HEAP: u64 = 16 << 20;
/// Whatever they hold; this bounds the time for which a rank is held.
const MOST_PAGES: usize = (256 << 20) / PAGE as usize;

/// The red zone, and the frame of a handler that has just returned.
const BELOW_STACK_POINTER: u64 = 16 * 1024;
/// The environment, or a thread's own variables.
const TOP_OF_STACK: u64 = 256 * 1024;
const AROUND_THREAD_POINTER: u64 = 16 * 1024;
const LARGEST_BLOCK: u64 = 2 << 20;
const MOST_LIBRARIES: usize = 4096;
const MOST_IN_GAP: usize = 12;

/// By address. A page of zeros is empty.
pub type Pages = BTreeMap<u64, Vec<u8>>;

struct Selection<'a> {
    target: &'a Target,
    pages: Pages,
    bytes: u64,
    /// Pages whose pointers are still to be followed.
    unscanned: VecDeque<u64>,
}

/// Reading a device's memory or a mapped file could block, or disturb the job.
fn is_plain_memory(mapping: &Mapping) -> bool {
    let path = mapping.path.as_str();
    mapping.readable && (matches!(path, "" | "[heap]" | "[stack]") || path.starts_with("[anon:"))
}

impl Selection<'_> {
    /// Stops at the first page that cannot be read, or when `budget` is spent.
    fn take(&mut self, range: Range<u64>, budget: u64) {
        let limit = self.bytes.saturating_add(budget);
        for address in (range.start & !(PAGE - 1)..range.end).step_by(PAGE as usize) {
            if self.bytes >= limit || self.pages.len() >= MOST_PAGES {
                return;
            }
            if self.pages.contains_key(&address) {
                continue;
            }
            let mut page = self.target.memory.some_bytes(address, PAGE as usize);
            if page.len() < PAGE as usize {
                return;
            }
            if page.iter().all(|&byte| byte == 0) {
                page = Vec::new();
            } else {
                self.bytes += PAGE;
                self.unscanned.push_back(address);
            }
            self.pages.insert(address, page);
        }
    }

    /// The part of `range` that is in the same mapping as `address`.
    fn take_near(&mut self, address: u64, range: Range<u64>, budget: u64) {
        if let Some(mapping) = self.target.maps.at(address).filter(|it| is_plain_memory(it)) {
            self.take(range.start.max(mapping.start)..range.end.min(mapping.end), budget);
        }
    }

    fn take_stack(&mut self, thread: &ThreadState, budget: u64) {
        // In a handler on an alternate stack, the frames are in two places.
        let backtrace = rankscope_inspect::unwind::unwind(self.target, thread.registers);
        let interrupted =
            backtrace.frames.iter().filter(|frame| frame.interrupted).map(|it| it.registers.sp());
        for sp in std::iter::once(thread.registers.sp()).chain(interrupted) {
            // After an overflow the stack pointer is below the stack.
            let mappings = self.target.maps.all();
            let Some(stack) = mappings.iter().find(|it| it.end > sp && it.writable) else { continue };
            let start = sp.saturating_sub(BELOW_STACK_POINTER).max(stack.start);
            self.take(start..stack.end.min(start.saturating_add(4 * FIRST_STACK)), budget);
            self.take(stack.end.saturating_sub(TOP_OF_STACK).max(start)..stack.end, TOP_OF_STACK);
            // Frames that hold large arrays may lie beyond the budget.
            for frame in backtrace.frames.iter().filter_map(|frame| frame.frame_address) {
                self.take_near(frame, frame.saturating_sub(PAGE)..frame.saturating_add(PAGE), 3 * PAGE);
            }
        }
        if let Some(pointer) = thread.thread_pointer {
            let range = pointer.saturating_sub(AROUND_THREAD_POINTER)..pointer.saturating_add(PAGE);
            self.take_near(pointer, range, u64::MAX);
        }
    }

    /// The first page has the build id. What follows the code has been relocated or written.
    fn take_binaries(&mut self, are_runtimes: bool) {
        let target = self.target;
        for module in target.modules().iter().filter(|it| is_runtime_library(it.path()) == are_runtimes) {
            if module.path() == "[vdso]" {
                self.take(module.start..module.end, DATA_OF_BINARY);
                continue;
            }
            self.take(module.start..module.start + PAGE, PAGE);
            let (below, above) = target.maps.split_at(module.end - 1);
            let own = below.iter().rev().take_while(|it| it.start >= module.start).filter(|it| it.readable);
            let data = own.clone().take_while(|it| it.writable).count();
            // The last mapping before the writable ones was made read-only after its relocation.
            let changed: Vec<&Mapping> =
                own.take(data + 1).filter(|it| it.writable || !it.executable).collect();
            changed.iter().rev().for_each(|it| self.take(it.start..it.end, DATA_OF_BINARY));
            // The loader's segments may be so far apart that the kernel has put the vDSO between them.
            let is_cut_off = |it: &&Mapping| it.path == module.path() && it.offset != 0 && !it.executable;
            for rest in above.iter().take(MOST_IN_GAP).filter(is_cut_off) {
                self.take(rest.start..rest.end, DATA_OF_BINARY);
                self.take_near(rest.end, rest.end..rest.end.saturating_add(4 * PAGE), DATA_OF_BINARY);
            }
            if let Some(zeroed) = above.first().filter(|it| it.start == module.end && it.path.is_empty()) {
                let size = target.load(module).map_or(DATA_OF_BINARY, |it| it.binary.size_in_memory());
                let end = zeroed.end.min(module.start.saturating_add(size));
                self.take(zeroed.start..end.min(zeroed.start + 8 * DATA_OF_BINARY), DATA_OF_BINARY);
            }
        }
    }

    /// The loader's list of libraries, from which GDB learns where they are.
    fn take_link_maps(&mut self) {
        let target = self.target;
        let field =
            |address: u64, offset| target.memory.word(address.checked_add(offset)?).filter(|&it| it != 0);
        let first =
            target.symbol("_r_debug", |path| file_name(path).starts_with("ld-")).and_then(|it| field(it, 8));
        for entry in std::iter::successors(first, |&entry| field(entry, 24)).take(MOST_LIBRARIES) {
            for start in std::iter::once(entry).chain(field(entry, 8)) {
                self.take_near(start, start..start.saturating_add(PAGE / 2), u64::MAX);
            }
        }
    }

    /// Takes a block of `malloc`'s whole if the pointer is to its start, and else what is close by.
    fn follow(&mut self, pointer: u64, budget: u64) {
        let Some(mapping) = self.target.maps.at(pointer).filter(|it| it.writable && is_plain_memory(it))
        else {
            return;
        };
        let header = (pointer.is_multiple_of(16) && pointer > mapping.start)
            .then(|| self.target.memory.word(pointer - 8));
        let size = header.flatten().map(|it| it & !7).filter(|&it| it <= mapping.end - pointer + 16);
        let size = size.unwrap_or(0).clamp(PAGE / 4, LARGEST_BLOCK);
        self.take_near(pointer, pointer.saturating_sub(64)..pointer.saturating_add(size), budget);
    }

    fn follow_pointers(&mut self, in_registers: impl Iterator<Item = u64>, budget: u64) {
        let limit = self.bytes + budget;
        let mut pointers: Vec<u64> = in_registers.collect();
        while self.bytes < limit && self.pages.len() < MOST_PAGES {
            pointers.dedup();
            pointers.drain(..).for_each(|pointer| self.follow(pointer, limit.saturating_sub(self.bytes)));
            let Some(address) = self.unscanned.pop_front() else { break };
            pointers.extend(words(&self.pages[&address]));
        }
        self.unscanned.clear();
    }
}

/// The first thread is the one that matters most.
pub fn choose(target: &Target, threads: &[ThreadState]) -> Pages {
    let mut selection = Selection { target, pages: Pages::new(), bytes: 0, unscanned: VecDeque::new() };
    let general = |thread: &ThreadState| {
        let values = thread.registers;
        (0..registers::PC).filter_map(move |number| values.get(number))
    };
    let (first, others) = threads.split_at(threads.len().min(1));
    first.iter().for_each(|thread| selection.take_stack(thread, FIRST_STACK));
    selection.take_binaries(false);
    // Most of the heap's share goes to what the failing thread and the program's own data point to.
    selection.follow_pointers(first.iter().flat_map(general), HEAP / 4 * 3);
    selection.take_link_maps();
    selection.take_binaries(true);
    others.iter().for_each(|thread| selection.take_stack(thread, OTHER_STACK));
    selection.follow_pointers(others.iter().flat_map(general), HEAP / 4);
    selection.pages
}
