//! Hears of synchronisation from LLVM's and Intel's runtimes, through OpenMP's interface for tools.
//! Only for helgrind, to which a tag is any number: those runtimes tell ThreadSanitizer by themselves.

use core::ffi::{c_char, c_int};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::order::{acquire, is_under_valgrind, let_others_run, release};

const BEGIN: c_int = 1;
const TASKWAIT: c_int = 5;
const TASKGROUP: c_int = 6;

/// Each task releases it as it ends. Tags lie above all addresses, which stand for locks.
const TASKS: usize = 1 << 62;
/// A region or a task has eight numbers. A team's second and third are its barriers, which take turns.
static LAST_TAG: AtomicUsize = AtomicUsize::new(TASKS);
const ODD: usize = 1;
const EXPLICIT: usize = 2;
const DEPENDS: usize = 4;

/// The word that the runtime keeps for us with each region and task.
type Data<'a> = Option<&'a AtomicUsize>;

fn tag_of(data: Data) -> usize {
    data.map_or(0, |it| it.load(Relaxed))
}

fn start(data: Data, marks: usize) {
    let tag = LAST_TAG.fetch_add(8, Relaxed) + 8;
    data.iter().for_each(|it| it.store(tag | marks, Relaxed));
    release(tag);
}

extern "C" fn parallel_begin(_: Data, _frame: usize, region: Data) {
    start(region, 0);
}

extern "C" fn implicit_task(endpoint: c_int, region: Data, task: Data) {
    if endpoint == BEGIN {
        task.iter().for_each(|it| it.store(tag_of(region), Relaxed));
        acquire(tag_of(region));
    }
}

extern "C" fn synchronise(kind: c_int, endpoint: c_int, _: Data, task: Data) {
    let barrier = tag_of(task) + 1;
    if endpoint != BEGIN {
        acquire(TASKS);
    }
    match (kind, endpoint) {
        (TASKWAIT | TASKGROUP, _) => {}
        (_, BEGIN) => release(barrier),
        _ => {
            acquire(barrier);
            task.iter().for_each(|it| it.store(tag_of(task) ^ ODD, Relaxed));
        }
    }
}

extern "C" fn task_create(_: Data, _frame: usize, task: Data, _flags: c_int, has_dependences: c_int) {
    start(task, if has_dependences == 0 { EXPLICIT } else { EXPLICIT | DEPENDS });
}

extern "C" fn task_schedule(prior: Data, _status: c_int, next: Data) {
    if tag_of(prior) & EXPLICIT != 0 {
        release(TASKS);
    }
    if tag_of(next) & EXPLICIT != 0 {
        acquire(tag_of(next) & !7);
        let_others_run();
    }
    if tag_of(next) & DEPENDS != 0 {
        acquire(TASKS);
    }
}

/// We hear of a release only after the lock is free, when another thread may have it already. So that
/// one waits until we have heard.
static HOLDERS: [AtomicUsize; 1024] = [const { AtomicUsize::new(0) }; 1024];
const MOST_TURNS: usize = 100;

fn holder(lock: usize) -> &'static AtomicUsize {
    &HOLDERS[lock / 8 % HOLDERS.len()]
}

extern "C" fn locked(_kind: c_int, lock: usize) {
    (0..MOST_TURNS).take_while(|_| holder(lock).load(Relaxed) == lock).for_each(|_| let_others_run());
    holder(lock).store(lock, Relaxed);
    acquire(lock);
}

extern "C" fn unlocked(_kind: c_int, lock: usize) {
    release(lock);
    holder(lock).store(0, Relaxed);
}

type SetCallback = unsafe extern "C" fn(c_int, *const ()) -> c_int;

unsafe extern "C" fn initialize(
    look_up: unsafe extern "C" fn(*const c_char) -> Option<SetCallback>,
) -> c_int {
    let callbacks = [
        (3, parallel_begin as *const ()),
        (5, task_create as *const ()),
        (6, task_schedule as *const ()),
        (7, implicit_task as *const ()),
        (17, unlocked as *const ()),
        (23, synchronise as *const ()),
        (27, locked as *const ()),
    ];
    // SAFETY: the numbers and the callbacks' first parameters are those of the OpenMP standard.
    unsafe {
        let Some(set) = look_up(c"ompt_set_callback".as_ptr()) else { return 0 };
        callbacks.into_iter().for_each(|(event, callback)| _ = set(event, callback));
    }
    1
}

extern "C" fn finalize() {}

#[unsafe(no_mangle)]
pub extern "C" fn ompt_start_tool() -> Option<&'static [AtomicUsize; 3]> {
    static TOOL: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];
    TOOL[0].store(initialize as *const () as usize, Relaxed);
    TOOL[1].store(finalize as *const () as usize, Relaxed);
    is_under_valgrind().then_some(&TOOL)
}
