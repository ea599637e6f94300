//! The C++ exception that made a process terminate. In a core there is no record of the throw, but
//! the runtime's frames still point to the exception.

use rankscope_inspect::{Target, names, registers};
use rankscope_model::end::Thrown;
use rankscope_observe::Thread;

use crate::format::words;

/// With which the `_Unwind_Exception` of libstdc++ and of libc++abi starts.
const CLASSES: [u64; 2] = [u64::from_be_bytes(*b"GNUCC++\0"), u64::from_be_bytes(*b"CLNGC++\0")];
/// From there, by the Itanium ABI: back to the type, and on to the thrown object.
const TO_TYPE: u64 = 80;
const TO_OBJECT: u64 = 32;
const MOST_STACK: u64 = 16 * 1024;

fn type_name(target: &Target, type_info: u64) -> Option<String> {
    target.memory.c_string(target.memory.word(type_info.checked_add(8)?)?, 1024)
}

/// `what()` is code, which a core cannot run, but the standard classes just return their first member.
fn message(target: &Target, type_info: u64, object: u64) -> Option<String> {
    let bases = std::iter::successors(Some(type_info), |it| target.memory.word(it.checked_add(16)?));
    let mut names = bases.take(16).map_while(|base| type_name(target, base));
    names.find(|name| matches!(name.as_str(), "St13runtime_error" | "St11logic_error"))?;
    target.memory.c_string(target.memory.word(object.checked_add(8)?)?, 2048)
}

pub fn uncaught(target: &Target, thread: &Thread) -> Option<Thrown> {
    let entries = &thread.stack.entries;
    let terminate = entries.iter().position(|entry| entry.frame.function() == "std::terminate");
    let throw = entries.iter().position(|it| matches!(it.frame.function(), "__cxa_throw" | "__cxa_rethrow"));
    let last = entries[throw.or(terminate)?].physical;
    let frames = thread.stack.backtrace.frames.get(..=last)?;
    let saved = frames.iter().rev().flat_map(|frame| registers::PRESERVED.map(|it| frame.registers.get(it)));
    let sp = thread.state.registers.sp();
    let length = frames[last].frame_address?.saturating_sub(sp).min(MOST_STACK);
    let stack = target.memory.some_bytes(sp, length as usize);
    // Words on the stack may be left over from an exception that was caught; a throw's registers are not.
    let pointers = saved.flatten().chain(words(&stack).filter(|_| throw.is_some()));
    // A pointer may be to the header, to the object, or to the start of the runtime's own record.
    let mut headers =
        pointers.flat_map(|it| [0, -32, 80, 96].map(|distance| it.wrapping_add_signed(distance)));
    let header = headers.find(|&it| target.memory.word(it).is_some_and(|class| CLASSES.contains(&class)))?;
    let type_info = target.memory.word(header.checked_sub(TO_TYPE)?)?;
    Some(Thrown {
        type_name: names::of_type_info(&type_name(target, type_info)?),
        message: message(target, type_info, header.checked_add(TO_OBJECT)?),
        source: None,
        frames: Vec::new(),
    })
}
