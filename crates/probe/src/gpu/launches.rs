//! Records launches, with their kernels' names and arguments.

use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use bytemuck::Zeroable;
use rankscope_record::gpu::{
    ARGUMENT_BYTES, ARGUMENTS, CAPTURED_STEPS, Journal, KERNELS, Kernel, Step, name_hash, step,
};
use rankscope_record::store_text;

use super::calls::Call;
use super::{contexts, driver, dumps, exit, journal, site};

const WAYS: usize = 8;

/// Grows when code is unloaded, after which a handle may mean a kernel with other arguments.
static GENERATION: AtomicU32 = AtomicU32::new(1);

pub fn forget_descriptions() {
    GENERATION.fetch_add(1, Relaxed);
}

struct Launch {
    kernel: usize,
    shape: Shape,
    stream: usize,
    /// An array of pointers to the arguments, or null.
    arguments: *const *const u8,
    /// The other way to pass them: pairs of a key and a value, or null.
    extra: *const usize,
}

/// As the driver's structures have it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared_bytes: u32,
}

/// The slot that has `handle`, or else one that it may take.
fn slot_of(journal: &Journal, handle: u64) -> usize {
    let hash = handle.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let slots = (0..WAYS).map(|way| ((hash >> 40) as usize + way) % KERNELS);
    let found = slots.clone().find(|&slot| [handle, 0].contains(&journal.kernels[slot].handle));
    // A runtime may name thousands of kernels that it never launches.
    let unused = || slots.clone().find(|&slot| journal.kernels[slot].described_in == 0);
    found.or_else(unused).unwrap_or((hash >> 40) as usize % KERNELS)
}

pub fn name(handle: u64, symbol: &[u8]) {
    let hash = name_hash(symbol);
    journal::with(|journal| {
        let kernel = &mut journal.kernels[slot_of(journal, handle)];
        if (kernel.handle, kernel.name_hash) != (handle, hash) {
            *kernel = Kernel { handle, name_hash: hash, ..Kernel::zeroed() };
            store_text(&mut kernel.name, symbol);
        }
    });
}

pub fn alias(handle: u64, of: u64) {
    journal::with(|journal| {
        let (known, slot) = (journal.kernels[slot_of(journal, of)], slot_of(journal, handle));
        if known.handle == of
            && (journal.kernels[slot].handle, journal.kernels[slot].name_hash) != (handle, known.name_hash)
        {
            journal.kernels[slot] = Kernel { handle, ..known };
        }
    });
}

/// Asks the driver about a kernel at its first launch. Drivers before CUDA 12.4 do not tell of arguments.
#[cold]
fn describe(handle: usize) {
    if let Some(symbol) = driver::kernel_name(handle) {
        name(handle as u64, symbol.to_bytes());
    }
    let mut arguments = [[0; 2]; ARGUMENTS];
    let known = (0..ARGUMENTS).map_while(|index| driver::argument(handle, index));
    arguments.iter_mut().zip(known).for_each(|(slot, (offset, size))| *slot = [offset as u16, size as u16]);
    let local_bytes = driver::local_bytes(handle);
    journal::with(|journal| {
        let kernel = &mut journal.kernels[slot_of(journal, handle as u64)];
        if kernel.handle != handle as u64 {
            *kernel = Kernel { handle: handle as u64, ..Kernel::zeroed() };
        }
        (kernel.described_in, kernel.arguments, kernel.local_bytes) =
            (GENERATION.load(Relaxed), arguments, local_bytes);
    });
}

impl Launch {
    /// The buffer that `extra` names.
    unsafe fn packed_arguments(&self) -> Option<&[u8]> {
        const BUFFER: usize = 1;
        const SIZE: usize = 2;
        // SAFETY: the driver is about to read the same list, which ends with a zero, and the same buffer.
        unsafe {
            let keys = (0..8).map(|pair| self.extra.add(2 * pair)).take_while(|key| key.read() != 0);
            let value = |wanted| {
                Some(keys.clone().find(|key| key.read() == wanted)?.add(1).read()).filter(|&it| it != 0)
            };
            let size = (value(SIZE)? as *const usize).read_unaligned();
            Some(core::slice::from_raw_parts(value(BUFFER)? as *const u8, size.min(ARGUMENT_BYTES)))
        }
    }

    fn copy_arguments(&self, places: &[[u16; 2]], step: &mut Step) {
        let mut keep = |offset: usize, bytes: &[u8]| {
            step.arguments[offset..offset + bytes.len()].copy_from_slice(bytes);
            step.argument_bytes = (offset + bytes.len()) as u64;
        };
        // SAFETY: there is a pointer for each of the kernel's arguments, to as many bytes as the driver says.
        unsafe {
            if self.arguments.is_null() {
                return (!self.extra.is_null())
                    .then(|| self.packed_arguments())
                    .flatten()
                    .into_iter()
                    .for_each(|it| keep(0, it));
            }
            for (index, place) in places.iter().enumerate() {
                let [offset, size] = place.map(usize::from);
                if size == 0 || offset >= ARGUMENT_BYTES || self.arguments.add(index).read().is_null() {
                    break;
                }
                keep(
                    offset,
                    core::slice::from_raw_parts(
                        self.arguments.add(index).read(),
                        size.min(ARGUMENT_BYTES - offset),
                    ),
                );
            }
        }
    }

    #[inline(always)]
    fn record(&self, kind: u32) -> Step {
        let Shape { grid, block, shared_bytes } = self.shape;
        let mut step = begin(kind);
        (step.grid, step.block, step.bytes, step.stream) =
            (grid, block, shared_bytes.into(), self.stream as u64);
        let known =
            || {
                journal::with(|journal| {
                    let slot = slot_of(journal, self.kernel as u64);
                    let it = &journal.kernels[slot];
                    (it.handle == self.kernel as u64 && it.described_in == GENERATION.load(Relaxed))
                        .then_some((slot, it.name_hash, it.arguments, it.local_bytes))
                })?
            };
        let described = || {
            describe(self.kernel);
            known()
        };
        if let Some((slot, hash, places, local_bytes)) =
            (self.kernel != 0).then(|| known().or_else(described)).flatten()
        {
            (step.which, step.name_hash) = (slot as u32, hash);
            self.copy_arguments(&places, &mut step);
            let threads =
                grid.iter().chain(&block).fold(1, |count: u64, &size| count.saturating_mul(size.into()));
            dumps::note_launch(threads, local_bytes.into());
        }
        journal::add(&mut step);
        if kind == step::CAPTURE {
            journal::with(|journal| {
                journal.captured[journal.head.captured as usize % CAPTURED_STEPS] = step;
                journal.head.captured = journal.head.captured.wrapping_add(1);
            });
        }
        step
    }

    #[inline(always)]
    fn run(&self, call: &mut Call) -> u32 {
        let kind = if driver::is_capturing(self.stream) { step::CAPTURE } else { step::LAUNCH };
        submit(call, &mut self.record(kind))
    }
}

/// The site is found after the launch, while the GPU works, unless the launch may never return.
#[inline(always)]
fn begin(kind: u32) -> Step {
    if kind == step::CAPTURE || journal::launches_wait() {
        journal::step_here(kind)
    } else {
        journal::new_step(kind)
    }
}

fn submit(call: &mut Call, step: &mut Step) -> u32 {
    let context = (step.kind != step::CAPTURE).then(contexts::before_launch);
    let status = call.run();
    if step.site.trace.depth == 0 {
        step.site = site::here();
    }
    if let Some(context) = context.filter(|_| status == 0) {
        exit::note_activity();
        contexts::mark(context, step.stream as usize, step.number);
    }
    journal::finish(step, status);
    status
}

pub fn plain(call: &mut Call, has_extra: bool) -> u32 {
    let [kernel, .., stream, arguments, extra] = call.words;
    let three = |first: usize| [0, 1, 2].map(|axis| call.words[first + axis] as u32);
    let shape = Shape { grid: three(1), block: three(4), shared_bytes: call.words[7] as u32 };
    let extra = if has_extra { extra } else { 0 };
    Launch { kernel, shape, stream: call.stream(stream), arguments: arguments as _, extra: extra as _ }
        .run(call)
}

pub fn configured(call: &mut Call) -> u32 {
    #[repr(C)]
    struct Configuration {
        shape: Shape,
        stream: usize,
    }
    let [configuration, kernel, arguments, extra, ..] = call.words;
    // SAFETY: the driver is about to read the same structure, which starts so.
    let Some(&Configuration { shape, stream }) =
        (unsafe { (configuration as *const Configuration).as_ref() })
    else {
        return call.run();
    };
    Launch { kernel, shape, stream: call.stream(stream), arguments: arguments as _, extra: extra as _ }
        .run(call)
}

pub fn graph(call: &mut Call) -> u32 {
    let stream = call.stream(call.words[1]);
    if driver::is_capturing(stream) {
        return call.run();
    }
    let mut step = Step { stream: stream as u64, ..begin(step::GRAPH) };
    journal::add(&mut step);
    submit(call, &mut step)
}

/// A kernel has been added to a graph. Since CUDA 12 the node may name it in a later member.
pub fn node(call: &Call, has_kernel: bool) {
    #[repr(C)]
    struct Node {
        function: usize,
        shape: Shape,
        arguments: *const *const u8,
        extra: *const usize,
    }
    let node = call.words[4] as *const Node;
    // SAFETY: the driver has just read the same structure.
    let launch = unsafe {
        let Node { function, shape, arguments, extra } = node.read();
        let kernel = if function == 0 && has_kernel { node.add(1).cast::<usize>().read() } else { function };
        Launch { kernel, shape, stream: 0, arguments, extra }
    };
    journal::finish(&launch.record(step::CAPTURE), 0);
}
