//! What language runtimes leave in memory when they give up.

use rankscope_model::units::file_name;

use crate::target::Target;

fn is_libc(path: &str) -> bool {
    ["libc.", "libc-"].iter().any(|name| file_name(path).starts_with(name))
}

/// The text of a failed assertion or a heap complaint, which glibc keeps for crash reporters.
pub fn abort_message(target: &Target) -> Option<String> {
    let message = target.memory.word(target.symbol("__abort_msg", is_libc)?).filter(|&it| it != 0)?;
    // The text follows a length of four bytes.
    Some(target.memory.c_string(message.checked_add(4)?, 2048)?.trim().to_owned())
}

/// The end of what the C library still holds for standard output. An abort loses it.
pub fn unwritten_output(target: &Target) -> Option<String> {
    /// Where glibc's `FILE` has the start of those bytes. Their end follows.
    const START_IN_FILE: u64 = 32;
    const MOST: u64 = 2048;
    let field = target.memory.word(target.symbol("stdout", is_libc)?)?.checked_add(START_IN_FILE)?;
    let (start, end) = (target.memory.word(field)?, target.memory.word(field.checked_add(8)?)?);
    let length = end.checked_sub(start)?.min(MOST);
    let bytes = target.memory.some_bytes(end - length, length as usize);
    (!bytes.is_empty()).then(|| String::from_utf8_lossy(&bytes).into_owned())
}
