//! Stands in front of libgomp's tasks. Whoever waits for any task is taken to wait for all that have ended.

use core::mem::transmute;

use crate::order::{acquire, let_others_run, release};
use crate::system::{Next, Words};
use crate::team::{Tag, Team};

const HAS_DEPENDENCES: usize = 1 << 3;
const IS_DETACHED: usize = 1 << 13;

/// Goes in front of the program's data in the runtime's copy of it.
#[repr(C)]
#[derive(Clone, Copy)]
struct Task {
    /// The runtime keeps a loop's bounds and reductions, or an event, at the start of what it is given.
    start: [usize; 3],
    /// How many of those words it writes.
    written: usize,
    body: usize,
    data: usize,
    copy: usize,
    size: usize,
    offset: usize,
    flags: usize,
    team: Team,
}

unsafe extern "C" fn copy_task(place: *mut Task, task: &Task) {
    // SAFETY: the runtime has made room for `offset + size` bytes, and the rest is the program's.
    unsafe {
        place.write(*task);
        let data = place.byte_add(task.offset).cast::<u8>();
        match task.copy {
            0 if task.size == 0 => {}
            0 => data.copy_from(task.data as *const u8, task.size),
            copy => transmute::<usize, unsafe extern "C" fn(*mut u8, usize)>(copy)(data, task.data),
        }
    }
    release(place as usize);
}

unsafe extern "C" fn run_task(place: *mut Task) {
    acquire(place as usize);
    // SAFETY: `copy_task` has filled it.
    let (task, outer) = (unsafe { place.read() }, Team::current());
    if task.flags & HAS_DEPENDENCES != 0 {
        acquire(task.team.tag(Tag::Tasks));
    }
    // At the end of a region, a thread runs tasks after it has left the team's body.
    task.team.enter();
    let_others_run();
    // SAFETY: the program's data starts with the words that the runtime writes, and is for this function.
    unsafe {
        let data = place.byte_add(task.offset).cast::<usize>();
        data.copy_from(task.start.as_ptr(), task.written);
        transmute::<usize, unsafe extern "C" fn(*mut usize)>(task.body)(data);
    }
    outer.enter();
    release(task.team.tag(Tag::Tasks));
    release(task.team.barrier());
}

fn create(mut words: Words, flags: usize, written: usize, next: Next) -> usize {
    let [body, data, copy, size, alignment, ..] = words;
    let alignment = alignment.max(align_of::<Task>());
    let offset = size_of::<Task>().next_multiple_of(alignment);
    let mut task =
        Task { start: [0; 3], written, body, data, copy, size, offset, flags, team: Team::current() };
    if written == 2 {
        // SAFETY: a loop's data starts with its bounds, and then the reductions if there are any.
        unsafe { task.start.as_mut_ptr().copy_from(data as *const usize, (size / 8).min(3)) };
    }
    let ours = [run_task as *const () as usize, &raw mut task as usize, copy_task as *const () as usize];
    words[..3].copy_from_slice(&ours);
    (words[3], words[4]) = (offset + size, alignment);
    next(words)
}

fn task(words: Words, next: Next) -> usize {
    let flags = words[6];
    create(words, flags, (flags & IS_DETACHED != 0 && words[1] != 0).into(), next)
}

fn task_loop(words: Words, next: Next) -> usize {
    wait(words, &|words| create(words, 0, 2, next))
}

fn wait(words: Words, next: Next) -> usize {
    let result = next(words);
    acquire(Team::current().tag(Tag::Tasks));
    result
}

wrap!(task: GOMP_task);
wrap!(task_loop: GOMP_taskloop GOMP_taskloop_ull);
wrap!(wait: GOMP_taskwait GOMP_taskwait_depend GOMP_taskgroup_end);
