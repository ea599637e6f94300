//! Stands in front of libgomp's regions, barriers and locks.

use core::mem::transmute;

use crate::order::{acquire, let_others_run, release};
use crate::system::{Next, Words};
use crate::team::{Tag, Tags, Team};

#[repr(C)]
struct Region {
    /// `GOMP_parallel_reductions` looks for these at the start of the body's data.
    reductions: usize,
    body: usize,
    data: usize,
    tags: Tags,
}

extern "C" fn run_region(region: &Region) {
    let (team, outer) = (Team::with(&region.tags), Team::current());
    acquire(team.tag(Tag::Start));
    team.enter();
    // SAFETY: the program has given this function to the runtime, with this argument.
    unsafe { transmute::<usize, unsafe extern "C" fn(usize)>(region.body)(region.data) };
    outer.enter();
    release(team.tag(Tag::End));
}

fn start_team(mut words: Words, reductions: usize, next: Next) -> usize {
    let region = Region { reductions, body: words[0], data: words[1], tags: Tags::default() };
    let team = Team::with(&region.tags);
    (words[0], words[1]) = (run_region as *const () as usize, &raw const region as usize);
    release(team.tag(Tag::Start));
    let result = next(words);
    acquire(team.tag(Tag::End));
    acquire(team.tag(Tag::Tasks));
    result
}

fn parallel(words: Words, next: Next) -> usize {
    start_team(words, 0, next)
}

fn parallel_with_reductions(words: Words, next: Next) -> usize {
    // SAFETY: the runtime reads this word too.
    start_team(words, unsafe { *(words[1] as *const usize) }, next)
}

wrap!(parallel: GOMP_parallel GOMP_parallel_sections GOMP_parallel_loop_static GOMP_parallel_loop_dynamic
    GOMP_parallel_loop_guided GOMP_parallel_loop_runtime GOMP_parallel_loop_nonmonotonic_dynamic
    GOMP_parallel_loop_nonmonotonic_guided GOMP_parallel_loop_nonmonotonic_runtime
    GOMP_parallel_loop_maybe_nonmonotonic_runtime);
wrap!(parallel_with_reductions: GOMP_parallel_reductions);

fn barrier(words: Words, next: Next) -> usize {
    let team = Team::current();
    release(team.barrier());
    let result = next(words);
    acquire(team.barrier());
    team.past_barrier().enter();
    result
}

wrap!(barrier: GOMP_barrier GOMP_barrier_cancel GOMP_loop_end GOMP_loop_end_cancel GOMP_sections_end
    GOMP_sections_end_cancel GOMP_workshare_task_reduction_unregister);

/// Exports a pair of functions, of which the first acquires a tag and the second releases it.
macro_rules! wrap_pair {
    ($module:ident, |$words:pat_param| $tag:expr; $($enter:ident)*; $($leave:ident)*) => {
        mod $module {
            use super::*;

            fn enter(words: Words, next: Next) -> usize {
                let (result, $words) = (next(words), words);
                acquire($tag);
                result
            }

            fn leave(words: Words, next: Next) -> usize {
                let $words = words;
                release($tag);
                next(words)
            }

            wrap!(enter: $($enter)*);
            wrap!(leave: $($leave)*);
        }
    };
}

static UNNAMED_LOCKS: [u64; 2] = [0; 2];

wrap_pair!(critical, |_| &raw const UNNAMED_LOCKS[0] as usize; GOMP_critical_start; GOMP_critical_end);
wrap_pair!(atomic, |_| &raw const UNNAMED_LOCKS[1] as usize; GOMP_atomic_start; GOMP_atomic_end);
wrap_pair!(locks, |words| words[0];
    GOMP_critical_name_start omp_set_lock omp_set_lock_ omp_set_nest_lock omp_set_nest_lock_;
    GOMP_critical_name_end omp_unset_lock omp_unset_lock_ omp_unset_nest_lock omp_unset_nest_lock_);
wrap_pair!(ordered, |_| Team::current().tag(Tag::Ordered);
    GOMP_ordered_start GOMP_doacross_wait GOMP_doacross_ull_wait;
    GOMP_ordered_end GOMP_doacross_post GOMP_doacross_ull_post);
wrap_pair!(copy, |_| Team::current().tag(Tag::Copy); GOMP_single_copy_start; GOMP_single_copy_end);

fn try_lock(words: Words, next: Next) -> usize {
    let result = next(words);
    if result as u32 != 0 {
        acquire(words[0])
    } else {
        let_others_run()
    }
    result
}

wrap!(try_lock: omp_test_lock omp_test_lock_ omp_test_nest_lock omp_test_nest_lock_);

fn take_work(words: Words, next: Next) -> usize {
    let result = next(words);
    let_others_run();
    result
}

wrap!(take_work: GOMP_sections_start GOMP_sections_next GOMP_single_start GOMP_loop_dynamic_next GOMP_loop_guided_next
    GOMP_loop_runtime_next GOMP_loop_nonmonotonic_dynamic_next GOMP_loop_nonmonotonic_guided_next
    GOMP_loop_nonmonotonic_runtime_next GOMP_loop_maybe_nonmonotonic_runtime_next
    GOMP_loop_ull_nonmonotonic_dynamic_next GOMP_loop_ull_nonmonotonic_guided_next
    GOMP_loop_ull_maybe_nonmonotonic_runtime_next);
// LLVM's runtime has no callback for this.
wrap!(take_work: __kmpc_dispatch_next_4 __kmpc_dispatch_next_4u __kmpc_dispatch_next_8 __kmpc_dispatch_next_8u);
