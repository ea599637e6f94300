//! Turns the driver's dumps on, and keeps them small and whole.
//!
//! A dump starts as the small kind, without global memory. That is added only for code with debug
//! info, and only while nothing is known that makes such a dump large or cuts it short.

use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::*};

use rankscope_record::gpu::{Head, Orders, dumps, news, order};
use rankscope_record::message::{Answer, Topic};
use rankscope_record::{store_text, until_nul};

use super::driver;
use super::environment::{self, FILE, FLAGS, LIGHTWEIGHT, ON_DEMAND, ON_FAULT, PIPE, users};
use super::journal::{self, Lock};
use crate::process;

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
static AWAITS_START: AtomicBool = AtomicBool::new(false);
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

/// What we would set: the file and the FIFO unless the user has named them, and whether the size is
/// ours to choose and a dump on demand ours to allow.
struct Plan<'a> {
    file: Option<&'a [u8]>,
    pipe: Option<&'a [u8]>,
    may_shrink: bool,
    on_demand: bool,
}

fn plan(orders: &Orders) -> Plan<'_> {
    let on_demand = orders.wanted & order::WATCH_FOR_HANGS != 0 && users(ON_DEMAND).is_none();
    Plan {
        file: users(FILE).is_none().then(|| until_nul(&orders.dump_file)),
        pipe: (on_demand && users(PIPE).is_none()).then(|| until_nul(&orders.dump_pipe)),
        may_shrink: users(FLAGS).or(users(LIGHTWEIGHT)).is_none(),
        on_demand,
    }
}

/// Comes before the driver starts. What the user has set stays as it is.
pub fn arrange(orders: &Orders, head: &mut Head, is_start: bool) {
    head.driver_version = driver::version();
    head.dumps = choose(orders, head.driver_version, is_start);
    let (plan, is_ours) = (plan(orders), head.dumps == dumps::OURS);
    let by_variables = is_ours && head.driver_version < FIRST_WITH_FLAGS;
    let one = |is_wanted: bool| is_wanted.then_some(&b"1"[..]);
    let values = [one(true), one(plan.on_demand), plan.file, plan.pipe, None, one(plan.may_shrink)];
    if environment::set(values.map(|value| value.filter(|_| by_variables))).is_none() {
        head.dumps = dumps::REFUSED;
        return;
    }
    let file = users(FILE).or(plan.file.filter(|_| is_ours));
    store_text(&mut head.dump_file, file.unwrap_or(b"core_%t_%h_%p.nvcudmp"));
    if (is_ours && plan.on_demand) || users(ON_DEMAND).is_some_and(|it| it != b"0") {
        let pipe = users(PIPE).or(plan.pipe.filter(|_| is_ours));
        store_text(&mut head.dump_pipe, pipe.unwrap_or(b"corepipe.cuda.%h.%p"));
    }
    ARE_ON.store(by_variables || head.dumps == dumps::USERS, Relaxed);
    ARE_OURS.store(is_ours, Relaxed);
    AWAITS_START.store(is_ours && !by_variables, Relaxed);
}

/// A newer driver is told by calls, since what the environment sets can never be changed. The switch
/// comes last, so that it stays off if the driver refuses to keep the dump small.
pub fn after_start() {
    use driver::dump_setting::{FILE, FLAGS, ON_DEMAND, ON_FAULT, PIPE};
    let Some(plan) = journal::orders().filter(|_| AWAITS_START.swap(false, Relaxed)).map(plan) else {
        return;
    };
    let small = SKIP_IMAGES | SKIP_GLOBAL_AND_CONSTANT;
    let set_path = |setting, path: Option<&[u8]>| {
        path.is_none_or(|path| {
            let mut text = [0; 256];
            store_text(&mut text, path);
            driver::set_dump_setting(setting, &mut text[..=path.len().min(255)])
        })
    };
    let is_on = (!plan.may_shrink || driver::set_dump_setting(FLAGS, &mut small.to_ne_bytes()))
        && set_path(FILE, plan.file)
        && driver::set_dump_setting(ON_FAULT, &mut [1]);
    if !is_on {
        journal::with(|journal| journal.head.dumps = dumps::REFUSED);
        return;
    }
    if plan.on_demand && set_path(PIPE, plan.pipe) {
        driver::set_dump_setting(ON_DEMAND, &mut [1]);
    }
    CURRENT.store(if plan.may_shrink { small } else { 0 }, Relaxed);
    MAY_HAVE_GLOBAL.store(plan.may_shrink, Relaxed);
    ARE_ON.store(true, Relaxed);
}

/// Of the dump in our folder, if the driver has begun one.
pub fn size_so_far() -> Option<i64> {
    let path = &journal::orders()?.dump_file;
    // SAFETY: zeros are a valid `stat`, and the agent's path ends with a NUL.
    unsafe {
        let mut status: libc::stat = core::mem::zeroed();
        (libc::syscall(libc::SYS_newfstatat, libc::AT_FDCWD, path.as_ptr(), &raw mut status, 0) == 0)
            .then_some(status.st_size)
    }
}

fn change(to: impl FnOnce(u32) -> u32) {
    let (before, flags) = (CURRENT.load(Relaxed), to(CURRENT.load(Relaxed)));
    if before != 0
        && flags != before
        && driver::set_dump_setting(driver::dump_setting::FLAGS, &mut flags.to_ne_bytes())
    {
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
