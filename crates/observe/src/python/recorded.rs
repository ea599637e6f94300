//! Script frames that the probe has noted earlier, as a code object and an instruction each.

use rankscope_inspect::stack::Entry;
use rankscope_inspect::{Stack, Target, ThreadState};
use rankscope_python::{Interpreter, find_runtime};

use super::owners::Owners;

/// What the probe needs in order to note frames, if those of thread `tid` can be read by it now.
pub fn script_recipe(target: &Target, tid: i32) -> Option<[u64; 8]> {
    let python = Interpreter::new(target, find_runtime(target)?).ok()?;
    python.frames(&ThreadState { tid, ..ThreadState::default() }).first()?.line()?;
    python.recipe()
}

/// Puts the noted frames in place of the interpreter's own.
pub fn add_recorded_script(target: &Target, stack: &mut Stack, places: &[(u64, u64)]) {
    let Some(runtime) = find_runtime(target) else { return };
    let python = Interpreter::new(target, runtime).ok();
    let noted = |&(code, instruction): &(u64, u64)| python.as_ref()?.noted_frame(code, instruction);
    let frames: Vec<_> = places.iter().filter_map(noted).collect();
    let owners = Owners::new(target, runtime, python.as_ref(), &frames);
    stack.entries.iter_mut().for_each(|entry| entry.frame.owner = owners.of_native(&entry.frame));
    if !frames.is_empty() {
        let native = stack.entries.iter().take_while(|entry| !owners.is_interpreter(&entry.frame)).count();
        stack.entries.truncate(native);
        let physical = stack.entries.last().map_or(0, |entry| entry.physical);
        let entry = |frame| Entry { frame: owners.describe(frame), physical, source: Default::default() };
        stack.entries.extend(frames.iter().map(entry));
    }
}
