//! Turns the driver's dumps on, and keeps them small and whole.
//!
//! The environment asks for the small kind, without global memory. That is added only for code with
//! debug info, and only while nothing is known that makes such a dump large or cuts it short.

use core::ffi::c_char;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, Ordering::*};

use rankscope_record::gpu::{Head, Orders, dumps, news, order};
use rankscope_record::message::{Answer, Topic};
use rankscope_record::{store_text, until_nul};

use super::driver;
use super::journal::{self, Lock};
use crate::process;

const ON_FAULT: &[u8] = b"CUDA_ENABLE_COREDUMP_ON_EXCEPTION";
const ON_DEMAND: &[u8] = b"CUDA_ENABLE_USER_TRIGGERED_COREDUMP";
const FILE: &[u8] = b"CUDA_COREDUMP_FILE";
const PIPE: &[u8] = b"CUDA_COREDUMP_PIPE";
const FLAGS: &[u8] = b"CUDA_COREDUMP_GENERATION_FLAGS";
const LIGHTWEIGHT: &[u8] = b"CUDA_ENABLE_LIGHTWEIGHT_COREDUMP";
const VARIABLES: [&[u8]; 6] = [ON_FAULT, ON_DEMAND, FILE, PIPE, FLAGS, LIGHTWEIGHT];
/// Has a digit for each of those that we have set, so that a child does not take them for the user's.
const OUR_VARIABLES: &[u8] = b"RANKSCOPE_GPU_VARIABLES";

const SMALL: &[u8] = b"skip_nonrelocated_elf_images,skip_global_memory,skip_constbank_memory";
const SKIP_IMAGES: u32 = 1;
const SKIP_GLOBAL_AND_CONSTANT: u32 = 2 | 32;
const SKIP_LOCAL: u32 = 8;
/// Drivers only warn of a flag that they do not know, and then write everything.
const FIRST_WITH_FLAGS: u32 = 12060;
const FIRST_SUPPORTED: u32 = 11000;

/// Each gigabyte of global memory takes 7 s to write.
const MOST_GLOBAL_BYTES: u64 = 64 << 20;
/// A block that is larger than this, and no multiple of a page, cuts a dump with global memory short.
const LARGEST_ODD_BLOCK: u64 = 2 << 20;
const MOST_LOCAL_BYTES: u64 = 512 << 20;
const MOST_RESIDENT_THREADS: u64 = 300_000;

static ARE_ON: AtomicBool = AtomicBool::new(false);
static ARE_OURS: AtomicBool = AtomicBool::new(false);
/// What the driver has been told, or 0 if the flags are not ours to change.
static CURRENT: AtomicU32 = AtomicU32::new(0);
static MAY_HAVE_GLOBAL: AtomicBool = AtomicBool::new(false);
static GLOBAL_BYTES: AtomicU64 = AtomicU64::new(0);
static STACK_BYTES: AtomicU64 = AtomicU64::new(0);
static CHANGING: Lock = Lock::new();

pub fn are_on() -> bool {
    ARE_ON.load(Relaxed)
}

pub fn are_ours() -> bool {
    ARE_OURS.load(Relaxed)
}

fn is_inherited(name: &[u8]) -> bool {
    let digits = process::own_variable(OUR_VARIABLES).unwrap_or_default();
    name == OUR_VARIABLES
        || VARIABLES.iter().zip(b'0'..).any(|(it, digit)| *it == name && digits.contains(&digit))
}

fn users(name: &[u8]) -> Option<&'static [u8]> {
    process::own_variable(name).filter(|_| !is_inherited(name))
}

/// Replaces the environment by a copy. `setenv` would free the old one under another thread's `getenv`.
fn set_variables(values: [Option<&[u8]>; 6]) -> Option<()> {
    const TEXT_BYTES: usize = 4096;
    let (mut digits, mut count) = ([0; 6], 0);
    for (_, digit) in values.iter().zip(b'0'..).filter(|(value, _)| value.is_some()) {
        digits[count] = digit;
        count += 1;
    }
    let added = VARIABLES.into_iter().zip(values).chain([(OUR_VARIABLES, Some(&digits[..count]))]);
    // SAFETY: the mapping is new, zeroed and never unmapped, and is split into pointers and text. Like
    // `getenv`, we rely on no concurrent `setenv`.
    unsafe {
        let entries = || process::entries(process::environ);
        let room = entries().count() + VARIABLES.len() + 2;
        let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        let memory = libc::mmap(core::ptr::null_mut(), 8 * room + TEXT_BYTES, access, kind, -1, 0);
        let memory = (memory != libc::MAP_FAILED).then_some(memory.cast::<*const c_char>())?;
        let mut text = core::slice::from_raw_parts_mut(memory.add(room).cast::<u8>(), TEXT_BYTES);
        let kept = entries()
            .filter(|it| !it.to_bytes().split(|&byte| byte == b'=').next().is_some_and(is_inherited));
        let added = added.filter_map(|(name, value)| crate::exec::join(&mut text, &[name, b"=", value?]));
        for (index, entry) in kept.map(|it| it.as_ptr()).chain(added).take(room - 1).enumerate() {
            memory.add(index).write(entry);
        }
        AtomicPtr::from_ptr((&raw const process::environ).cast_mut().cast()).store(memory, Release);
    }
    Some(())
}

fn can_write_beside(file: &[u8; 256]) -> bool {
    let mut folder = *file;
    let Some(end) = until_nul(file).iter().rposition(|&byte| byte == b'/') else { return false };
    folder[end] = 0;
    // SAFETY: `folder` ends with a NUL.
    unsafe { libc::access(folder.as_ptr().cast(), libc::W_OK) == 0 }
}

fn choose(orders: &Orders, version: u32, is_start: bool) -> u32 {
    match users(ON_FAULT) {
        Some(b"" | b"0") => dumps::OFF_IN_ENVIRONMENT,
        Some(_) => dumps::USERS,
        None if orders.wanted & order::DUMP_ON_FAULT == 0 => dumps::OPTED_OUT,
        None if version < FIRST_SUPPORTED => dumps::OLD_DRIVER,
        None if !is_start || driver::current_context() != Err(driver::NOT_INITIALIZED) => dumps::TOO_LATE,
        None if !can_write_beside(&orders.dump_file) => dumps::NO_FOLDER,
        None => dumps::OURS,
    }
}

/// The driver reads its variables as it starts. Those that the user has set stay as they are.
pub fn arrange(orders: &Orders, head: &mut Head, is_start: bool) {
    head.driver_version = driver::version();
    head.dumps = choose(orders, head.driver_version, is_start);
    let is_ours = head.dumps == dumps::OURS;
    let on_demand = is_ours && orders.wanted & order::WATCH_FOR_HANGS != 0 && users(ON_DEMAND).is_none();
    let may_shrink = is_ours && users(FLAGS).or(users(LIGHTWEIGHT)).is_none();
    let has_flags = head.driver_version >= FIRST_WITH_FLAGS;
    let file = (is_ours && users(FILE).is_none()).then(|| until_nul(&orders.dump_file));
    let pipe = (on_demand && users(PIPE).is_none()).then(|| until_nul(&orders.dump_pipe));
    let one = |is_wanted: bool| is_wanted.then_some(&b"1"[..]);
    let values = [
        one(is_ours),
        one(on_demand),
        file,
        pipe,
        (may_shrink && has_flags).then_some(SMALL),
        one(may_shrink && !has_flags),
    ];
    if (is_ours || process::own_variable(OUR_VARIABLES).is_some()) && set_variables(values).is_none() {
        head.dumps = dumps::TOO_LATE;
        return;
    }
    store_text(&mut head.dump_file, process::own_variable(FILE).unwrap_or(b"core_%t_%h_%p.nvcudmp"));
    if process::own_variable(ON_DEMAND).is_some_and(|it| it != b"0") {
        store_text(&mut head.dump_pipe, process::own_variable(PIPE).unwrap_or(b"corepipe.cuda.%h.%p"));
    }
    ARE_ON.store(is_ours || head.dumps == dumps::USERS, Relaxed);
    ARE_OURS.store(is_ours, Relaxed);
    if may_shrink && has_flags {
        CURRENT.store(SKIP_IMAGES | SKIP_GLOBAL_AND_CONSTANT, Relaxed);
        MAY_HAVE_GLOBAL.store(true, Relaxed);
    }
}

/// Of the dump in our folder, if the driver has begun one.
pub fn size_so_far() -> Option<i64> {
    let path = &journal::orders()?.dump_file;
    // SAFETY: zeros are a valid `stat`, and the agent's path ends with a NUL.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        (libc::syscall(libc::SYS_stat, path.as_ptr(), &raw mut status) == 0).then_some(status.st_size)
    }
}

fn change(to: impl FnOnce(u32) -> u32) {
    let (before, flags) = (CURRENT.load(Relaxed), to(CURRENT.load(Relaxed)));
    if before != 0 && flags != before && driver::set_dump_flags(flags) {
        CURRENT.store(flags, Relaxed);
    }
}

fn drop_global_memory() {
    MAY_HAVE_GLOBAL.store(false, Relaxed);
    change(|flags| flags | SKIP_GLOBAL_AND_CONSTANT);
}

/// From now on, dumps leave global memory out.
pub fn give_up_global_memory() {
    if MAY_HAVE_GLOBAL.load(Relaxed) {
        CHANGING.hold(drop_global_memory);
    }
}

/// `image` is 0 for code that comes from a file.
pub fn note_code(image: usize) {
    if !MAY_HAVE_GLOBAL.load(Relaxed) {
        return;
    }
    CHANGING.hold(|| {
        journal::with(|journal| journal.head.image = image as u64);
        match process::ask(Topic::Gpu, news::LOADED, 0) {
            Some(Answer::Resume) if MAY_HAVE_GLOBAL.load(Relaxed) => {
                change(|flags| flags & !SKIP_GLOBAL_AND_CONSTANT)
            }
            Some(Answer::ResumeAlways) => {}
            _ => drop_global_memory(),
        }
    });
}

/// The size to ask the driver for, so that the block does not spoil a dump.
pub fn padded(size: u64) -> u64 {
    let fits = size.saturating_add(GLOBAL_BYTES.load(Relaxed)) <= MOST_GLOBAL_BYTES;
    if MAY_HAVE_GLOBAL.load(Relaxed) && fits && size > LARGEST_ODD_BLOCK {
        size.next_multiple_of(4096)
    } else {
        size
    }
}

pub fn note_allocated(size: u64) {
    let total = GLOBAL_BYTES.fetch_add(size, Relaxed).saturating_add(size);
    if total > MOST_GLOBAL_BYTES || (size > LARGEST_ODD_BLOCK && !size.is_multiple_of(4096)) {
        give_up_global_memory();
    }
}

pub fn note_freed(size: u64) {
    GLOBAL_BYTES.fetch_sub(size, Relaxed);
}

/// A larger stack is dumped for each thread. The other limits enlarge buffers that we do not see.
pub fn note_limit(limit: u32, value: u64) {
    const STACK_SIZE: u32 = 0;
    if limit == STACK_SIZE { STACK_BYTES.store(value, Relaxed) } else { give_up_global_memory() }
}

pub fn note_launch(threads: u64, local_bytes: u64) {
    let bytes = threads.min(MOST_RESIDENT_THREADS).saturating_mul(local_bytes.max(STACK_BYTES.load(Relaxed)));
    if bytes > MOST_LOCAL_BYTES && CURRENT.load(Relaxed) & SKIP_LOCAL == 0 {
        CHANGING.hold(|| change(|flags| flags | SKIP_LOCAL));
    }
}
