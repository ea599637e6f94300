//! What language runtimes leave in memory when they give up.

use rankscope_model::units::file_name;

use crate::target::Target;

/// The text of a failed assertion or a heap complaint, which glibc keeps for crash reporters.
pub fn abort_message(target: &Target) -> Option<String> {
    let is_libc = |path: &str| ["libc.", "libc-"].iter().any(|name| file_name(path).starts_with(name));
    let message = target.memory.word(target.symbol("__abort_msg", is_libc)?).filter(|&it| it != 0)?;
    // The text follows a length of four bytes.
    Some(target.memory.c_string(message.checked_add(4)?, 2048)?.trim().to_owned())
}
