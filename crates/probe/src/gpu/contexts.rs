//! What we keep in each context that has launched a kernel: an empty kernel, and a page for marks.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize, Ordering::*};

use rankscope_record::gpu::{CONTEXTS, MARKS, order};

use super::calls::Call;
use super::journal::{self, Lock};
use super::{driver, dumps, exit, launches};

pub struct Context {
    /// 0 in a free slot.
    pub handle: AtomicUsize,
    id: AtomicU64,
    device: AtomicU32,
    pub empty_kernel: AtomicUsize,
    /// The device's address of its page, or 0.
    marks: AtomicU64,
    /// It has launched a kernel that our empty one has not followed yet.
    pub is_dirty: AtomicBool,
}

static ALL: [Context; CONTEXTS] = [const {
    Context {
        handle: AtomicUsize::new(0),
        id: AtomicU64::new(0),
        device: AtomicU32::new(0),
        empty_kernel: AtomicUsize::new(0),
        marks: AtomicU64::new(0),
        is_dirty: AtomicBool::new(false),
    }
}; CONTEXTS];
static ADDING: Lock = Lock::new();

impl Context {
    /// A runtime may end a context by a private way, and the next one gets the same handle.
    pub fn is_alive(&self) -> bool {
        let handle = self.handle.load(Acquire);
        handle != 0 && driver::context_id(handle) == self.id.load(Relaxed)
    }

    fn forget(&self) {
        self.handle.store(0, Release);
        self.is_dirty.store(false, Relaxed);
        launches::forget_descriptions();
    }
}

pub fn all() -> impl Iterator<Item = &'static Context> {
    ALL.iter().filter(|it| it.handle.load(Acquire) != 0)
}

pub fn is_single() -> bool {
    all().count() <= 1
}

/// Loading code may wait for running kernels, so it is done before the first one and not at the exit.
#[cold]
fn add(handle: usize) -> Option<usize> {
    let slot_with = |wanted| ALL.iter().position(|it| it.handle.load(Acquire) == wanted);
    let index = slot_with(handle).or_else(|| slot_with(0))?;
    let context = &ALL[index];
    if context.is_alive() {
        return Some(index);
    }
    let page = journal::with(|journal| {
        (journal.head.awaited[index], journal.marks[index]) = ([0; MARKS], [0; 1024]);
        journal.marks[index].as_ptr() as usize
    })?;
    driver::beside_captures(|| {
        let kernel = dumps::are_on().then(driver::load_empty_kernel).flatten();
        context.empty_kernel.store(kernel.unwrap_or(0), Relaxed);
        let marks = journal::is_ordered(order::WATCH_FOR_HANGS).then(|| driver::share_page(page)).flatten();
        context.marks.store(marks.unwrap_or(0), Relaxed);
    });
    launches::forget_descriptions();
    context.id.store(driver::context_id(handle), Relaxed);
    context.device.store(driver::device(), Relaxed);
    context.handle.store(handle, Release);
    exit::watch();
    Some(index)
}

/// The index of the current context.
pub fn before_launch() -> Option<usize> {
    let handle = driver::current_context().ok().filter(|&it| it != 0)?;
    let known = ALL.iter().position(|it| it.handle.load(Acquire) == handle && it.is_alive());
    let index = known.or_else(|| ADDING.hold(|| add(handle))?)?;
    ALL[index].is_dirty.store(true, Relaxed);
    Some(index)
}

/// The high half of `word` says which mark, and the low half is its value.
extern "C" fn write_mark(word: usize) {
    journal::with(|journal| journal.marks[(word >> 32) / MARKS][(word >> 32) % MARKS] = word as u32);
}

/// Has the GPU tell the agent when the launch that was just queued has finished.
pub fn mark(context: Option<usize>, stream: usize, number: u64) {
    let slot = ((stream as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as usize % MARKS;
    let marked = context.filter(|&index| {
        let page = ALL[index].marks.load(Relaxed);
        (page != 0 && driver::write_in_turn(stream, page + 4 * slot as u64, number as u32))
            || (journal::is_ordered(order::WATCH_FOR_HANGS)
                && driver::call_in_turn(
                    stream,
                    write_mark,
                    (index * MARKS + slot) << 32 | number as u32 as usize,
                ))
    });
    journal::with(|journal| match marked {
        Some(index) => journal.head.awaited[index][slot] = number as u32,
        None => journal.head.unmarked = journal.head.unmarked.wrapping_add(1),
    });
}

pub fn destroy(call: &mut Call) -> u32 {
    if let Some(context) = all().find(|it| it.handle.load(Relaxed) == call.words[0]) {
        if exit::bring_out_faults(context, true) {
            exit::note_silence();
        }
        context.forget();
    }
    call.run()
}

/// A release ends the context only if it is the last.
pub fn end_primary(call: &mut Call, is_certain: bool) -> u32 {
    let device = call.words[0] as u32;
    let on_device = || all().filter(|it| it.device.load(Relaxed) == device);
    let silent = on_device().filter(|context| exit::bring_out_faults(context, is_certain)).count();
    let status = call.run();
    if is_certain || !driver::has_primary_context(device) {
        on_device().for_each(Context::forget);
        if silent > 0 {
            exit::note_silence();
        }
    }
    status
}
