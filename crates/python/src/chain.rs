//! The way to a thread's running instructions, for a reader inside the process.

use crate::Interpreter;

/// Offsets of members.
pub struct FrameChain {
    /// The pointers that lead from a thread's state to its innermost frame.
    pub to_frame: Vec<u64>,
    pub previous: u64,
    pub code: u64,
    pub instruction: u64,
}

impl Interpreter<'_> {
    pub fn frame_chain(&self) -> Option<FrameChain> {
        let (layout, offset) = (self.layout, |member| self.member(0, member));
        let mut to_frame = vec![offset(layout.thread_frame)?];
        if matches!(self.minor, 11 | 12) {
            to_frame.push(offset(layout.c_frame_current)?);
        }
        Some(FrameChain {
            to_frame,
            previous: offset(layout.frame_previous)?,
            code: offset(layout.frame_code)?,
            instruction: offset(layout.frame_instruction)?,
        })
    }
}
