//! Where the host is when it calls the driver.

use core::mem::transmute;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytemuck::Zeroable;
use rankscope_record::gpu::{ABSENT, ScriptPlace, ScriptRecipe, Site};
use rankscope_record::layout::TRACE_DEPTH;

use super::journal;
use crate::{arch, trace};

/// Under a script, these reach an extension's own launch. A framework's dispatch tells nothing.
const DEPTH_UNDER_SCRIPT: usize = 16;

/// A thread's own frames stay as they are while it runs C, whether or not it holds the GIL.
unsafe fn read_script(recipe: &ScriptRecipe, places: &mut [ScriptPlace]) {
    // SAFETY: the agent has found the two functions, which need no GIL, and has read this process's
    // frames by these offsets. Each pointer is checked for null.
    unsafe {
        let word = |base: u64, offset: u64| {
            if base == 0 { 0 } else { ((base + offset) as *const u64).read_unaligned() }
        };
        if transmute::<u64, unsafe extern "C" fn() -> i32>(recipe.is_initialized)() == 0 {
            return;
        }
        let state = transmute::<u64, unsafe extern "C" fn() -> u64>(recipe.this_thread)();
        let mut frame = word(state, recipe.thread_frame);
        if recipe.current_frame != ABSENT {
            frame = word(frame, recipe.current_frame);
        }
        for place in places {
            if frame == 0 {
                break;
            }
            let owner = if recipe.owner == ABSENT { 0 } else { *((frame + recipe.owner) as *const u8) };
            place.code = word(frame, recipe.code) | u64::from(owner) << 56;
            place.instruction = word(frame, recipe.instruction);
            frame = word(frame, recipe.previous);
        }
    }
}

#[inline(always)]
pub fn here() -> Site {
    let mut site = Site::zeroed();
    let recipe = journal::orders().map(|orders| &orders.script).filter(|it| it.this_thread != 0);
    if let Some(recipe) = recipe {
        // SAFETY: the recipe is the agent's, for this process.
        unsafe { read_script(recipe, &mut site.script) };
    }
    let depth = if recipe.is_some() { DEPTH_UNDER_SCRIPT } else { TRACE_DEPTH };
    site.trace = trace::innermost(&arch::registers_here(), depth);
    site
}

/// Whether it is a place in a script that has not come by lately.
pub fn is_new_script(site: &Site) -> bool {
    static SEEN: [AtomicU64; 4096] = [const { AtomicU64::new(0) }; 4096];
    let hash = rankscope_record::gpu::name_hash(bytemuck::bytes_of(site));
    site.script[0].code != 0 && SEEN[(hash >> 32) as usize % SEEN.len()].swap(hash, Relaxed) != hash
}
